//! Safe forms of plain system calls. May run anywhere.
//!
//! libc's own wrappers set `errno`, are cancellation points, and may be another preloaded
//! library's.

use super::arch::syscall;
use super::{Span, WORD};
use once_cell::race::OnceBool;
use std::fmt;
use std::time::Duration;

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub struct Errno(pub i32);

impl fmt::Display for Errno {
    /// `strerror` takes a lock and may allocate, so the likely causes are spelled out here.
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(match self.0 {
            libc::EACCES | libc::EPERM => "permission denied",
            libc::ENOENT => "no such file or directory",
            libc::ENOTDIR => "not a directory",
            libc::EEXIST => "every name is taken",
            libc::ENOSPC => "no space left on device",
            libc::EDQUOT => "disk quota exceeded",
            libc::EFBIG => "file too large",
            libc::EROFS => "read-only file system",
            libc::EMFILE | libc::ENFILE => "too many open files",
            libc::ENAMETOOLONG => "file name too long",
            libc::ENOMEM => "out of memory",
            libc::EIO => "input/output error",
            number => return write!(out, "error {number}"),
        })
    }
}

pub type Result<T> = std::result::Result<T, Errno>;

/// # Safety
/// The arguments must be valid for the call.
pub unsafe fn call<const N: usize>(number: libc::c_long, arguments: [usize; N]) -> Result<usize> {
    // SAFETY: the caller's promise.
    match unsafe { syscall(number, arguments) } {
        error @ -4095..0 => Err(Errno(-error as i32)),
        value => Ok(value as usize),
    }
}

fn id(number: libc::c_long) -> i32 {
    // SAFETY: these calls take no argument.
    unsafe { syscall(number, []) as i32 }
}

pub fn pid() -> i32 {
    id(libc::SYS_getpid)
}

pub fn parent_pid() -> i32 {
    id(libc::SYS_getppid)
}

pub fn is_root() -> bool {
    id(libc::SYS_geteuid) == 0
}

pub fn tid() -> i32 {
    id(libc::SYS_gettid)
}

/// Ends the process.
pub fn exit(status: i32) {
    // SAFETY: takes a number.
    unsafe { syscall(libc::SYS_exit_group, [status as usize]) };
}

pub fn yield_now() {
    id(libc::SYS_sched_yield);
}

pub fn clock(which: libc::clockid_t) -> Duration {
    let mut time = [0_u64; 2];
    // SAFETY: `time` is laid out as a timespec.
    unsafe { syscall(libc::SYS_clock_gettime, [which as _, &raw mut time as _]) };
    Duration::new(time[0], time[1] as u32)
}

pub fn sleep(duration: Duration) {
    let time = [duration.as_secs(), duration.subsec_nanos().into()];
    // SAFETY: `time` is laid out as a timespec.
    unsafe { syscall(libc::SYS_nanosleep, [&raw const time as usize, 0]) };
}

/// Polls, briskly at first, until `done` or for `limit`. Returns whether it was done.
pub fn wait_until(limit: Duration, mut done: impl FnMut() -> bool) -> bool {
    if done() {
        return true;
    }
    let start = clock(libc::CLOCK_MONOTONIC);
    loop {
        let waited = clock(libc::CLOCK_MONOTONIC) - start;
        if waited < Duration::from_micros(200) {
            yield_now();
        } else {
            sleep((waited / 8).min(Duration::from_millis(5)));
        }
        if done() {
            return true;
        }
        if waited >= limit {
            return false;
        }
    }
}

/// The soft and hard limits.
pub fn limits(resource: libc::__rlimit_resource_t) -> [usize; 2] {
    let mut limits = [usize::MAX; 2];
    // SAFETY: `limits` is laid out as an rlimit.
    unsafe {
        syscall(
            libc::SYS_prlimit64,
            [0, resource as _, 0, &raw mut limits as _],
        )
    };
    limits
}

