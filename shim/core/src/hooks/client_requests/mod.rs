//! Answers Valgrind's client requests. A program may make one anywhere, a signal handler included.

pub(super) mod modules;

use crate::events::watchers::{Call, Space};
use crate::lifecycle::requests;
use crate::runtimes::pools::{self, PoolId, Request, annotated};
use crate::sys::arch::{Caller, ClientRequest, LEAST_PAGE, scrub_dead_stack};
use crate::sys::request_codes::*;
use crate::sys::{kernel, lock, pages};
use crate::threads::thread;
use crate::unwind::EntryPoint;
use leakshim_schema::requests::Selection;
use std::ffi::{c_char, c_int};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

/// The flag of `VALGRIND_CREATE_MEMPOOL_EXT` by which a block's end is that of the blocks in it. The
/// other flag allows such blocks, which the pools always do.
const AUTO_FREE: usize = 1;
/// The answers to a request for the bits that say whether memory is initialised.
const VBITS_COPIED: usize = 1;
const VBITS_UNADDRESSABLE: usize = 3;
/// The longest text of one `VALGRIND_PRINTF`.
const MAX_TEXT: usize = 64 << 10;

extern "C" fn answer(request: &mut ClientRequest) {
    let answer = match request.words() {
        [FIRST_CALL..=LAST_CALL, function, first, second, third, _] => {
            type Function = extern "C" fn(usize, usize, usize, usize) -> usize;
            // SAFETY: the request promises a function of a thread's number and up to three words.
            let function = unsafe { std::mem::transmute::<usize, Function>(function) };
            Some(function(kernel::tid() as usize, first, second, third))
        }
        _ => serve(request),
    };
    if let Some(answer) = answer {
        request.answer(answer);
    }
    scrub_dead_stack();
}

/// `None` leaves the request's default answer.
#[inline(never)]
fn serve(request: &ClientRequest) -> Option<usize> {
    static STACKS: AtomicUsize = AtomicUsize::new(0);
    let [code, arguments @ ..] = request.words();
    let [first, second, third, fourth, _] = arguments;
    kernel::keeping_errno(|| {
        match code {
            MALLOCLIKE_BLOCK..=RESIZEINPLACE_BLOCK if code != MEMPOOL_EXISTS => {
                // Memcheck calls an unknown block an error. Here it may be no more than a race
                // between two threads, which Valgrind would have run in turn.
                let _ = change_pool(code, arguments, request.caller());
            }
            MEMPOOL_EXISTS => return Some(pools::space_of(first).is_some().into()),
            DO_LEAK_CHECK => requests::check_leaks((first == 0).then_some(match second {
                1 => Selection::Increased,
                2 => Selection::Changed,
                3 => Selection::New,
                _ => Selection::All,
            })),
            COUNT_LEAKS | COUNT_LEAK_BLOCKS => {
                let places = [first, second, third, fourth];
                for (place, it) in places.into_iter().zip(requests::leak_counts()) {
                    let count = if code == COUNT_LEAKS {
                        it.bytes
                    } else {
                        it.blocks
                    };
                    // SAFETY: the request gives the addresses of four words.
                    unsafe { (place as *mut u64).write(count) };
                }
            }
            GET_VBITS => return Some(call_defined(first, second, third)),
            SET_VBITS => return Some(VBITS_COPIED),
            COUNT_ERRORS => return Some(requests::error_count() as usize),
            PRINTF | PRINTF_BACKTRACE => return print(first, second),
            REPLACES_MALLOC => return Some(1),
            GET_TOOLNAME => return Some(name_tool(first as *mut u8, second)),
            STACK_REGISTER => return Some(STACKS.fetch_add(1, Relaxed) + 1),
            // SAFETY: the request gives a buffer. An empty text says that the place is not known.
            MAP_IP_TO_SRCLOC => unsafe { (second as *mut u8).write(0) },
            _ => {}
        }
        None
    })
}

