//! The copy of `libleakshim.so` that `report-cli` carries, made loadable.

use super::run_folder::{drawbacks, may_change_user};
use anyhow::{Context, Result, ensure};
use nix::sys::memfd::{MFdFlags, memfd_create};
use nix::sys::statvfs::{FsFlags, statvfs};
use std::fs::{self, DirBuilder, File, Metadata, Permissions};
use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::{env, process};

pub const FILE_NAME: &str = "libleakshim.so";
static BYTES: &[u8] = include_bytes!(env!("LEAKSHIM_LIBRARY"));

pub struct Library {
    path: PathBuf,
    _memory: Option<File>,
}

impl Library {
    /// Prefers the cache, from which descendants that outlive this process can still load it.
    pub fn extract() -> Result<Self> {
        let in_cache = cached().map(|path| Self {
            path,
            _memory: None,
        });
        in_cache.or_else(|error| Self::in_memory().context(error))
    }

    fn in_memory() -> Result<Self> {
        let mut file = File::from(memfd_create(FILE_NAME, MFdFlags::MFD_CLOEXEC)?);
        file.write_all(BYTES)?;
        let path = PathBuf::from(format!("/proc/{}/fd/{}", process::id(), file.as_raw_fd()));
        ensure!(path.exists(), "/proc is not mounted");
        Ok(Self {
            path,
            _memory: Some(file),
        })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }
}

/// The library's path in the first cache folder that can hold it.
pub fn cached() -> Result<PathBuf> {
    let variable = |name| env::var_os(name).map(PathBuf::from);
    let own = [
        variable("XDG_CACHE_HOME"),
        variable("HOME").map(|home| home.join(".cache")),
    ];
    let own = own
        .into_iter()
        .flatten()
        .map(|folder| folder.join("leakshim"));
    let mut shared = [env::temp_dir(), "/tmp".into(), "/var/tmp".into()];
    // Root uses these folders on every run, so it tries `$TMPDIR` last: a CI job may expect its own
    // to be empty afterwards.
    shared.rotate_left(usize::from(may_change_user()));
    let shared = shared.map(|folder| folder.join(format!("leakshim-{}", user())));

    // Root's processes may become another user and then call exec, and root's home is closed to them.
    let mut caches: Vec<_> = own.chain(shared).collect();
    caches.sort_by_cached_key(|cache| cache.parent().map(drawbacks));

    let mut causes = Vec::new();
    for cache in caches {
        match cached_in(&cache) {
            Ok(path) => return Ok(path),
            Err(error) => causes.push(format!("{}: {error}", cache.display())),
        }
    }
    anyhow::bail!("no folder can hold {FILE_NAME} ({})", causes.join("; "))
}

fn cached_in(cache: &Path) -> Result<PathBuf> {
    // The loader splits LD_PRELOAD at spaces and colons, and expands $LIB and its kin.
    let is_special = |byte| b" :$".contains(byte);
    ensure!(
        cache.is_absolute() && !cache.as_os_str().as_bytes().iter().any(is_special),
        "LD_PRELOAD cannot name this path"
    );
    // Under sudo, HOME may be another user's, who could swap the library or be left with our files.
    let existing = cache
        .ancestors()
        .skip(1)
        .find_map(|folder| folder.metadata().ok());
    let is_safe = |folder: Metadata| folder.uid() == user() || folder.mode() & libc::S_ISVTX != 0;
    ensure!(
        existing.is_some_and(is_safe),
        "it lies in another user's folder"
    );
    if let Some(parent) = cache.parent() {
        // One level only: a missing home is not ours to create. The next step reports a failure.
        if DirBuilder::new().mode(0o700).create(parent).is_ok() && may_change_user() {
            fs::set_permissions(parent, Permissions::from_mode(0o711))?;
        }
    }
    make_private_folder(cache)?;
    ensure!(
        !statvfs(cache)?.flags().contains(FsFlags::ST_NOEXEC),
        "it is mounted noexec"
    );

    let folder = cache.join(format!(
        "{}-{:08x}",
        env!("CARGO_PKG_VERSION"),
        crc32fast::hash(BYTES)
    ));
    make_private_folder(&folder)?;
    let path = folder.join(FILE_NAME);
    let is_ours = path
        .symlink_metadata()
        .is_ok_and(|file| file.is_file() && is_private(&file));
    if !(is_ours && fs::read(&path).is_ok_and(|bytes| bytes == BYTES)) {
        install(&folder)?;
    }
    Ok(path)
}

fn user() -> u32 {
    nix::unistd::geteuid().as_raw()
}

/// Others may read it, since a program may change its user, but not write to it.
fn is_private(metadata: &Metadata) -> bool {
    metadata.uid() == user() && metadata.mode() & 0o022 == 0
}

fn make_private_folder(path: &Path) -> Result<()> {
    match DirBuilder::new().mode(0o755).create(path) {
        Err(error) if error.kind() != io::ErrorKind::AlreadyExists => return Err(error.into()),
        _ => {}
    }
    let metadata = path.symlink_metadata()?;
    ensure!(
        metadata.is_dir() && is_private(&metadata),
        "other users can change it"
    );
    if may_change_user() && metadata.mode() & 0o055 != 0o055 {
        // The umask, of this run or an earlier one, has closed it.
        fs::set_permissions(path, Permissions::from_mode(0o755))?;
    }
    Ok(())
}

/// Writes the library into `folder`. An older copy is replaced whole, so that programs that
/// have it mapped go on undisturbed.
pub fn install(folder: &Path) -> io::Result<PathBuf> {
    let path = folder.join(FILE_NAME);
    let mut file = tempfile::NamedTempFile::new_in(folder)?;
    file.write_all(BYTES)?;
    file.as_file()
        .set_permissions(Permissions::from_mode(0o755))?;
    file.persist(&path)?;
    Ok(path)
}
