//! Files by raw system call. Paths are copied to the private heap, so this may run in a check
//! and wherever that heap may be used.

use super::arch::SYS_RENAMEAT;
use super::kernel::{Errno, Result, call};
use std::io;
use std::time::Duration;

fn terminated(path: &[u8]) -> Vec<u8> {
    [path, b"\0"].concat()
}

/// The working directory. Newer processors have only the system calls that take a directory.
const HERE: usize = libc::AT_FDCWD as usize;

/// Makes a system call whose first arguments are a directory and a path.
///
/// # Safety
/// The other arguments must be valid for the call.
unsafe fn on_path(number: libc::c_long, path: &[u8], rest: [usize; 2]) -> Result<usize> {
    let path = terminated(path);
    // SAFETY: the path is terminated, and the caller vouches for the rest.
    unsafe { call(number, [HERE, path.as_ptr() as usize, rest[0], rest[1]]) }
}

fn on_paths(number: libc::c_long, first: &[u8], second: &[u8]) -> Result<()> {
    let second = terminated(second);
    // SAFETY: both calls that come here take two paths, each after its directory.
    unsafe { on_path(number, first, [HERE, second.as_ptr() as usize]) }.map(drop)
}

pub fn rename(from: &[u8], to: &[u8]) -> Result<()> {
    on_paths(SYS_RENAMEAT, from, to)
}

pub fn link(from: &[u8], to: &[u8]) -> Result<()> {
    on_paths(libc::SYS_linkat, from, to)
}

pub fn remove(path: &[u8]) {
    // SAFETY: takes a path and flags.
    let _ = unsafe { on_path(libc::SYS_unlinkat, path, [0, 0]) };
}

pub fn read_link(path: &[u8]) -> Result<Vec<u8>> {
    let mut target = vec![0; libc::PATH_MAX as usize];
    let buffer = [target.as_mut_ptr() as usize, target.len()];
    // SAFETY: the buffer is as long as stated.
    let length = unsafe { on_path(libc::SYS_readlinkat, path, buffer) }?;
    Ok(target[..length].to_vec())
}

/// Puts the working directory before a relative path.
pub fn absolute(path: &[u8]) -> Vec<u8> {
    if path.starts_with(b"/") {
        return path.to_vec();
    }
    let mut directory = vec![0; libc::PATH_MAX as usize];
    let buffer = [directory.as_mut_ptr() as usize, directory.len()];
    // SAFETY: the buffer is as long as stated.
    match unsafe { call(libc::SYS_getcwd, buffer) } {
        Ok(2) => [b"/", path].concat(),
        Ok(length) if directory[0] == b'/' => [&directory[..length - 1], b"/", path].concat(),
        _ => path.to_vec(),
    }
}

#[derive(Clone, Copy)]
pub struct Status {
    /// The device and the inode.
    pub identity: (u64, u64),
    pub is_regular: bool,
    pub links: u64,
    pub size: u64,
    pub modified: Duration,
}

impl Status {
    fn from(fill: impl FnOnce(usize) -> Result<usize>) -> Result<Self> {
        // SAFETY: the structure is all integers.
        let mut raw: libc::stat = unsafe { std::mem::zeroed() };
        fill(&raw mut raw as usize)?;
        Ok(Self {
            identity: (raw.st_dev, raw.st_ino),
            is_regular: raw.st_mode & libc::S_IFMT == libc::S_IFREG,
            links: raw.st_nlink as _,
            size: raw.st_size as u64,
            modified: Duration::new(raw.st_mtime.max(0) as u64, raw.st_mtime_nsec as u32),
        })
    }

    pub fn of(path: &[u8]) -> Result<Self> {
        // SAFETY: `raw` points to a stat.
        Self::from(|raw| unsafe { on_path(libc::SYS_newfstatat, path, [raw, 0]) })
    }

    pub fn of_terminated(path: &std::ffi::CStr) -> Result<Self> {
        // SAFETY: `raw` points to a stat.
        Self::from(|raw| unsafe { call(libc::SYS_newfstatat, [HERE, path.as_ptr() as usize, raw]) })
    }

    /// Does not follow a final symbolic link.
    pub fn of_entry(path: &[u8]) -> Result<Self> {
        let flags = libc::AT_SYMLINK_NOFOLLOW as usize;
        // SAFETY: `raw` points to a stat.
        Self::from(|raw| unsafe { on_path(libc::SYS_newfstatat, path, [raw, flags]) })
    }

    pub fn of_descriptor(descriptor: usize) -> Result<Self> {
        // SAFETY: the second argument points to a stat.
        Self::from(|raw| unsafe { call(libc::SYS_fstat, [descriptor, raw]) })
    }
}

