//! What `--guard` and `--poison` change in the program's calls: larger allocations, and answers that
//! hide the difference. Runs in the driver hooks.

use super::action::Question;
use super::request::Request;
use crate::runtimes::cuda::block::{Block, key};
use crate::runtimes::cuda::driver::{self, Status};
use crate::runtimes::cuda::guards::unchecked::{SkipReason, leave_unchecked};
use crate::runtimes::cuda::guards::{self, Wait, quarantine};
use crate::runtimes::cuda::padding::{HEADER, Padding};
use crate::runtimes::cuda::records::LEDGER;
use crate::runtimes::cuda::{captures, graphs, queries};
use crate::sys::arch::{Call, answer_call};
use crate::sys::lock;
use crate::threads::thread;
use crate::unwind::{EntryPoint, SiteId};
use cudarc::driver::sys::CUpointer_attribute::*;
use cudarc::driver::sys::CUresult;
use leakshim_schema::Resource;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

/// An address of which the driver says what it would say of a freed buffer.
pub const NOWHERE: usize = 1;

/// Another process could import a buffer of such a pool, and would not find a header in time.
pub static HAS_SHAREABLE_POOL: AtomicBool = AtomicBool::new(false);

/// `describe` gives the block as the program asked for it. `stream` is not known to be capturing.
pub fn allocate(
    request: &Request<'_>,
    resource: Resource,
    stream: Option<usize>,
    describe: impl Fn(usize, SiteId) -> Block,
) -> Status {
    let unguarded = |reason| {
        request.acquire(|value, site| {
            let block = describe(value, site);
            leave_unchecked(&block, reason);
            LEDGER.add(block);
        })
    };
    if stream.map_or_else(captures::any_capture, graphs::may_be_capturing) {
        return unguarded(SkipReason::Capture);
    }
    let mut padding = Padding::wanted(stream.is_none() || !HAS_SHAREABLE_POOL.load(Relaxed));
    // Pitched memory can only be given more rows.
    let (index, unit) = match resource {
        Resource::Pitched => (3, request.argument(2)),
        _ => (1, 1),
    };
    let mut arguments = request.call.arguments;
    let asked = Some(arguments[index]).filter(|&count| count != 0 && unit != 0);
    let Some(count) = asked.and_then(|count| count.checked_add(padding.bytes().div_ceil(unit)))
    else {
        return unguarded(SkipReason::NoRoom);
    };
    arguments[index] = count;
    let (site, status) = (request.site(), request.obtain(&arguments));
    let Some(base) = request.result(0, status) else {
        let is_too_large = status.is(CUresult::CUDA_ERROR_OUT_OF_MEMORY) && padding.bytes() != 0;
        return if is_too_large {
            unguarded(SkipReason::NoRoom)
        } else {
            status
        };
    };
    let mut block = describe(base, site);
    padding.allocated = block.size / request.argument(index) * count;
    guards::place(&mut block, padding, stream);
    request.answer(0, block.value);
    check_at_exit();
    LEDGER.add(block);
    status
}

/// The driver has shut down by the time of the dump. A handler that is registered now runs before
/// those of the driver and the runtime.
fn check_at_exit() {
    static IS_REGISTERED: AtomicBool = AtomicBool::new(false);
    #[unsafe(naked)]
    extern "C" fn handler() {
        answer_call!(check)
    }
    extern "C" fn check(call: &Call) -> usize {
        static ENTRY_POINT: EntryPoint = EntryPoint(c"guard check at exit");
        if LEDGER.is_in_use() && lock::may_record() {
            quarantine::close();
            guards::settle(
                |_| true,
                Wait::Briefly,
                thread::capture(&ENTRY_POINT, call.caller()),
            );
        }
        0
    }
    if !IS_REGISTERED.swap(true, Relaxed) {
        driver::keep_loaded();
        // SAFETY: the handler lasts as long as the process.
        unsafe { libc::atexit(handler) };
    }
}

/// Moves an IPC mapping past the exporter's header, and leaves its footer out.
pub fn adjust_import(request: &Request<'_>, block: &mut Block) {
    if let Some(padding) = guards::exporters_padding(block) {
        block.value += usize::from(padding.header);
        block.size -= padding.bytes();
        block.padding = padding;
        request.answer(0, block.value);
    }
}

/// What the driver's allocation around an address is to the program.
enum View {
    Same,
    /// A guard, or a buffer that has been freed.
    Nothing,
    Padded(Block),
}

fn view(address: usize) -> View {
    if !guards::is_on() {
        return View::Same;
    }
    let find = |value| LEDGER.find(key(Resource::Plain, value));
    let around = || {
        let base = queries::allocation_start(address)?;
        let mut blocks = [base, base + HEADER].into_iter().filter_map(find);
        blocks.find(|block| block.base() == base)
    };
    match find(address).or_else(around) {
        Some(block) if block.padding.allocated <= block.size => View::Same,
        Some(block) if block.span().contains(&address) => View::Padded(block),
        Some(_) => View::Nothing,
        None if quarantine::has(address) => View::Nothing,
        None => View::Same,
    }
}

pub fn ask(request: &Request<'_>, question: Question) -> Status {
    let index = match question {
        Question::Export | Question::Attach => 1,
        Question::Range | Question::Attribute => 2,
        Question::Attributes => 3,
    };
    let mut arguments = request.call.arguments;
    let block = match view(arguments[index]) {
        View::Same => return request.forward(),
        View::Nothing => {
            arguments[index] = NOWHERE;
            return request.forward_with(&arguments);
        }
        View::Padded(block) => block,
    };
    if arguments[index] == block.value && matches!(question, Question::Export | Question::Attach) {
        arguments[index] = block.base();
        if matches!(question, Question::Attach) && arguments[2] == block.size {
            arguments[2] = block.padding.allocated;
        }
    }
    let status = request.forward_with(&arguments);
    if status == Status::SUCCESS {
        // SAFETY: the driver has just used the same places and lists.
        unsafe { correct_answers(question, arguments, &block) };
    }
    status
}

/// # Safety
/// The arguments must be those of a call that has succeeded.
unsafe fn correct_answers(question: Question, [a, b, c, ..]: [usize; 6], block: &Block) {
    const START: u32 = CU_POINTER_ATTRIBUTE_RANGE_START_ADDR as u32;
    const SIZE: u32 = CU_POINTER_ATTRIBUTE_RANGE_SIZE as u32;
    // SAFETY: the caller's promise; the answers for both attributes are words.
    unsafe {
        let correct = |attribute: u32, place: usize| match attribute {
            START if place != 0 => (place as *mut usize).write_unaligned(block.value),
            SIZE if place != 0 => (place as *mut usize).write_unaligned(block.size),
            _ => {}
        };
        match question {
            Question::Range => [(START, a), (SIZE, b)]
                .into_iter()
                .for_each(|(what, place)| correct(what, place)),
            Question::Attribute => correct(b as u32, a),
            Question::Attributes => (0..a as u32 as usize).for_each(|index| {
                correct(
                    *(b as *const u32).add(index),
                    *(c as *const usize).add(index),
                );
            }),
            Question::Export | Question::Attach => {}
        }
    }
}
