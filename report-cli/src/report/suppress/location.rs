//! The lines of a stack in Valgrind's suppression format.

/// One line of an entry's stack.
#[derive(Clone, Debug, Eq, PartialEq)]
pub enum Location {
    /// `...`
    Ellipsis,
    Function(String),
    /// The same, but it matches only a frame of glibc's. Normalizing a pattern makes these.
    GlibcFunction(String),
    Object(String),
    Source(String, Option<u32>),
}
