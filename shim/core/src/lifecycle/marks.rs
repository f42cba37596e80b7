//! Leaves the marks by which `report-cli` knows every process, and does nothing unless it asks.
//! After start-up it may run anywhere, a `vfork` child included: it writes only to its own stack.

use crate::glibc::startup;
use crate::sys::file::{self, Status};
use crate::sys::kernel;
use leakshim_schema::marks::{self, Event, MAX_FOLDER, MAX_TARGET, Mark, PidSpace, SEPARATOR};
use leakshim_schema::{Dump, Ending};
use once_cell::race::OnceBox;
use std::ffi::CStr;
use std::fmt::{self, Write};

const OWN_NAMESPACE: &CStr = c"/proc/thread-self/ns/pid";

struct Gate {
    folder: Vec<u8>,
    /// As at start-up. A forked child may be in another namespace.
    space: PidSpace,
    host: String,
    /// This program's path and arguments, which its forked children share.
    program: Words,
}

static GATE: OnceBox<Gate> = OnceBox::new();

/// A C string of limited length. What does not fit is dropped.
#[derive(Clone)]
pub struct Text<const ROOM: usize> {
    bytes: [u8; ROOM],
    length: usize,
}

impl<const ROOM: usize> Text<ROOM> {
    fn new() -> Self {
        let bytes = [0; ROOM];
        Self { bytes, length: 0 }
    }

    pub fn is_full(&self) -> bool {
        self.length == ROOM - 1
    }

    fn push(&mut self, bytes: impl IntoIterator<Item = u8>) {
        for (place, byte) in self.bytes[self.length..ROOM - 1].iter_mut().zip(bytes) {
            *place = byte;
            self.length += 1;
        }
    }
}

impl<const ROOM: usize> Write for Text<ROOM> {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        self.push(text.bytes());
        Ok(())
    }
}

/// A mark's target.
pub type Words = Text<{ MAX_TARGET + 1 }>;

impl Words {
    fn on_host(host: &str) -> Self {
        let mut words = Self::new();
        words.add(host.bytes());
        words
    }

    /// `None` where no marks are wanted.
    pub fn begin() -> Option<Self> {
        Some(Self::on_host(&GATE.get()?.host))
    }

    pub fn add(&mut self, word: impl IntoIterator<Item = u8>) {
        let harmless = |byte| if byte == SEPARATOR { b'?' } else { byte };
        self.push(word.into_iter().map(harmless));
        self.push([SEPARATOR]);
    }

    /// Makes the next word, a relative path, absolute.
    pub fn add_directory(&mut self) {
        let room = &mut self.bytes[self.length..MAX_TARGET];
        let arguments = [room.as_mut_ptr() as usize, room.len()];
        // SAFETY: the buffer is as long as stated.
        if let Ok(length) = unsafe { kernel::call(libc::SYS_getcwd, arguments) } {
            self.length += length - 1;
            self.push(*b"/");
        }
    }
}

pub fn start() {
    let folder = startup::variable(marks::VARIABLE.as_bytes());
    let Some(folder) = folder.filter(|path| path.starts_with(b"/") && path.len() <= MAX_FOLDER)
    else {
        return;
    };
    let host = kernel::host_name();
    let mut program = Words::on_host(&host);
    program.add(file::read_link(b"/proc/self/exe").unwrap_or_default());
    startup::arguments().for_each(|argument| program.add(argument.iter().copied()));
    let boot_id = file::read(marks::BOOT_ID.as_bytes()).unwrap_or_default();
    let _ = GATE.set(Box::new(Gate {
        folder: folder.to_vec(),
        space: PidSpace {
            machine: marks::machine_number(&boot_id),
            namespace: marks::namespace_number(|| inode(OWN_NAMESPACE)),
        },
        host,
        program,
    }));
    note(Event::Started);
}

pub fn are_on() -> bool {
    GATE.get().is_some()
}

pub fn now() -> u64 {
    kernel::clock(libc::CLOCK_MONOTONIC).as_nanos() as u64
}

fn inode(link: &CStr) -> Option<u64> {
    Some(Status::of_terminated(link).ok()?.identity.1)
}

/// `None` on a system that does not number its namespaces.
fn namespace(link: &CStr) -> Option<u64> {
    (GATE.get()?.space.namespace != 0).then(|| inode(link))?
}

/// A mark that cannot be left fails the gate by its absence, so there is nothing to report.
fn leave(event: Event, time: u64, [pid, parent]: [i32; 2], words: Option<&Words>) {
    let Some(gate) = GATE.get() else { return };
    let mark = Mark {
        space: PidSpace {
            namespace: namespace(OWN_NAMESPACE).unwrap_or(gate.space.namespace),
            ..gate.space
        },
        time,
        event,
        pid: pid as u32,
        parent: parent as u32,
    };
    let mut path = Text::<{ MAX_FOLDER + 112 }>::new();
    path.push(gate.folder.iter().copied());
    let _ = write!(path, "/{mark}");
    let target = words.unwrap_or(&gate.program).bytes.as_ptr();
    let arguments = [
        target as usize,
        libc::AT_FDCWD as usize,
        path.bytes.as_ptr() as usize,
    ];
    // SAFETY: both texts are terminated.
    let _ = unsafe { kernel::call(libc::SYS_symlinkat, arguments) };
}

/// Marks an event of this process, under the name of its own program.
pub fn note(event: Event) {
    if are_on() {
        leave(event, now(), [kernel::pid(), kernel::parent_pid()], None);
    }
}

/// Marks an event of this process that concerns another program.
pub fn note_program(event: Event, program: &Words) {
    let family = [kernel::pid(), kernel::parent_pid()];
    leave(event, now(), family, Some(program));
}

/// The parent may be gone already, so the child says whose copy it is.
pub fn forked_from(parent: i32) {
    if are_on() {
        leave(Event::Forked, now(), [kernel::pid(), parent], None);
    }
}

/// Marks a new child, as of `time` before its birth, so that its own marks come later.
pub fn announce(event: Event, time: u64, child: i32, program: Option<&Words>) {
    // In a new pid namespace the child goes by another number. It must speak for itself.
    let for_children = namespace(c"/proc/thread-self/ns/pid_for_children");
    if for_children.is_none() || for_children == namespace(OWN_NAMESPACE) {
        leave(event, time, [child, kernel::pid()], program);
    }
}

/// Runs in the check's own task, whose pid is not the process's.
pub fn dumped(dump: &Dump, path: &[u8]) {
    let is_last = matches!(dump.ending, Ending::Exit(_) | Ending::Signal(_));
    if let Some(mut words) = Words::begin().filter(|_| is_last) {
        words.add(path.iter().copied());
        let family = [dump.process.pid as i32, dump.process.ppid as i32];
        leave(Event::Dumped, now(), family, Some(&words));
    }
}