fn change_pool(code: usize, arguments: [usize; 5], caller: Caller) -> Result<(), pools::Refusal> {
    static MALLOCLIKE: EntryPoint = EntryPoint(c"VALGRIND_MALLOCLIKE_BLOCK");
    static FREELIKE: EntryPoint = EntryPoint(c"VALGRIND_FREELIKE_BLOCK");
    static ALLOC: EntryPoint = EntryPoint(c"VALGRIND_MEMPOOL_ALLOC");
    static FREE: EntryPoint = EntryPoint(c"VALGRIND_MEMPOOL_FREE");
    let add = |pool: PoolId, address, size, function| {
        let request = Request {
            address,
            size,
            is_annotated: true,
            ..Request::default()
        };
        pools::add(pool, request, thread::capture(function, caller))
    };
    let ([first, second, third, fourth, _], loose) = (arguments, annotated::loose_blocks());
    match code {
        MALLOCLIKE_BLOCK => {
            annotated::create_loose_blocks()?;
            add(loose, first, second, &MALLOCLIKE)
        }
        RESIZEINPLACE_BLOCK => annotated::move_block(loose, first, first, third),
        FREELIKE_BLOCK => annotated::remove(loose, first, Call::new(&FREELIKE, caller)),
        CREATE_MEMPOOL if fourth & AUTO_FREE != 0 => annotated::create_auto_freeing(first),
        CREATE_MEMPOOL => pools::create(first, Space::Host),
        DESTROY_MEMPOOL => annotated::destroy(first),
        MEMPOOL_ALLOC => add(first, second, third, &ALLOC),
        MEMPOOL_FREE => annotated::remove(first, second, Call::new(&FREE, caller)),
        MEMPOOL_TRIM => annotated::trim(first, second..second.saturating_add(third)),
        MOVE_MEMPOOL => annotated::rename(first, second),
        MEMPOOL_CHANGE => annotated::move_block(first, second, third, fourth),
        _ => Ok(()),
    }
}

/// Says that every bit is initialised. PMDK and others tell Memcheck from Valgrind's other tools by
/// this request's success, and announce their pools only then.
fn call_defined(memory: usize, bits: usize, length: usize) -> usize {
    let is_mapped = |start: usize| {
        let end = start.checked_add(length);
        end.is_some_and(|end| {
            let mut pages = pages::around(start..end).step_by(LEAST_PAGE);
            length == 0 || pages.all(kernel::is_readable)
        })
    };
    if !is_mapped(memory) || !is_mapped(bits) {
        return VBITS_UNADDRESSABLE;
    }
    if length > 0 {
        // SAFETY: the request gives a buffer of that length.
        unsafe { (bits as *mut u8).write_bytes(0, length) };
    }
    VBITS_COPIED
}

/// Returns the room that the whole name needs. Programs ask for it before they check for leaks.
fn name_tool(buffer: *mut u8, room: usize) -> usize {
    const NAME: &[u8] = b"memcheck";
    if !buffer.is_null() && room > 0 {
        let length = NAME.len().min(room - 1);
        // SAFETY: the request gives a buffer and its size.
        unsafe {
            buffer.copy_from(NAME.as_ptr(), length);
            buffer.add(length).write(0);
        }
    }
    NAME.len() + 1
}

/// Returns the length of the text.
fn print(format: usize, list: usize) -> Option<usize> {
    unsafe extern "C" {
        /// A `va_list` is passed by its address, which is what the request has.
        fn vsnprintf(text: *mut u8, room: usize, format: *const c_char, list: usize) -> c_int;
    }
    lock::may_record().then_some(())?;
    let mut text = Vec::with_capacity(MAX_TEXT);
    // SAFETY: the request promises a format and its arguments, and no more than the room is written.
    let length = unsafe {
        let length = vsnprintf(text.as_mut_ptr(), MAX_TEXT, format as _, list);
        let length = usize::try_from(length).ok()?;
        text.set_len(length.min(MAX_TEXT - 1));
        length
    };
    requests::print(&String::from_utf8_lossy(&text));
    Some(length)
}
