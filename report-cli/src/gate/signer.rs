//! Makes the signatures of sites, in the form of either version of the baseline.

use super::signature::{Caller, Context, DEPTH, LeakClass, Signature, Subject, single_line};
use crate::findings::{Evidence, Site, is_framework};
use crate::symbolize::glibc::{self, ThreadStart};
use crate::symbolize::{Frame, Stack, Symbol, authorship, names};
use rustc_hash::{FxHashMap, FxHashSet};
use std::cell::OnceCell;
use std::rc::Rc;

pub fn subject(site: &Site<'_>) -> Subject {
    match site.evidence {
        Evidence::Leak(space, record, _) => Subject::Leak(space, LeakClass::of(record.kind)),
        Evidence::Growth(_, site) => Subject::Leak(site.space, LeakClass::Growing),
        Evidence::Error(error, _) => Subject::Error(error.fault_name()),
        Evidence::Crash(_) => Subject::Error("crash".to_owned()),
    }
}

/// Remembers each frame's part of a signature, since most stacks share most of their frames.
#[derive(Default)]
pub struct Signer {
    /// Equal callers are one allocation, so that they can be compared by address.
    distinct: FxHashSet<Rc<Caller>>,
    callers: FxHashMap<*const Symbol, Rc<Caller>>,
    /// By the calling frame, the function that its call names.
    callees: FxHashMap<*const Symbol, Option<Rc<Caller>>>,
}

impl Signer {
    /// The user's innermost four native functions, as in version 1.
    pub fn short(&mut self, site: &Site<'_>) -> Signature {
        let stack = match site.evidence {
            Evidence::Leak(_, record, _) => &record.stack,
            Evidence::Error(error, _) => &error.stack,
            Evidence::Growth(..) | Evidence::Crash(_) => site.stack(),
        };
        let stack = &stack.native();
        let frames = authorship::frames(stack);
        let own = own_positions(stack, &frames);
        let mut callers = Vec::from_iter(own.map(|position| self.caller(frames[position].0)));
        // Neither recursion nor an optimiser that splits a function makes another site.
        callers.dedup();
        callers.truncate(DEPTH);
        Signature {
            callers,
            subject: subject(site),
            entry: entry(stack),
            context: None,
        }
    }

    /// All of the user's functions, the program and the test, as in version 2.
    pub fn whole(&mut self, site: &Site<'_>) -> Signature {
        let stack = site.stack();
        let (frames, mut callers) = (authorship::frames(stack), Vec::<Rc<Caller>>::new());
        for position in own_positions(stack, &frames) {
            let (frame, inner) = (frames[position].0, frames[position - 1].0);
            // An upgrade of the framework must not make every leak new.
            if is_framework(frame) {
                continue;
            }
            // A function that ended in a tail call has left no frame, but the call names it.
            let is_call = !std::ptr::eq(frame.site, inner.site);
            let callee = is_call.then(|| self.callee(frame)).flatten();
            let hidden = callee.filter(|it| Some(&*it.function) != names::plain(inner.symbol));
            for caller in hidden.into_iter().chain([self.caller(frame)]) {
                // Recursion makes no other site, however deep it goes.
                if !callers.iter().any(|known| Rc::ptr_eq(known, &caller)) {
                    callers.push(caller);
                }
            }
        }
        callers.shrink_to_fit();
        let context = Context {
            program: single_line(program_name(&site.report.dump.process.executable)),
            test: site.test.map(single_line),
        };
        Signature {
            callers,
            subject: subject(site),
            entry: entry(stack),
            context: Some(Rc::new(context)),
        }
    }

    pub fn caller(&mut self, frame: Frame<'_>) -> Rc<Caller> {
        let address = std::ptr::from_ref(frame.symbol);
        if let Some(known) = self.callers.get(&address) {
            return known.clone();
        }
        let object = frame.site.object.as_ref();
        let binary = object.map(|object| authorship::unversioned(object.file_name()));
        let new = Rc::new(Caller {
            function: single_line(names::plain(frame.symbol).unwrap_or_default()),
            // The last parenthesis of a line opens the file's name.
            file: single_line(frame.symbol.file().or(binary).unwrap_or_default())
                .replace('(', "\\x28"),
        });
        let caller = self.distinct.get(&new).cloned().unwrap_or(new);
        self.distinct.insert(caller.clone());
        self.callers.insert(address, caller.clone());
        caller
    }

    fn callee(&mut self, frame: Frame<'_>) -> Option<Rc<Caller>> {
        let address = std::ptr::from_ref(frame.symbol);
        if let Some(known) = self.callees.get(&address) {
            return known.clone();
        }
        let callee = frame.site.called_function().and_then(|entry| {
            let function = entry.frames().last()?;
            (authorship::is_users(function) && !is_framework(function))
                .then(|| self.caller(function))
        });
        self.callees.insert(address, callee.clone());
        callee
    }
}

/// Leaves out `start_thread` and `clone`. They appear only when a stack has no frame of the user's,
/// and their names differ between versions of glibc.
fn own_positions(stack: &Stack, frames: &[(Frame<'_>, bool)]) -> impl Iterator<Item = usize> {
    let thread = OnceCell::new();
    let starts_thread = move |frame: Frame<'_>| {
        let thread = || thread.get_or_init(|| ThreadStart::of(stack));
        !authorship::is_users(frame) && glibc::owns(frame) && thread().name(frame.site).is_some()
    };
    let own = (0..frames.len())
        .filter(|&position| frames[position].1)
        .enumerate();
    own.filter(move |&(depth, position)| depth == 0 || !starts_thread(frames[position].0))
        .map(|(_, position)| position)
}

fn entry(stack: &Stack) -> String {
    let function = stack
        .frames()
        .next()
        .and_then(|frame| names::plain(frame.symbol));
    let library = authorship::library_called(stack).map(|name| format!(" in {name}"));
    single_line(&(function.unwrap_or_default().to_owned() + &library.unwrap_or_default()))
}

/// The file's name, without libtool's prefix and Cargo's hash, which a rebuild may change.
fn program_name(executable: &str) -> &str {
    let name = executable.rsplit('/').next().unwrap_or_default();
    let name = name.strip_suffix(" (deleted)").unwrap_or(name);
    let name = name.strip_prefix("lt-").unwrap_or(name);
    let is_hash = |text: &str| text.len() == 16 && text.bytes().all(|it| it.is_ascii_hexdigit());
    // The same tests run under many versions.
    if name
        .strip_prefix("python")
        .is_some_and(|it| it.bytes().all(|it| b".0123456789".contains(&it)))
    {
        return "python";
    }
    name.rsplit_once('-')
        .filter(|(_, end)| is_hash(end))
        .map_or(name, |(stem, _)| stem)
}

#[cfg(test)]
mod tests {
    use super::program_name;

    #[test]
    fn a_program_keeps_its_name_through_a_rebuild() {
        assert_eq!(program_name("/b/.libs/lt-check-2"), "check-2");
        assert_eq!(program_name("/t/deps/parser-0123456789abcdef"), "parser");
        assert_eq!(program_name("/usr/bin/python3.11"), "python");
    }
}