pub fn write(descriptor: usize, bytes: &[u8]) -> Result<usize> {
    let arguments = [descriptor, bytes.as_ptr() as usize, bytes.len()];
    // SAFETY: the kernel only reads the bytes.
    unsafe { call(libc::SYS_write, arguments) }
}

pub fn close(descriptor: usize) {
    // SAFETY: takes a number.
    let _ = unsafe { call(libc::SYS_close, [descriptor]) };
}

/// For `daemon`. It fails with `ENODEV` if `/dev/null` is some other file.
pub fn point_standard_streams_at_null() -> Result<()> {
    let flags = libc::O_RDWR as usize;
    // SAFETY: the path is terminated, `status` is a stat, and the rest are numbers.
    unsafe {
        let null = call(libc::SYS_openat, [HERE, c"/dev/null".as_ptr() as _, flags])?;
        let mut status: libc::stat = std::mem::zeroed();
        let is_null = call(libc::SYS_fstat, [null, &raw mut status as usize]).is_ok()
            && status.st_mode & libc::S_IFMT == libc::S_IFCHR
            && status.st_rdev == libc::makedev(1, 3);
        for stream in (0..=2).filter(|_| is_null) {
            let _ = call(libc::SYS_dup3, [null, stream]);
        }
        if null > 2 || !is_null {
            close(null);
        }
        is_null.then_some(()).ok_or(Errno(libc::ENODEV))
    }
}

pub struct File(usize);

impl File {
    fn with_flags(path: &[u8], flags: libc::c_int, mode: usize) -> Result<Self> {
        let flags = flags | libc::O_CLOEXEC | libc::O_NOCTTY;
        let path = terminated(path);
        let arguments = [HERE, path.as_ptr() as usize, flags as usize, mode];
        // SAFETY: the path is terminated.
        unsafe { call(libc::SYS_openat, arguments) }.map(Self)
    }

    pub fn open(path: &[u8]) -> Result<Self> {
        Self::with_flags(path, libc::O_RDONLY | libc::O_NONBLOCK, 0)
    }

    pub fn create_new(path: &[u8], mode: usize) -> Result<Self> {
        Self::with_flags(path, libc::O_WRONLY | libc::O_CREAT | libc::O_EXCL, mode)
    }

    pub fn set_mode(&self, mode: usize) {
        // SAFETY: takes numbers.
        let _ = unsafe { call(libc::SYS_fchmod, [self.0, mode]) };
    }

    pub fn descriptor(&self) -> usize {
        self.0
    }

    fn fill(&self, number: libc::c_long, buffer: &mut [u8], offset: usize) -> Result<usize> {
        let arguments = [self.0, buffer.as_mut_ptr() as usize, buffer.len(), offset];
        // SAFETY: the calls that come here write at most the stated length.
        unsafe { call(number, arguments) }
    }

    pub fn read_at(&self, buffer: &mut [u8], offset: usize) -> Result<usize> {
        self.fill(libc::SYS_pread64, buffer, offset)
    }

    fn drain(&self, number: libc::c_long) -> Result<Vec<u8>> {
        let mut content = Vec::new();
        loop {
            let length = content.len();
            content.resize(length + 4096, 0);
            let count = self.fill(number, &mut content[length..], 0)?;
            content.truncate(length + count);
            if count == 0 {
                return Ok(content);
            }
        }
    }

    pub fn set_modified(&self, time: Duration) {
        let times = [[time.as_secs(), time.subsec_nanos().into()]; 2];
        // SAFETY: `times` is laid out as two timespecs.
        let _ = unsafe { call(libc::SYS_utimensat, [self.0, 0, &raw const times as _, 0]) };
    }
}

impl io::Write for File {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        write(self.0, bytes).map_err(|Errno(number)| io::Error::from_raw_os_error(number))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Drop for File {
    fn drop(&mut self) {
        close(self.0);
    }
}

pub fn read(path: &[u8]) -> Result<Vec<u8>> {
    File::open(path)?.drain(libc::SYS_read)
}

/// The names in a directory.
pub fn list(path: &[u8]) -> Result<Vec<Vec<u8>>> {
    const LENGTH_AT: usize = 16;
    const NAME_AT: usize = 19;
    let entries = File::open(path)?.drain(libc::SYS_getdents64)?;
    let (mut names, mut rest) = (Vec::new(), entries.as_slice());
    while rest.len() > NAME_AT {
        let length = u16::from_ne_bytes([rest[LENGTH_AT], rest[LENGTH_AT + 1]]);
        let (entry, after) = rest.split_at(length.into());
        let name = entry[NAME_AT..].iter().take_while(|&&byte| byte != 0);
        names.push(name.copied().collect());
        rest = after;
    }
    Ok(names)
}
