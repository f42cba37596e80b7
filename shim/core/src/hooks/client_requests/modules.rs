//! Finds the client requests in each module, and makes them call the shim. May run inside malloc.
//!
//! A module is changed between its mapping and its constructors, when no thread can be in its code.

use crate::config;
use crate::gaps::Gap;
use crate::glibc::loader;
use crate::lifecycle;
use crate::sys::arch::{REQUEST_ALIGNMENT, REQUEST_CODE, set_request_handler};
use crate::sys::elf::{self, Object};
use crate::sys::{Span, kernel, patch, peek};
use crate::unwind::jit;
use crate::unwind::modules::Role;
use memchr::memmem::Finder;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicUsize};

const DT_INIT: usize = 12;
const DT_FINI: usize = 13;
/// How much code is searched at a time.
const CHUNK: usize = 64 << 10;

static IS_ON: AtomicBool = AtomicBool::new(false);
/// The number of the last object that is done.
static LAST_DONE: AtomicUsize = AtomicUsize::new(0);

/// For the shim's constructor.
pub fn start() {
    if config::get().answers_requests {
        set_request_handler(super::answer);
        IS_ON.store(lifecycle::is_in_charge(), Relaxed);
        follow_loader();
    }
}

/// Takes in the modules that are new.
#[inline]
pub fn follow_loader() {
    if IS_ON.load(Relaxed) {
        kernel::keeping_errno(redirect_new);
    }
}

#[cold]
fn redirect_new() {
    loader::refresh();
    let is_new = |object: &&Object| object.number > LAST_DONE.load(Acquire);
    for object in loader::objects().filter(is_new) {
        // An allocator would announce blocks that malloc has recorded, and the runtimes have none.
        let requests = (Role::of(object) == Role::Program).then(|| requests_of(object));
        let is_done = patch::exclusively(|patcher| {
            // Another thread may have come first, and the module may be running by now.
            if is_new(&object) {
                // SAFETY: each was just found, and the loader has yet to run the module.
                let redirect = |it: &Vec<_>| unsafe { patcher.redirect_requests(object, it) };
                if !requests.iter().flatten().all(redirect) {
                    Gap::CodeNotWritable.open();
                }
                LAST_DONE.store(object.number, Release);
            }
        });
        if is_done.is_none() {
            return Gap::RequestNotAnswered.open();
        }
    }
}

/// Their addresses, for each segment.
fn requests_of(object: &'static Object) -> Vec<Vec<usize>> {
    let is_code =
        |it: &&libc::Elf64_Phdr| it.p_type == libc::PT_LOAD && it.p_flags & libc::PF_X != 0;
    let segments = object.headers.iter().filter(is_code);
    let in_segment = |segment: Span| {
        // Some linkers put constants beside the code, and a compiler's may spell out a request.
        let tables = object.segment(libc::PT_GNU_EH_FRAME);
        let has_data = tables.is_some_and(|it| segment.contains(&it.start));
        let mut found = search(segment);
        found.retain(|&address| !has_data || is_in_function(object, address));
        found
    };
    segments
        .map(|it| in_segment(elf::segment(it, object.bias)))
        .collect()
}

fn is_in_function(object: &'static Object, address: usize) -> bool {
    let text = object.table(DT_INIT).zip(object.table(DT_FINI));
    text.is_some_and(|(start, end)| (start..end).contains(&address))
        || jit::fde_covering(address, Some(object)).is_some()
}

/// Reads copies, since another thread's `dlopen` may fail and unmap the code.
fn search(code: Span) -> Vec<usize> {
    let (finder, mut found) = (Finder::new(&REQUEST_CODE), Vec::new());
    let mut buffer = vec![0_u8; code.len().min(CHUNK + REQUEST_CODE.len() - 1)];
    for start in code.clone().step_by(CHUNK) {
        let length = buffer.len().min(code.end - start);
        if peek::copy(start, &mut buffer[..length]).is_some() {
            found.extend(finder.find_iter(&buffer[..length]).map(|at| start + at));
        }
    }
    found.retain(|address| address.is_multiple_of(REQUEST_ALIGNMENT));
    found
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_request_is_found_once_wherever_it_meets_the_end_of_a_chunk() {
        let edge = CHUNK - REQUEST_CODE.len() - REQUEST_ALIGNMENT..=CHUNK + REQUEST_ALIGNMENT;
        for at in edge.step_by(REQUEST_ALIGNMENT) {
            let mut code = vec![0_u8; at + REQUEST_CODE.len()];
            code[at..].copy_from_slice(&REQUEST_CODE);
            let start = code.as_ptr().addr();
            assert_eq!(search(start..start + code.len()), [start + at]);
        }
    }
}
