//! The ways of starting processes and programs, watched to leave marks for the gate and to stay
//! out of Valgrind. May run in a signal handler and in a `vfork` child.
//!
//! An exec that fails needs no mark of its own: the process goes on to leave a dump, to try
//! another exec, or, in a `vfork` child, to end.

use crate::glibc::next::Next;
use crate::lifecycle::marks::{self, Words};
use crate::lifecycle::{self, process, valgrind};
use crate::sys::arch::{Call, LEAST_PAGE, answer_call};
use crate::sys::{WORD, kernel};
use leakshim_schema::marks::{Event, VALGRIND_TOOL_ENDINGS};
use std::iter;

macro_rules! watched {
    ($($symbol:ident => $next:ident, $watch:expr $(, $adjust:ident)?;)*) => {
        $(static $next: Next = Next::named(concat!(stringify!($symbol), "\0"));)*
        pub(super) static NEXT: &[&Next] = &[$(&$next),*];
        $(pub extern "C" fn $symbol(call: &mut Call) -> usize {
            let watch: fn(&Call) -> Option<usize> = $watch;
            lifecycle::start();
            let wrapper = if marks::are_on() { watch(call) } else { None };
            $($adjust(call);)?
            wrapper.unwrap_or_else(|| $next.address())
        })*
    };
}

// A watcher may answer with a function to jump to in place of libc's.
watched! {
    execv => EXECV, |call| exec_array(Lookup::Path, &call.arguments);
    execve => EXECVE, |call| exec_array(Lookup::Path, &call.arguments), stay_out_of_valgrind;
    execvp => EXECVP, |call| exec_array(Lookup::Search, &call.arguments);
    execvpe => EXECVPE, |call| exec_array(Lookup::Search, &call.arguments);
    execveat => EXECVEAT, |call| exec_array(Lookup::Search, &call.arguments[1..]);
    fexecve => FEXECVE, |call| exec_array(Lookup::Search, &[0, call.arguments[1]]);
    execl => EXECL, |call| exec_list(Lookup::Path, call);
    execle => EXECLE, |call| exec_list(Lookup::Path, call);
    execlp => EXECLP, |call| exec_list(Lookup::Search, call);
    system => SYSTEM, shell;
    fork => FORK, |_| Some(around_fork as *const () as usize);
    posix_spawn => SPAWN, |_| Some(spawn as *const () as usize);
    posix_spawnp => SPAWNP, |_| Some(spawnp as *const () as usize);
}

/// What a program's name without a slash stands for.
#[derive(Clone, Copy, PartialEq)]
enum Lookup {
    Path,
    Search,
}

/// The items from `start` up to the first zero. The kernel answers a bad pointer with `EFAULT`,
/// so we must not crash on one.
fn until_zero<T: Copy + Default + PartialEq>(start: usize) -> impl Iterator<Item = T> + Clone {
    let mut readable_page = None;
    let items = (start..usize::MAX).step_by(size_of::<T>());
    items.map_while(move |address| {
        for byte in [address, address.checked_add(size_of::<T>() - 1)?] {
            let page = byte & !(LEAST_PAGE - 1);
            if readable_page != Some(page) {
                readable_page = Some(kernel::is_readable(page).then_some(page)?);
            }
        }
        // SAFETY: both ends of the item lie in readable pages.
        let item = unsafe { (address as *const T).read_unaligned() };
        (item != T::default()).then_some(item)
    })
}

fn program(lookup: Lookup, path: usize, arguments: impl Iterator<Item = usize>) -> Option<Words> {
    let mut words = Words::begin()?;
    let is_relative = match until_zero::<u8>(path).position(|byte| byte == b'/') {
        Some(slash) => slash > 0,
        None => lookup == Lookup::Path,
    };
    if is_relative {
        words.add_directory();
    }
    for string in iter::once(path).chain(arguments) {
        words.add(until_zero(string));
        if words.is_full() {
            break;
        }
    }
    Some(words)
}

