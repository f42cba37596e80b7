//! What a dump says of a Python interpreter.

use serde::{Deserialize, Serialize};

/// The file name that the code of Python's import machinery has.
pub const IMPORTLIB: &str = "<frozen importlib._bootstrap>";

/// Begins each of a dump's notes which says that Python objects were missed. The gate shows those.
pub const NOTE_START: &str = "this Python ";

#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
pub struct Python {
    /// The executable or library that has the interpreter, as an index into
    /// [`Dump::modules`](crate::Dump::modules).
    pub module: u32,
    pub frames: Vec<PythonFrame>,
}

#[derive(Clone, Debug, Deserialize, Eq, Hash, PartialEq, Serialize)]
pub struct PythonFrame {
    /// As the interpreter has it: a path, or a name such as `<string>`.
    pub file: String,
    pub function: String,
    pub line: u32,
}

/// The position in a stack's native frames before which a Python frame goes, and that frame's index
/// in [`Python::frames`].
#[derive(Clone, Copy, Debug, Deserialize, Eq, Hash, PartialEq, Serialize)]
pub struct Splice(pub u32, pub u32);

/// Whether a source file or an extension belongs to the standard library or to an installed package.
pub fn is_installed(path: &str) -> bool {
    const FOLDERS: [&str; 4] = [
        "/site-packages/",
        "/dist-packages/",
        "/lib/python3.",
        "/lib64/python3.",
    ];
    path.starts_with("<frozen ") || FOLDERS.iter().any(|folder| path.contains(folder))
}

/// Whether the code came from a string. It is then the work of whoever ran it.
pub fn is_generated(file: &str) -> bool {
    file.starts_with('<') && !is_installed(file)
}
