//! Turns the paths in debug information into paths within the user's repository.

use crate::symbolize::{Frame, normalized};
use std::cell::RefCell;
use std::collections::HashMap;
use std::env;
use std::path::{Component, Path, PathBuf};

pub struct SourcePaths {
    root: PathBuf,
    known: RefCell<HashMap<String, Option<String>>>,
}

/// A line of a source file. The path is relative if the file is in the repository.
pub struct Position {
    pub path: String,
    pub line: Option<u32>,
    pub is_in_repository: bool,
}

impl SourcePaths {
    pub fn new(chosen: Option<&Path>) -> Self {
        let here = env::current_dir().unwrap_or_default();
        let checkout = here.ancestors().find(|folder| folder.join(".git").exists());
        let from_ci = ["GITHUB_WORKSPACE", "CI_PROJECT_DIR"].map(env::var_os);
        let from_ci = from_ci.iter().flatten().map(Path::new);
        let mut roots = chosen.into_iter().chain(checkout).chain(from_ci);
        let root = roots.find(|root| root.is_dir()).unwrap_or(&here);
        Self {
            root: root.canonicalize().unwrap_or_else(|_| here.join(root)),
            known: RefCell::default(),
        }
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    /// `None` for a file outside the repository.
    pub fn relative(&self, path: &str) -> Option<String> {
        let mut known = self.known.borrow_mut();
        let find = || Some(self.find(path.as_ref())?.to_string_lossy().into_owned());
        known.entry(path.to_owned()).or_insert_with(find).clone()
    }

    fn find(&self, given: &Path) -> Option<PathBuf> {
        let within = |path: &Path| Some(path.strip_prefix(&self.root).ok()?.to_owned());
        let path = normalized(given);
        if path.is_absolute() {
            match given.canonicalize() {
                Ok(real) => return within(&real).or_else(|| within(&path)),
                Err(_) if path.starts_with(&self.root) => return within(&path),
                Err(_) => {}
            }
        }
        // It was built in another checkout, or with its paths mapped: the longest end that exists.
        let is_name = |part: &Component<'_>| matches!(part, Component::Normal(_));
        let names: Vec<_> = path.components().filter(is_name).collect();
        let mut ends = (0..names.len()).map(|start| PathBuf::from_iter(&names[start..]));
        ends.find(|end| self.root.join(end).is_file())
    }

    pub fn position(&self, frame: Frame<'_>, is_own: bool) -> Option<Position> {
        let path = frame.symbol.path.as_deref()?;
        // glibc's `malloc.c` must not be taken for the user's file of that name.
        let relative = is_own.then(|| self.relative(path)).flatten();
        let whole = || frame.symbol.normalized_path().map(String::from);
        Some(Position {
            is_in_repository: relative.is_some(),
            path: relative.or_else(whole)?,
            line: frame.symbol.line.filter(|&line| line > 0),
        })
    }
}
