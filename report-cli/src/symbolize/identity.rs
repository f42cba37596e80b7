//! Decides whether a file on disk is the one that a dump names.

use super::elf::Elf;
use leakshim_schema::Module;
use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;
use std::time::UNIX_EPOCH;

/// What makes two modules the same file.
#[derive(Clone, Eq, Ord, PartialEq, PartialOrd)]
pub struct Identity {
    pub path: PathBuf,
    pub build_id: Option<String>,
    pub size_and_mtime: Option<(u64, u64)>,
}

impl From<&Module> for Identity {
    fn from(module: &Module) -> Self {
        let exact = module.path_bytes.clone().map(OsString::from_vec);
        let build_id = module.build_id.as_deref().filter(|id| !id.is_empty());
        Self {
            path: exact.unwrap_or_else(|| module.path.clone().into()).into(),
            build_id: build_id.map(str::to_ascii_lowercase),
            size_and_mtime: module.size_and_mtime,
        }
    }
}

impl Identity {
    pub fn describes(&self, elf: &Elf) -> bool {
        if self.build_id.is_some() {
            return elf.build_id() == self.build_id;
        }
        let modified = elf.metadata.modified().ok();
        let modified = modified.and_then(|time| time.duration_since(UNIX_EPOCH).ok());
        let found = modified.map(|time| (elf.metadata.len(), time.as_nanos() as u64));
        found.is_some() && found == self.size_and_mtime
    }
}
