//! The marks by which the gate learns of processes that left no dump.
//!
//! A mark is a symbolic link in the folder that [`VARIABLE`] names. Making one is a single system
//! call that needs no descriptor and ignores the limit on file sizes, and it appears whole, on a
//! shared disk too. Its name is a [`Mark`]; its target is words, each ended by [`SEPARATOR`], of
//! which the first is the host's name. Marks last for one run, so they have no format version.

use std::fmt;

pub const VARIABLE: &str = "LEAKSHIM_MARKS";
pub const SEPARATOR: u8 = 0x1f;
/// XFS allows no longer a target. A last word with no separator after it was cut short.
pub const MAX_TARGET: usize = 1000;
pub const MAX_FOLDER: usize = 400;

/// In the order in which they can befall one process. Unless said otherwise, the words after the
/// host are a program's path and then its arguments.
#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub enum Event {
    /// Left by the parent, since a child may be killed before it has run at all.
    WillFork,
    /// Left by the parent, for `posix_spawn`.
    WillSpawn,
    /// The first act of a forked child.
    Forked,
    /// A `vfork` child is about to call exec, which may fail.
    VforkExec,
    /// A `vfork` child ended without exec. Its memory was its parent's, so it has no dump.
    VforkExit,
    /// The process is about to call exec, which may fail.
    Exec,
    /// A program has started with the shim.
    Started,
    /// The process is about to start a shell, by `system` or `popen`, whose pid it never learns.
    Shell,
    /// The process has ended. The word is its dump's path.
    Dumped,
}

const EVENTS: [(Event, &str); 9] = [
    (Event::WillFork, "will-fork"),
    (Event::WillSpawn, "will-spawn"),
    (Event::Forked, "forked"),
    (Event::VforkExec, "vfork-exec"),
    (Event::VforkExit, "vfork-exit"),
    (Event::Exec, "exec"),
    (Event::Started, "started"),
    (Event::Shell, "shell"),
    (Event::Dumped, "dumped"),
];

/// The set of processes within which a pid has one meaning.
#[derive(Clone, Copy, Debug, Default, Eq, Hash, Ord, PartialEq, PartialOrd)]
pub struct PidSpace {
    /// From [`machine_number`].
    pub machine: u64,
    /// From [`namespace_number`].
    pub namespace: u64,
}

/// The inode of the pid namespace, which `read` gives, or zero if it cannot be known. gVisor makes
/// up a new one each time that it is asked.
pub fn namespace_number(read: impl Fn() -> Option<u64>) -> u64 {
    read().filter(|&first| read() == Some(first)).unwrap_or(0)
}

/// Where the kernel keeps what [`machine_number`] takes.
pub const BOOT_ID: &str = "/proc/sys/kernel/random/boot_id";

/// A number for this boot of this machine. Unlike a host name it is unique and cannot be changed.
pub fn machine_number(boot_id: &[u8]) -> u64 {
    let mix = |hash: u64, &byte| hash.wrapping_mul(131).wrapping_add(u64::from(byte));
    boot_id.iter().fold(0, mix)
}

/// How the paths of Valgrind's tools end, as `memcheck-amd64-linux` does. Its launcher becomes one
/// by exec, and the tool then loads the program into its own process.
pub const VALGRIND_TOOL_ENDINGS: [&str; 4] =
    ["-amd64-linux", "-x86-linux", "-arm64-linux", "-arm-linux"];

/// Marks sort by machine and then by time.
#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub struct Mark {
    pub space: PidSpace,
    /// Nanoseconds on the machine's monotonic clock.
    pub time: u64,
    pub event: Event,
    pub pid: u32,
    pub parent: u32,
}

impl fmt::Display for Mark {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let PidSpace { machine, namespace } = self.space;
        let (time, pid, parent) = (self.time, self.pid, self.parent);
        let event = EVENTS[self.event as usize].1;
        write!(out, "{machine}.{namespace}.{time}.{pid}.{parent}.{event}")
    }
}

impl Mark {
    pub fn parse(name: &str) -> Option<Self> {
        let (numbers, event) = name.rsplit_once('.')?;
        let mut numbers = numbers.split('.').map(|digits| digits.parse::<u64>().ok());
        let mut next = || numbers.next().flatten();
        Some(Self {
            space: PidSpace {
                machine: next()?,
                namespace: next()?,
            },
            time: next()?,
            pid: next()?.try_into().ok()?,
            parent: next()?.try_into().ok()?,
            event: EVENTS.iter().find(|(_, name)| *name == event)?.0,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_event_survives_its_name() {
        for (event, _) in EVENTS {
            let mark = Mark {
                space: PidSpace {
                    machine: u64::MAX,
                    namespace: 2,
                },
                time: 3,
                event,
                pid: 4,
                parent: 5,
            };
            assert_eq!(Mark::parse(&mark.to_string()), Some(mark));
        }
    }
}
