//! Where the test programs are, and lines in them named by a marker comment.

use std::fs;
use std::path::{Path, PathBuf};

pub fn repository() -> &'static Path {
    let package = Path::new(env!("CARGO_MANIFEST_DIR"));
    package.parent().expect("the package is in the workspace")
}

/// A file under `tests/programs`. An absolute path stands for itself.
pub fn source(name: impl AsRef<Path>) -> PathBuf {
    repository().join("tests/programs").join(name)
}

/// A place in a source file, as the text report gives it.
#[derive(Clone, Debug, Eq, PartialEq)]
pub struct Line {
    /// The base name.
    pub file: String,
    pub number: usize,
}

/// The one line of a test program that ends with the comment `// @marker`.
#[track_caller]
pub fn marked(name: impl AsRef<Path>, marker: &str) -> Line {
    let path = source(name);
    let text = fs::read_to_string(&path).unwrap_or_else(|error| panic!("{path:?}: {error}"));
    let comment = format!("// @{marker}");
    let numbers: Vec<usize> = (1..)
        .zip(text.lines())
        .filter_map(|(number, line)| line.trim_end().ends_with(&comment).then_some(number))
        .collect();
    let [number] = numbers[..] else {
        panic!("{path:?} must have `{comment}` once, but has it on lines {numbers:?}");
    };
    let file = path.file_name().unwrap().to_string_lossy().into_owned();
    Line { file, number }
}
