//! Descriptors that this process inherited, and knows only by number.

use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, FromRawFd};

/// Rust's runtime opens `/dev/null` on a standard descriptor that is closed, and the command would
/// inherit that. One that is opened here first closes again at exec.
#[used]
#[unsafe(link_section = ".init_array")]
static FILL_CLOSED_STREAMS: extern "C" fn() = {
    extern "C" fn fill() {
        while let Ok(null) = File::options().read(true).write(true).open("/dev/null")
            && null.as_raw_fd() <= libc::STDERR_FILENO
        {
            std::mem::forget(null);
        }
    }
    fill
};

/// A copy of the descriptor that no child inherits.
pub fn duplicate(number: i32) -> io::Result<File> {
    // SAFETY: the call takes no pointer, and fails if the number is not open.
    match unsafe { libc::fcntl(number, libc::F_DUPFD_CLOEXEC, 3) } {
        -1 => Err(io::Error::last_os_error()),
        // SAFETY: the copy is new, so nothing else owns it.
        copy => Ok(unsafe { File::from_raw_fd(copy) }),
    }
}
