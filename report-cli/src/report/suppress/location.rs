//! The lines of a stack in Valgrind's suppression format.

/// One line of an entry's stack.
#[derive(Clone, Debug, Eq, PartialEq)]
pub enum Location {
    /// `...`
    Gap,
    Function(String),
    /// The same for a frame of glibc's alone. No file has such a line: only an outline does.
    GlibcFunction(String),
    Object(String),
    Source(String, Option<u32>),
}