fn exec(lookup: Lookup, path: usize, arguments: impl Iterator<Item = usize>) -> Option<usize> {
    let event = match process::owns_its_memory() {
        true => Event::Exec,
        false => Event::VforkExec,
    };
    marks::note_program(event, &program(lookup, path, arguments)?);
    None
}

fn exec_array(lookup: Lookup, arguments: &[usize]) -> Option<usize> {
    exec(lookup, arguments[0], until_zero(arguments[1]))
}

fn exec_list(lookup: Lookup, call: &Call) -> Option<usize> {
    let on_stack = call.caller().base() + crate::sys::arch::Caller::SP_SLOT * WORD;
    let list = call.in_registers().skip(1).chain(until_zero(on_stack));
    exec(lookup, call.arguments[0], list.take_while(|&at| at != 0))
}

/// Only Valgrind's launcher gets as far as allocating here, and it calls exec from `main`.
fn stay_out_of_valgrind(call: &mut Call) {
    let [path, _, environment, ..] = call.arguments;
    let length = until_zero::<u8>(path).count();
    let ends_with = |ending: &&str| {
        let start = length.checked_sub(ending.len());
        start.is_some_and(|start| until_zero::<u8>(path + start).eq(ending.bytes()))
    };
    let is_tool = VALGRIND_TOOL_ENDINGS.iter().any(ends_with);
    let may_stay = !marks::are_on() && valgrind::PROFILERS.iter().any(ends_with);
    if !is_tool || may_stay || !process::owns_its_memory() {
        return;
    }
    let variables = until_zero(environment).map(until_zero::<u8>);
    if let Some(changed) = valgrind::environment_for_tool(variables) {
        call.arguments[2] = changed as usize;
    }
}

pub(super) fn before_popen(call: &Call) {
    lifecycle::start();
    if marks::are_on() {
        shell(call);
    }
}

fn shell(call: &Call) -> Option<usize> {
    // `system(NULL)` only asks whether there is a shell.
    let script = Some(call.arguments[0]).filter(|&script| script != 0)?;
    let [path, name, option] = [c"/bin/sh", c"sh", c"-c"].map(|word| word.as_ptr() as usize);
    let words = program(Lookup::Path, path, [name, option, script].into_iter())?;
    marks::note_program(Event::Shell, &words);
    None
}

#[unsafe(naked)]
extern "C" fn around_fork() {
    extern "C" fn body(_: &Call) -> usize {
        let before = marks::now();
        // SAFETY: the program's own call.
        let child = unsafe { FORK.call([]) };
        if child as i32 > 0 {
            marks::announce(Event::WillFork, before, child as i32, None);
        }
        child
    }
    answer_call!(body)
}

#[unsafe(naked)]
extern "C" fn spawn() {
    extern "C" fn body(call: &Call) -> usize {
        spawn_and_mark(&SPAWN, Lookup::Path, call.arguments)
    }
    answer_call!(body)
}

#[unsafe(naked)]
extern "C" fn spawnp() {
    extern "C" fn body(call: &Call) -> usize {
        spawn_and_mark(&SPAWNP, Lookup::Search, call.arguments)
    }
    answer_call!(body)
}

fn spawn_and_mark(next: &Next, lookup: Lookup, mut arguments: [usize; 6]) -> usize {
    let mut unwanted_pid: libc::pid_t = 0;
    if arguments[0] == 0 {
        arguments[0] = &raw mut unwanted_pid as usize;
    }
    let before = marks::now();
    // SAFETY: the program's own call, but for a place for the pid where it gave none.
    let status = unsafe { next.call(arguments) };
    if status as i32 == 0 {
        // SAFETY: libc has just written there.
        let child = unsafe { (arguments[0] as *const libc::pid_t).read_volatile() };
        let words = program(lookup, arguments[1], until_zero(arguments[4]));
        marks::announce(Event::WillSpawn, before, child, words.as_ref());
    }
    status
}
