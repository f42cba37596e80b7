//! Opening and mapping files whose paths came from a dump or a user.

use std::fs::{File, OpenOptions};
use std::io;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

/// Opens a regular file. Anything else is refused unopened, since a pipe or device could block.
pub fn open_regular(path: &Path) -> io::Result<File> {
    let refusal = || io::Error::other("not a regular file");
    if !path.metadata()?.is_file() {
        return Err(refusal());
    }
    let mut options = OpenOptions::new();
    let file = options
        .read(true)
        .custom_flags(libc::O_NONBLOCK)
        .open(path)?;
    if !file.metadata()?.is_file() {
        return Err(refusal());
    }
    Ok(file)
}

/// Maps a file, so that only the parts of it that are used are read.
pub fn map(file: &File) -> io::Result<memmap2::Mmap> {
    // SAFETY: the mapping is only read, by parsers that check their bounds. Linkers replace
    // their output rather than rewrite it, so a binary does not change while it is mapped.
    unsafe { memmap2::Mmap::map(file) }
}
