//! The name and source position of a function at an address.

use super::demangle::demangle;
use std::cell::OnceCell;
use std::path::{Component, Path, PathBuf};
use std::rc::Rc;

/// The name that Memcheck gives to the C runtime's start-up functions.
const BELOW_MAIN: &str = "(below main)";

/// A function's result, as far as debug information describes it.
#[derive(Clone, Copy, Debug, Default, Eq, Ord, PartialEq, PartialOrd)]
pub enum Returns {
    #[default]
    Other,
    /// A pointer, or a 64-bit integer as `CUdeviceptr` is.
    Address,
    VoidPointer,
}

/// Whose code a frame is.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub(super) enum Author {
    User,
    Library,
    Runtime,
}

/// One function that is active at an address.
#[derive(Clone, Debug, Default)]
pub struct Symbol {
    /// What a suppression's `fun:` matches: the ELF symbol, or an inlined function's bare name.
    pub mangled: Option<Rc<str>>,
    /// The name to show.
    pub function: Option<Rc<str>>,
    /// An inlined function's own mangled name, which unlike its bare name has its scope.
    pub linkage_name: Option<Rc<str>>,
    pub inlined: bool,
    /// The ELF symbol is really `mangled` with `.cold` after it, which is Valgrind's name for it.
    pub is_cold: bool,
    /// The source file, with its directory.
    pub path: Option<Rc<str>>,
    pub line: Option<u32>,
    pub returns: Returns,
    pub is_python: bool,
    /// What `names` and `authorship` have worked out, since many stacks share one symbol.
    pub(super) plain_name: OnceCell<Option<Rc<str>>>,
    pub(super) author: OnceCell<Author>,
    pub(super) author_in_python: OnceCell<Author>,
    pub(super) normalized_path: OnceCell<Rc<str>>,
}

impl Symbol {
    /// A function that is not inlined, with no source position yet.
    pub(super) fn named(mangled: &str) -> Self {
        let unversioned = mangled.split('@').next().unwrap_or_default();
        let function = match unversioned {
            "__libc_start_main" | "__libc_start_call_main" | "_start" => BELOW_MAIN.into(),
            _ => demangle(mangled),
        };
        Self {
            mangled: Some(mangled.into()),
            function: Some(function.into()),
            ..Self::default()
        }
    }

    /// The same for one file, by whichever relative path it was included.
    pub fn normalized_path(&self) -> Option<&str> {
        let path = self.path.as_deref()?;
        let work_out = || normalized(path.as_ref()).to_string_lossy().into();
        Some(match path.contains("./") {
            true => self.normalized_path.get_or_init(work_out),
            false => path,
        })
    }

    /// The source file's base name.
    pub fn file(&self) -> Option<&str> {
        self.path.as_deref()?.rsplit('/').next()
    }

    pub fn directory(&self) -> Option<&str> {
        Some(self.path.as_deref()?.rsplit_once('/')?.0)
    }

    /// An inlined function's name with its scope and parameters.
    pub fn qualified_name(&self) -> Option<String> {
        self.linkage_name.as_deref().map(demangle)
    }

    pub fn is_below_main(&self) -> bool {
        self.function.as_deref() == Some(BELOW_MAIN)
    }

    pub(super) fn ends_the_stack(&self) -> bool {
        !self.inlined
            && !self.is_python
            && matches!(self.function.as_deref(), Some("main" | BELOW_MAIN))
    }
}

/// Without `.`, and without the `..` that out-of-tree builds put into paths.
pub fn normalized(path: &Path) -> PathBuf {
    let mut result = PathBuf::new();
    for part in path.components() {
        match part {
            Component::CurDir => {}
            Component::ParentDir if result.file_name().is_some() => drop(result.pop()),
            other => result.push(other),
        }
    }
    result
}
