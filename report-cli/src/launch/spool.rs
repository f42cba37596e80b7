//! Handles the files that other users' processes leave in a run's folder, without trusting them.

use crate::load;
use leakshim_schema::settings::{TEMPORARY_PREFIX, label_position};
use std::ffi::OsString;
use std::fs::{self, DirEntry, File, Metadata, OpenOptions, Permissions};
use std::io::{self, Read};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

/// A symbolic or hard link could make root read a file that the link's creator may not read.
fn is_plain(file: &Metadata) -> bool {
    file.is_file() && file.nlink() == 1
}

fn is_being_written(entry: &DirEntry) -> bool {
    let name = entry.file_name();
    name.as_bytes().starts_with(TEMPORARY_PREFIX.as_bytes())
}

fn entries(folder: &Path) -> impl Iterator<Item = DirEntry> {
    folder.read_dir().into_iter().flatten().flatten()
}

/// The dumps that are whole, in order of name.
pub fn finished(folder: &Path) -> Vec<PathBuf> {
    let is_dump =
        |it: &DirEntry| !is_being_written(it) && it.metadata().is_ok_and(|it| is_plain(&it));
    let mut paths = Vec::from_iter(entries(folder).filter(is_dump).map(|it| it.path()));
    paths.sort();
    paths
}

/// Removes from a sealed folder whatever is no plain file, and gives its names.
pub fn sweep(folder: &Path) -> Vec<OsString> {
    // A process that was killed just as it placed its dump has left it a second name.
    for entry in entries(folder).filter(is_being_written) {
        let _ = fs::remove_file(entry.path());
    }
    let is_odd = |entry: &DirEntry| entry.metadata().is_ok_and(|file| !is_plain(&file));
    let odd: Vec<_> = entries(folder).filter(is_odd).collect();
    for entry in &odd {
        let _ = fs::remove_file(entry.path()).or_else(|_| fs::remove_dir_all(entry.path()));
    }
    odd.iter().map(DirEntry::file_name).collect()
}

/// Until the folder is sealed, the file's owner can swap it at any time. So the tests are made on
/// the open descriptor, not on the path.
fn open_plain(path: &Path) -> io::Result<File> {
    let flags = libc::O_NOFOLLOW | libc::O_NONBLOCK;
    let file = OpenOptions::new()
        .read(true)
        .custom_flags(flags)
        .open(path)?;
    match file.metadata()? {
        found if !is_plain(&found) => Err(io::Error::other("it is not a plain file")),
        found if found.len() > load::MAX_BYTES => Err(io::Error::other("it is too large")),
        _ => Ok(file),
    }
}

/// Copies a dump to `wanted`, or beside it if that is taken and `may_replace` is false. The copy
/// is this user's, and appears whole. Gives its path.
pub fn deliver(dump: &Path, wanted: &Path, may_replace: bool) -> io::Result<PathBuf> {
    let mut copy = tempfile::Builder::new()
        .prefix(TEMPORARY_PREFIX)
        .suffix(".tmp")
        .permissions(Permissions::from_mode(0o644))
        .tempfile_in(wanted.parent().unwrap_or(wanted))?;
    io::copy(&mut open_plain(dump)?.take(load::MAX_BYTES), &mut copy)?;
    if !load::is_dump(copy.path()) {
        return Err(io::Error::other("it is not a dump"));
    }
    if may_replace {
        copy.persist(wanted)?;
        return Ok(wanted.to_owned());
    }
    let bytes = wanted.as_os_str().as_bytes();
    let (stem, extension) = bytes.split_at(label_position(bytes));
    let mut path = wanted.to_owned();
    for number in 1..10_000 {
        match copy.persist_noclobber(&path) {
            Ok(_) => return Ok(path),
            Err(taken) if taken.error.kind() == io::ErrorKind::AlreadyExists => copy = taken.file,
            Err(failed) => return Err(failed.error),
        }
        let label = format!(".{number}");
        path = OsString::from_vec([stem, label.as_bytes(), extension].concat()).into();
    }
    Err(io::Error::other("every name is taken"))
}
