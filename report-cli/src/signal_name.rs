//! Signals as Memcheck writes them.

use nix::sys::signal::Signal;

/// The kernel's first real-time signal, from which Memcheck numbers them.
const FIRST_REAL_TIME: i32 = 32;

/// For example `signal 15 (SIGTERM)`.
pub fn describe(number: i32) -> String {
    match Signal::try_from(number) {
        Ok(signal) => format!("signal {number} ({signal})"),
        Err(_) if (FIRST_REAL_TIME..=libc::SIGRTMAX()).contains(&number) => {
            format!("signal {number} (SIGRT{})", number - FIRST_REAL_TIME)
        }
        Err(_) => format!("signal {number}"),
    }
}
