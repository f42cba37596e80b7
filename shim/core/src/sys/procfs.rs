//! What `/proc` says about mappings and threads. Uses the private heap and a descriptor, and may
//! run with threads stopped.

use super::kernel::Result;
use super::{Span, file};
use std::time::Duration;

pub struct Mapping {
    pub span: Span,
    pub readable: bool,
    pub writable: bool,
    pub executable: bool,
    pub shared: bool,
    /// A path, a name in brackets, or nothing.
    pub name: Vec<u8>,
}

impl Mapping {
    pub fn is_file(&self) -> bool {
        self.name.starts_with(b"/")
    }
}

fn hex(digits: &[u8]) -> Option<usize> {
    let digits = digits.strip_prefix(b"0x").unwrap_or(digits);
    usize::from_str_radix(str::from_utf8(digits).ok()?, 16).ok()
}

pub fn decimal<T: std::str::FromStr>(digits: &[u8]) -> Option<T> {
    str::from_utf8(digits).ok()?.trim().parse().ok()
}

fn parse_mapping(line: &[u8]) -> Option<Mapping> {
    let mut fields = line.splitn(6, |&byte| byte == b' ');
    let mut bounds = fields.next()?.split(|&byte| byte == b'-').map(hex);
    let span = bounds.next()??..bounds.next()??;
    let &[read, write, execute, share] = fields.next()?.first_chunk()?;
    let name = fields.nth(3).unwrap_or_default().trim_ascii_start();
    Some(Mapping {
        span,
        readable: read == b'r',
        writable: write == b'w',
        executable: execute == b'x',
        shared: share == b's',
        name: name.strip_suffix(b" (deleted)").unwrap_or(name).to_vec(),
    })
}

/// `process` is a directory of `/proc`. For our own use `thread-self`, since `self` is empty
/// once the main thread has left.
pub fn mappings(process: &str) -> Result<Vec<Mapping>> {
    let text = file::read(format!("/proc/{process}/maps").as_bytes())?;
    let lines = text.split(|&byte| byte == b'\n');
    Ok(lines.filter_map(parse_mapping).collect())
}

/// This process's mappings, each with how many of its bytes are in memory or swapped out. One for
/// which the kernel does not say counts as full.
pub fn usage() -> Result<Vec<(Mapping, usize)>> {
    const FIELDS: [&[u8]; 4] = [b"Rss:", b"Swap:", b"Private_Hugetlb:", b"Shared_Hugetlb:"];
    let or_full = |(mapping, used): (_, Option<_>)| (mapping, used.unwrap_or(usize::MAX));
    Ok(sums(&FIELDS)?.into_iter().map(or_full).collect())
}

/// This process's mappings, each with its resident bytes if the kernel gives them.
pub fn resident() -> Result<Vec<(Mapping, Option<usize>)>> {
    sums(&[b"Rss:"]).or_else(|_| {
        let all = mappings("thread-self")?.into_iter();
        Ok(all.map(|mapping| (mapping, None)).collect())
    })
}

/// The resident bytes of all mapped files and shared memory.
pub fn resident_in_files() -> Option<usize> {
    let text = file::read(b"/proc/thread-self/statm").ok()?;
    let pages: usize = decimal(text.split(|&byte| byte == b' ').nth(2)?)?;
    Some(pages * super::arch::page_size())
}

/// Each mapping, with the sum of those of `fields` that `smaps` has for it.
fn sums(fields: &[&[u8]]) -> Result<Vec<(Mapping, Option<usize>)>> {
    let mut all: Vec<(Mapping, Option<usize>)> = Vec::new();
    for line in file::read(b"/proc/thread-self/smaps")?.split(|&byte| byte == b'\n') {
        let figure = fields.iter().find_map(|field| line.strip_prefix(*field));
        let kibibytes = figure.and_then(|figure| decimal::<usize>(figure.strip_suffix(b"kB")?));
        match (kibibytes, all.last_mut()) {
            (Some(more), Some((_, used))) => *used.get_or_insert(0) += more << 10,
            _ => all.extend(parse_mapping(line).map(|mapping| (mapping, None))),
        }
    }
    Ok(all)
}

/// The mapping that holds `address`, in a list that is in order.
pub fn mapping_at(mappings: &[Mapping], address: usize) -> Option<&Mapping> {
    let index = mappings.partition_point(|mapping| mapping.span.end <= address);
    let mapping = mappings.get(index)?;
    mapping.span.contains(&address).then_some(mapping)
}

