//! The shim's own lines on standard error. Allocates nothing, and may run anywhere.

use super::file::{self, Status};
use super::kernel::{Errno, call};
use super::signal;
use std::fmt::{self, Write};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

const STDERR: usize = 2;

static IDENTITY: [AtomicU64; 2] = [const { AtomicU64::new(0) }; 2];

/// A daemon may close descriptor 2 and get it back for its data, which must not be written to.
pub fn remember_identity() {
    if let Ok(status) = Status::of_descriptor(STDERR) {
        IDENTITY[0].store(status.identity.0, Relaxed);
        IDENTITY[1].store(status.identity.1, Relaxed);
    }
}

fn is_unchanged() -> bool {
    let original = (IDENTITY[0].load(Relaxed), IDENTITY[1].load(Relaxed));
    Status::of_descriptor(STDERR).is_ok_and(|status| status.identity == original)
}

pub fn is_terminal() -> bool {
    let mut settings = [0_u64; 8];
    let arguments = [STDERR, libc::TCGETS as usize, &raw mut settings as usize];
    // SAFETY: the kernel's termios is smaller than `settings`.
    unsafe { call(libc::SYS_ioctl, arguments) }.is_ok()
}

pub fn write(bytes: &[u8]) {
    if !is_unchanged() {
        return;
    }
    // Neither a closed pipe nor a file size limit may kill the program on our account.
    let mask = signal::set_mask(u64::MAX);
    match file::write(STDERR, bytes) {
        Err(Errno(libc::EPIPE)) => signal::discard_pending(libc::SIGPIPE),
        Err(Errno(libc::EFBIG)) => signal::discard_pending(libc::SIGXFSZ),
        _ => {}
    }
    signal::set_mask(mask);
}

/// One line of text, cut short if need be, with control characters replaced.
pub struct Line {
    bytes: [u8; 768],
    length: usize,
}

impl Line {
    pub fn new(message: fmt::Arguments<'_>) -> Self {
        let mut line = Self {
            bytes: [0; 768],
            length: 0,
        };
        let _ = write!(line, "leakshim: {message}");
        line.bytes[line.length] = b'\n';
        line
    }

    pub fn print(&self) {
        write(&self.bytes[..=self.length]);
    }
}

impl Write for Line {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        for character in text.chars().map(|c| if c.is_control() { '?' } else { c }) {
            if self.length + character.len_utf8() >= self.bytes.len() {
                return Err(fmt::Error);
            }
            self.length += character.encode_utf8(&mut self.bytes[self.length..]).len();
        }
        Ok(())
    }
}