pub fn set_soft_limit(resource: libc::__rlimit_resource_t, soft: usize) {
    let hard = limits(resource)[1];
    let limits = [soft.min(hard), hard];
    // SAFETY: `limits` is laid out as an rlimit.
    unsafe {
        syscall(
            libc::SYS_prlimit64,
            [0, resource as _, &raw const limits as _],
        )
    };
}

/// For the options of `prctl` that take one number.
pub fn process_control(option: libc::c_int, value: usize) {
    // SAFETY: no pointer is passed.
    unsafe { syscall(libc::SYS_prctl, [option as usize, value]) };
}

/// Whether the word at `address` can be read.
pub fn is_readable(address: usize) -> bool {
    static MASK_TELLS: OnceBool = OnceBool::new();
    // The first page is never mapped.
    let mask_tells = || is_mask_readable(&raw const MASK_TELLS as usize) && !is_mask_readable(WORD);
    match MASK_TELLS.get_or_init(mask_tells) {
        true => address != 0 && is_mask_readable(address),
        false => is_futex_readable(address & !3) && is_futex_readable((address + WORD - 1) & !3),
    }
}

/// Linux copies a signal mask before it looks at what to do with it, and no sandbox forbids this call.
fn is_mask_readable(address: usize) -> bool {
    // SAFETY: with an invalid first argument the call changes nothing.
    let result = unsafe { call(libc::SYS_rt_sigprocmask, [usize::MAX, address, 0, WORD]) };
    result == Err(Errno(libc::EINVAL))
}

/// Any kernel must compare the word before it moves no waiters.
fn is_futex_readable(address: usize) -> bool {
    let operation = (libc::FUTEX_CMP_REQUEUE | libc::FUTEX_PRIVATE_FLAG) as usize;
    let other = 0_u32;
    // SAFETY: with counts of zero the call changes nothing.
    let result = unsafe {
        call(
            libc::SYS_futex,
            [address, operation, 0, 0, &raw const other as _, 0],
        )
    };
    matches!(result, Ok(_) | Err(Errno(libc::EAGAIN)))
}

/// Sets the low bit of one byte for each resident page of `pages`.
pub fn resident_pages(pages: Span, answers: &mut [u8]) -> Result<()> {
    assert!(answers.len() >= pages.len().div_ceil(super::arch::page_size()));
    let arguments = [pages.start, pages.len(), answers.as_mut_ptr() as usize];
    // SAFETY: `answers` has room, as just checked.
    unsafe { call(libc::SYS_mincore, arguments) }.map(drop)
}

/// Whether any page of any process has been swapped out, or the kernel will not say.
pub fn is_swap_in_use() -> bool {
    // SAFETY: the structure is all integers, and the call fills it in.
    unsafe {
        let mut info: libc::sysinfo = std::mem::zeroed();
        call(libc::SYS_sysinfo, [&raw mut info as usize]).is_err()
            || info.freeswap != info.totalswap
    }
}

pub fn host_name() -> String {
    let mut fields = [[0_u8; 65]; 6];
    // SAFETY: `fields` is laid out as a utsname.
    unsafe { syscall(libc::SYS_uname, [&raw mut fields as usize]) };
    let name = fields[1].split(|&byte| byte == 0).next();
    String::from_utf8_lossy(name.unwrap_or_default()).into_owned()
}

/// Runs `action` and then gives `errno` its earlier value back.
pub fn keeping_errno<T>(action: impl FnOnce() -> T) -> T {
    let saved = errno();
    let result = action();
    set_errno(saved);
    result
}

pub fn errno() -> i32 {
    // SAFETY: the location is this thread's own.
    unsafe { *libc::__errno_location() }
}

pub fn set_errno(value: i32) {
    // SAFETY: the location is this thread's own.
    unsafe { *libc::__errno_location() = value };
}

pub fn program_break() -> usize {
    // SAFETY: asking for a break of zero only reports the current one.
    unsafe { syscall(libc::SYS_brk, [0]) as usize }
}
