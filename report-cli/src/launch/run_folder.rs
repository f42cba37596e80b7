//! A temporary folder that a run's processes write to, and that other users have no part in.
//!
//! An ordinary user's is simply private. Root's processes may become any user, as servers do, so
//! root's has two levels:
//!
//! ```text
//! /tmp/leakshim-run-Ab3xYz/     rwx--x--x   others can pass through it, but not list it
//!     5f0c...e1/                rwx-ws-wt   128 random bits, known only to the run's environment
//! ```
//!
//! A process's environment is hidden from other users, so they cannot find the inner folder. A user
//! who can, because a process became that user, cannot list it, and the sticky bit keeps them from
//! removing or replacing the files of others. Files take the folder's group, so that a root without
//! `CAP_DAC_OVERRIDE`, as in a hardened container, can read them.

use nix::unistd::geteuid;
use std::fs::{self, DirBuilder, Permissions};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::{env, path};
use tempfile::TempDir;

const PRIVATE: u32 = 0o700;
const PASSAGE: u32 = 0o711;
const WRITE_ONLY: u32 = 0o3733;

pub struct RunFolder {
    outer: TempDir,
    inner: Option<PathBuf>,
}

/// Whether the processes that this one starts can become other users.
pub fn may_change_user() -> bool {
    geteuid().is_root()
}

/// Whether every user can pass through to this folder. Parts that do not exist yet are left out.
fn is_reachable_by_all(folder: &Path) -> bool {
    // A symbolic link needs both the way to it and the way to its target.
    let mut real = folder.ancestors().flat_map(Path::canonicalize);
    real.all(|real| {
        let mut ancestors = real.ancestors().flat_map(Path::metadata);
        ancestors.all(|folder| folder.mode() & 0o011 == 0o011)
    })
}

/// Whether no user but root can move what root makes in this folder, and put their own in its place.
fn is_under_roots_control(folder: &Path) -> bool {
    let mut real = folder.ancestors().flat_map(Path::canonicalize);
    real.all(|real| {
        real.ancestors().flat_map(Path::metadata).all(|folder| {
            folder.uid() == 0 && (folder.mode() & 0o022 == 0 || folder.mode() & libc::S_ISVTX != 0)
        })
    })
}

/// Sorts the places for a run's files from best to worst. Only for root do they differ.
pub fn drawbacks(place: &Path) -> (bool, bool) {
    match path::absolute(place) {
        Ok(place) if may_change_user() => (
            !is_under_roots_control(&place),
            !is_reachable_by_all(&place),
        ),
        _ => (false, false),
    }
}

/// Tries `make` on each place for temporary files, best first. Fails as the best one did.
pub fn in_temporary_place<T, E>(make: impl Fn(&Path) -> Result<T, E>) -> Result<T, E> {
    let mut places = [env::temp_dir(), "/tmp".into(), "/dev/shm".into()];
    places.sort_by_cached_key(|place| drawbacks(place));
    make(&places[0]).or_else(|error| {
        let mut others = places[1..].iter();
        others.find_map(|place| make(place).ok()).ok_or(error)
    })
}

fn set_mode(path: &Path, mode: u32) -> io::Result<()> {
    fs::set_permissions(path, Permissions::from_mode(mode))
}

impl RunFolder {
    pub fn new(parent: &Path, prefix: &str) -> io::Result<Self> {
        let outer = tempfile::Builder::new()
            .prefix(prefix)
            .permissions(Permissions::from_mode(PRIVATE))
            .tempdir_in(path::absolute(parent)?)?;
        // The umask may have taken the owner's rights too. A disk that knows no modes refuses.
        let has_modes = set_mode(outer.path(), PRIVATE).is_ok();
        let mut inner = None;
        if has_modes && may_change_user() {
            let mut secret = [0; 16];
            // The names that `tempfile` makes up can be predicted from each other.
            getrandom::fill(&mut secret).map_err(io::Error::other)?;
            let path = outer
                .path()
                .join(format!("{:032x}", u128::from_ne_bytes(secret)));
            DirBuilder::new().mode(PRIVATE).create(&path)?;
            set_mode(&path, WRITE_ONLY)?;
            set_mode(outer.path(), PASSAGE)?;
            inner = Some(path);
        }
        Ok(Self { outer, inner })
    }

    /// Where the files go. It must not be shown, or put in a command line, before [`Self::seal`].
    pub fn path(&self) -> &Path {
        self.inner.as_deref().unwrap_or(self.outer.path())
    }

    /// The path to name in a message.
    pub fn shown(&self) -> path::Display<'_> {
        self.outer.path().display()
    }

    /// Whether it was made for other users to write to.
    pub fn is_shared(&self) -> bool {
        self.inner.is_some()
    }

    /// Whether other users could get as far as the folder, before it was sealed.
    pub fn admits_other_users(&self) -> bool {
        self.is_shared() && self.outer.path().parent().is_some_and(is_reachable_by_all)
    }

    /// Shuts other users out, even those that have the folder open, so that its entries stay as
    /// they are.
    pub fn seal(&self) {
        if let Some(inner) = &self.inner {
            // Only a folder that is gone can refuse its owner, and its readers will say so.
            let _ = set_mode(inner, PRIVATE);
            let _ = set_mode(self.outer.path(), PRIVATE);
        }
    }
}
