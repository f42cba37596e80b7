//! Lets a suppression that was written on one glibc match on another, with or without debug
//! symbols.
//!
//! Versions differ in the frames between a public function and what it calls. In 2.31 `main` is
//! called by `__libc_start_main`. From 2.34 it is called by `__libc_start_call_main`, which has a
//! name only in the debug symbols. So the pattern and the stack are both normalized, by removing
//! such pass-through frames, and then compared.
//!
//! A line of a pattern is removed only if the line after it must then match a frame of glibc's.
//! This keeps the shorter pattern from hiding what the program's own function allocated directly.

use super::location::Location;
use crate::symbolize::Frame;
use crate::symbolize::glibc::{self, ThreadStart};
use crate::wildcard::glob;

/// Functions that only pass a call on, and that some versions lack, by their canonical names.
const PASS_THROUGH_FUNCTIONS: [&str; 17] = [
    "csu_init",
    "call_init",
    "call_dl_init",
    "run_exit_handlers",
    "_dl_call_fini",
    "_dl_catch_error",
    "_dl_catch_exception",
    "_dlerror_run",
    "dl_open_worker_begin",
    "dlopen_doit",
    "dlopen_implementation",
    "allocate_stack",
    "msort_with_tmp",
    "qsort_r_mergesort",
    "syscall_cancel",
    "syscall_cancel_arch",
    "internal_syscall_cancel",
];

/// A frame of glibc's, with its canonical name if that is known.
#[derive(Clone, Copy)]
pub struct GlibcFrame<'a> {
    frame: Frame<'a>,
    name: Option<&'a str>,
}

/// A final star mostly stands for a symbol's version. Other wildcards leave a name that no function has.
fn wanted_name(pattern: &str) -> &str {
    glibc::canonical(pattern.strip_suffix('*').unwrap_or(pattern))
}

impl<'a> GlibcFrame<'a> {
    pub fn new(frame: Frame<'a>, thread: ThreadStart<'a>) -> Option<Self> {
        glibc::owns(frame).then(|| {
            let named = frame.symbol.mangled.as_deref().map(glibc::canonical);
            let name = named.or_else(|| thread.name(frame.site));
            Self { frame, name }
        })
    }

    pub fn is_function(&self, pattern: &str) -> bool {
        self.name.is_some_and(|name| {
            // Any glob for the `clone` that Valgrind shows must match too.
            name == wanted_name(pattern) || name == "clone" && glob(pattern, name)
        })
    }

    pub fn is_in(&self, pattern: &str) -> bool {
        let (Some(path), Some(actual)) = (self.frame.object(), glibc::library_of(self.frame.site))
        else {
            return false;
        };
        let folder = path.rsplit_once('/').map_or("", |(folder, _)| folder);
        let (wanted_folder, file) = match (pattern.rsplit_once('/'), pattern.strip_prefix('*')) {
            (Some(parts), _) => parts,
            (None, Some(file)) => ("*", file),
            (None, None) => return false,
        };
        // Newer systems have moved /lib into /usr.
        let outside_usr = |folder| str::strip_prefix(folder, "/usr").unwrap_or(folder);
        (glob(wanted_folder, folder) || glob(outside_usr(wanted_folder), outside_usr(folder)))
            && glibc::library(file).is_some_and(|it| glibc::has_been_in(it, actual, self.name))
    }
}

/// Whether the line may stand for no frame, given the name in the next line that is kept.
fn is_optional(line: &Location, next: &str) -> bool {
    match line {
        Location::Function(pattern) => {
            let name = wanted_name(pattern);
            // One function may show twice, as its body and as its public entry. A program's own
            // recursion shows as one spelling twice.
            PASS_THROUGH_FUNCTIONS.contains(&name)
                || name == wanted_name(next) && (pattern != next || name == "start_main")
        }
        // This is what `--gen-suppressions` writes for a pass-through function that has no name.
        Location::Object(pattern) => pattern
            .rsplit('/')
            .next()
            .and_then(glibc::library)
            .is_some(),
        _ => false,
    }
}

pub fn normalize_pattern(pattern: &[Location]) -> Vec<Location> {
    let mut normalized: Vec<Location> = Vec::new();
    for line in pattern.iter().rev() {
        if let Some(last) = normalized.last_mut()
            && let Location::Function(next) | Location::GlibcFunction(next) = last
            && !next.starts_with(['*', '?'])
            && is_optional(line, next)
        {
            *last = Location::GlibcFunction(std::mem::take(next));
        } else {
            normalized.push(line.clone());
        }
    }
    normalized.reverse();
    normalized
}

/// The callers, innermost first, without those that another glibc may lack.
pub fn normalize_stack<'a>(
    callers: impl Iterator<Item = Frame<'a>>,
    thread: ThreadStart<'a>,
) -> Vec<Frame<'a>> {
    let mut callers = callers
        .map(|it| (it, GlibcFrame::new(it, thread)))
        .peekable();
    let (mut normalized, mut has_called_back) = (Vec::new(), false);
    while let Some((frame, ours)) = callers.next() {
        has_called_back |= ours.is_none();
        let next = callers.peek().and_then(|(_, next)| *next);
        let is_optional = ours.zip(next).is_some_and(|(ours, next)| match ours.name {
            Some(name) => {
                frame.symbol.inlined
                    || PASS_THROUGH_FUNCTIONS.contains(&name)
                    || next.name == Some(name)
            }
            // It cannot be the one that allocated, as the program's own code ran in between.
            None => has_called_back,
        });
        normalized.extend((!is_optional).then_some(frame));
    }
    normalized
}
