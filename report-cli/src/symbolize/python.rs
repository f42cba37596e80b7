//! The Python frames of a dump's stacks, and which native code is the interpreter's.

use super::{Object, Symbol};
use leakshim_schema::python::{PythonFrame, is_installed};
use std::path::Path;
use std::rc::Rc;

pub struct Interpreter {
    object: Rc<Object>,
    /// The program, if it is only a `python` that calls the library.
    launcher: Option<String>,
    /// The `lib` folder of its installation, where conda and pyenv put other libraries too.
    libraries: Option<String>,
}

impl Interpreter {
    pub(super) fn new(object: Rc<Object>, executable: &str) -> Self {
        let prefix = Path::new(&object.path).parent();
        let prefix = prefix.filter(|it| it.ends_with("lib") || it.ends_with("bin"));
        let prefix = prefix.and_then(Path::parent).and_then(Path::to_str);
        let name = executable.rsplit('/').next().unwrap_or_default();
        Self {
            launcher: name.contains("python").then(|| executable.to_owned()),
            libraries: prefix.map(|prefix| format!("{prefix}/lib/")),
            object,
        }
    }

    /// The standard library's extensions count, and so does libffi, through which `ctypes` calls.
    pub fn owns(&self, object: &Object) -> bool {
        object.id == self.object.id
            || self.launcher.as_ref() == Some(&object.path)
            || object.path.contains("/lib-dynload/")
            || object.file_name().starts_with("libffi")
    }

    /// Whether a binary or a source file came with the interpreter or with a package.
    pub fn has_installed(&self, path: &str) -> bool {
        let is_beside = |folder: &String| path.starts_with(folder);
        is_installed(path)
            || path.contains("/include/python3")
            || self.libraries.iter().any(is_beside)
    }
}

/// Whether `pip install --target` has put the file where it is. Such a folder can have any name, but
/// it has a record of each package beside that package.
pub fn is_in_target_folder(path: &str) -> bool {
    let is_package = |package: &Path| {
        let name = package.file_name()?.to_str()?.split('.').next()?;
        let start = format!("{}-", name.to_ascii_lowercase());
        let mut beside = package.parent()?.read_dir().ok()?.flatten();
        Some(beside.any(|entry| {
            let name = entry.file_name().to_string_lossy().to_ascii_lowercase();
            name.starts_with(&start) && name.ends_with(".dist-info")
        }))
    };
    let mut packages = Path::new(path).ancestors();
    packages.any(|package| is_package(package) == Some(true))
}

pub(super) fn symbol(frame: &PythonFrame) -> Symbol {
    let name: Rc<str> = frame.function.as_str().into();
    Symbol {
        mangled: Some(name.clone()),
        // `<module>` is no list of template arguments.
        plain_name: Some(name.clone()).into(),
        function: Some(name),
        path: Some(frame.file.as_str().into()),
        line: Some(frame.line),
        is_python: true,
        ..Symbol::default()
    }
}