/// This process's number in `/proc`, which is not its pid if `/proc` is another namespace's.
pub fn own_number() -> Option<i32> {
    decimal(&file::read_link(b"/proc/self").ok()?)
}

/// Needs neither a descriptor nor the heap.
pub fn thread_count() -> Option<u64> {
    let links = file::Status::of_terminated(c"/proc/self/task").ok()?.links;
    links.checked_sub(2)
}

/// The length of the clock tick in which `/proc` gives times.
pub const TICK: Duration = Duration::from_millis(10);

pub struct Birth {
    /// The parent's number in `/proc`.
    pub parent: i32,
    /// The time from boot to the fork, rounded down to a tick.
    pub since_boot: Duration,
}

pub fn birth() -> Option<Birth> {
    let text = file::read(b"/proc/self/stat").ok()?;
    let after_name = text.rsplit(|&byte| byte == b')').next()?;
    let mut fields = after_name.trim_ascii_start().split(|&byte| byte == b' ');
    let parent = decimal(fields.nth(1)?)?;
    let ticks: u64 = decimal(fields.nth(17)?)?;
    let since_boot = Duration::from_millis(ticks * TICK.as_millis() as u64);
    Some(Birth { parent, since_boot })
}

/// A thread's directory.
#[derive(Clone, Copy, Eq, Ord, PartialEq, PartialOrd)]
pub struct Task {
    process: i32,
    number: i32,
}

#[derive(Eq, PartialEq)]
pub struct TaskStatus {
    /// As the process itself knows it.
    pub tid: i32,
    pub is_dead: bool,
    pub blocked_signals: u64,
    /// Grows whenever the thread has run.
    pub context_switches: u64,
}

/// Where a thread is waiting in the kernel.
#[derive(Clone, Eq, PartialEq)]
pub struct Blocked {
    pub syscall: Option<usize>,
    pub arguments: Vec<usize>,
    pub sp: usize,
    pub pc: usize,
}

pub fn tasks(process: i32) -> Result<Vec<Task>> {
    let names = file::list(format!("/proc/{process}/task").as_bytes())?;
    let numbers = names.iter().filter_map(|name| decimal(name));
    Ok(numbers.map(|number| Task { process, number }).collect())
}

fn last_word_of<'a>(status: &'a [u8], key: &[u8]) -> Option<&'a [u8]> {
    let mut lines = status.split(|&byte| byte == b'\n');
    let value = lines.find_map(|line| line.strip_prefix(key))?;
    value.rsplit(|&byte| byte == b'\t').next()
}

impl Task {
    fn read(self, name: &str) -> Option<Vec<u8>> {
        file::read(format!("/proc/{}/task/{}/{name}", self.process, self.number).as_bytes()).ok()
    }

    /// `None` if the thread is gone.
    pub fn status(self) -> Option<TaskStatus> {
        let text = self.read("status")?;
        let last_word_of = |key: &[u8]| last_word_of(&text, key);
        let count = |key| last_word_of(key).and_then(decimal::<u64>).unwrap_or(0);
        Some(TaskStatus {
            tid: last_word_of(b"NSpid:")
                .and_then(decimal)
                .unwrap_or(self.number),
            is_dead: matches!(last_word_of(b"State:")?, [b'Z' | b'X', ..]),
            blocked_signals: last_word_of(b"SigBlk:").and_then(hex).unwrap_or(0) as u64,
            context_switches: count(b"voluntary_ctxt_switches:")
                + count(b"nonvoluntary_ctxt_switches:"),
        })
    }

    /// Whether a signal is waiting for which the thread may run a handler.
    pub fn is_handler_due(self) -> bool {
        let text = self.read("status").unwrap_or_default();
        let set = |key: &[u8]| last_word_of(&text, key).and_then(hex).unwrap_or(0);
        (set(b"SigPnd:") | set(b"ShdPnd:")) & set(b"SigCgt:") & !set(b"SigBlk:") != 0
    }

    /// `None` if the thread is running, or if the kernel will not say.
    pub fn blocked(self) -> Option<Blocked> {
        let text = self.read("syscall")?;
        let mut fields = text.trim_ascii().split(|&byte| byte == b' ');
        let syscall = decimal(fields.next()?);
        let mut arguments: Vec<usize> = fields.filter_map(hex).collect();
        let (pc, sp) = (arguments.pop()?, arguments.pop()?);
        Some(Blocked {
            syscall,
            arguments,
            sp,
            pc,
        })
    }
}
