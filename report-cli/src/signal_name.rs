//! Signals as Memcheck writes them.

use nix::sys::signal::Signal;

/// The kernel's first real-time signal, from which Memcheck numbers them.
const FIRST_REAL_TIME: i32 = 32;

/// For example `SIGTERM`.
pub fn name(number: i32) -> Option<String> {
    match Signal::try_from(number) {
        Ok(signal) => Some(signal.to_string()),
        Err(_) => (FIRST_REAL_TIME..=libc::SIGRTMAX())
            .contains(&number)
            .then(|| format!("SIGRT{}", number - FIRST_REAL_TIME)),
    }
}

/// For example `signal 15 (SIGTERM)`.
pub fn describe(number: i32) -> String {
    match name(number) {
        Some(name) => format!("signal {number} ({name})"),
        None => format!("signal {number}"),
    }
}
