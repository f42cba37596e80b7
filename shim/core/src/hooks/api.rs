//! The functions behind `leakshim.h`. A visitor may call them, so they may run inside malloc.
//!
//! They are a promise. A function is never changed, only added, and a structure only grows at its
//! end: a caller says how much room it has for one.

use crate::diagnostics::{collector, growth};
use crate::events::callbacks::{Callback, CallbackFn};
use crate::events::{error_handler, usage, visitors, watchers};
use crate::gaps::Gap;
use crate::glibc::loader;
use crate::glibc::next::Next;
use crate::heap::{host_usage, ignored, records, scoped};
use crate::lifecycle;
use crate::lifecycle::totals::{self, Outcome};
use crate::lifecycle::usage::follow_host;
use crate::runtimes;
use crate::runtimes::cuda::block::{Block, key};
use crate::runtimes::cuda::guards::{self, Condition};
use crate::runtimes::cuda::records::LEDGER;
use crate::runtimes::system::mappings;
use crate::sys::arch::{Call, scrub_dead_stack};
use crate::sys::{kernel, lock, tls};
use crate::unwind::{self, scopes};
use leakshim_schema::{Resource, Space};
use std::ffi::CStr;

#[derive(Clone, Copy)]
pub(super) enum Status {
    Ok = 0,
    Found = 1,
    Unable = -2,
    Unknown = -3,
}

impl From<Status> for usize {
    fn from(status: Status) -> Self {
        status as isize as usize
    }
}

impl Status {
    fn ok_or(self, is_done: bool) -> Self {
        if is_done { Self::Ok } else { self }
    }
}

/// Defines each `$symbol`, whose `$body` gets the first three arguments and the call. The stub and
/// the scrub wipe their copies, so that asking about a block does not make it reachable.
macro_rules! functions {
    ($($symbol:ident => $body:expr;)*) => {$(
        pub extern "C" fn $symbol(call: &mut Call) -> usize {
            static NAME: Next = Next::named(concat!(stringify!($symbol), "\0"));
            static ENTRY_POINT: unwind::EntryPoint = unwind::EntryPoint(NAME.name);
            let result = serve(call, &ENTRY_POINT, $body).into();
            scrub_dead_stack();
            result
        }
    )*};
}

#[inline(never)]
fn serve<T>(
    call: &Call,
    function: &'static unwind::EntryPoint,
    body: fn([usize; 3], watchers::Call) -> T,
) -> T {
    lifecycle::start();
    let [first, second, third, ..] = call.arguments;
    let caller = call.caller();
    kernel::keeping_errno(|| body([first, second, third], watchers::Call { function, caller }))
}

functions! {
    leakshim_v1_find => |[name, ..], _| find(name);
    leakshim_v1_is_present => |_, _| true;
    leakshim_v1_check => |[totals, room, _], _| conclude(totals::count(), totals, room);
    leakshim_v1_snapshot => |given, _| snapshot(given);
    leakshim_v1_ignore => |[block, ..], _| ignore(block);
    leakshim_v1_ignore_begin => |_, _| { ignored::begin_scope(); Status::Ok };
    leakshim_v1_ignore_end => |_, _| { ignored::end_scope(); Status::Ok };
    leakshim_v1_scope_begin => |[name, ..], _| begin_scope(name);
    leakshim_v1_scope_end => |_, _| end_scope();
    leakshim_v1_warm_up_done => |_, _| { growth::watcher::end_warm_up(true); Status::Ok };
    leakshim_v1_get_usage => |given, _| get_usage(given);
    leakshim_v1_reset_peak => |[space, ..], _| reset_peak(space);
    leakshim_v1_requested_size => |[block, ..], _| requested_size(block).unwrap_or(0);
    leakshim_v1_allocated_size => |[block, ..], _| allocated_size(block).unwrap_or(0);
    leakshim_v1_check_header => |[block, ..], call| check_guard(block, 0, call);
    leakshim_v1_check_footer => |[block, ..], call| check_guard(block, 1, call);
    leakshim_v1_check_all_guards => |_, call| check_all_guards(call);
    leakshim_v1_add_visitor => |given, _| add_visitor(given);
    leakshim_v1_remove_visitor => |given, _| remove_visitor(given);
    leakshim_v1_set_error_handler => |given, _| set_handler(error_handler::set, given);
    leakshim_v1_set_gc_handler => |given, _| set_gc_handler(given);
    leakshim_v1_set_soft_max => |[space, bytes, _], _| set_soft_max(space, bytes);
    leakshim_v1_poll => |_, _| collector::poll(0);
    leakshim_v1_before_resize => |[block, size, _], _| before_resize(block, size);
    leakshim_v1_refused => |[size, attempt, _], _| refused(size, attempt as i32);
}

fn text<'a>(address: usize) -> &'a CStr {
    if address == 0 {
        return c"";
    }
    // SAFETY: the header promises a terminated string, which outlives the call.
    unsafe { CStr::from_ptr(address as _) }
}

/// Fills the caller's structure, which may be of an older or a newer release, or null.
fn give<T: Copy>(value: T, place: usize, room: usize) {
    if place != 0 {
        let (place, known) = (place as *mut u8, room.min(size_of::<T>()));
        // SAFETY: the caller has said how much room there is.
        unsafe {
            place.copy_from((&raw const value).cast(), known);
            place.add(known).write_bytes(0, room - known);
        }
    }
}

fn find(name: usize) -> usize {
    loader::shim()
        .find(text(name))
        .map_or(0, |export| export.address())
}

fn conclude(outcome: Option<Outcome>, place: usize, room: usize) -> Status {
    give(
        outcome.map(|found| found.totals).unwrap_or_default(),
        place,
        room,
    );
    match outcome.filter(|found| found.is_complete) {
        None => Status::Unable,
        Some(found)
            if Space::IN_C_API
                .into_iter()
                .any(|space| found.has_lost(space)) =>
        {
            Status::Found
        }
        Some(_) => Status::Ok,
    }
}

fn snapshot([name, place, room]: [usize; 3]) -> Status {
    let outcome = lock::may_record().then(|| totals::snapshot(text(name).to_bytes()));
    conclude(outcome.flatten(), place, room)
}

/// A handle is often the address of one of the driver's own heap blocks, so that side comes first.
fn ignore(block: usize) -> Status {
    Status::Unknown
        .ok_or(runtimes::ignore(block) || ignored::add_host(block) || mappings::excuse(block))
}

fn begin_scope(name: usize) -> Status {
    scoped::watch();
    Status::Unable.ok_or(scopes::begin(text(name).to_bytes()))
}

fn end_scope() -> Status {
    scopes::end().map_or(Status::Unable, |was_open| Status::Unknown.ok_or(was_open))
}

/// An `int` leaves the upper half of its register undefined.
pub(super) fn space_numbered(argument: usize) -> Option<Space> {
    Space::IN_C_API.get(argument as u32 as usize).copied()
}

/// The space, once its figures can be trusted.
fn counted(argument: usize) -> Result<Space, Status> {
    match space_numbered(argument) {
        None => Err(Status::Unknown),
        Some(space) if !space.has_bytes() => Err(Status::Unknown),
        Some(Space::Host) if Gap::HiddenAllocator.is_open() || !follow_host() => {
            Err(Status::Unable)
        }
        Some(space) => Ok(space),
    }
}

fn get_usage([space, place, room]: [usize; 3]) -> Status {
    let space = counted(space);
    let figures = space.map(|space| {
        let usage = usage::of(space);
        [usage.live(), usage.peak(), collector::soft_max(space)]
    });
    give(figures.unwrap_or_default(), place, room);
    space.err().unwrap_or(Status::Ok)
}

fn reset_peak(space: usize) -> Status {
    let outcome = counted(space).map(|space| usage::of(space).reset_peak());
    outcome.err().unwrap_or(Status::Ok)
}

/// The driver's block at `address`, unless that is a host block which the program has registered.
/// The driver's own may be host blocks underneath.
fn drivers_block(address: usize) -> Option<Block> {
    let is_known = lock::may_record() && LEDGER.is_in_use();
    let block = is_known.then(|| LEDGER.find(key(Resource::Plain, address)))??;
    (block.resource != Resource::Registered || records::find(address).is_none()).then_some(block)
}

fn requested_size(address: usize) -> Option<usize> {
    let of_driver = drivers_block(address).map(|block| block.size);
    of_driver.or_else(|| Some(records::find(address)?.size))
}

fn allocated_size(address: usize) -> Option<usize> {
    if let Some(block) = drivers_block(address) {
        return Some(block.size.max(block.padding.allocated));
    }
    let block = records::find(address)?;
    // SAFETY: the block has a record, so it is live.
    Some(unsafe { records::allocated_size(&block) })
}

/// A visitor may be inside the driver's own call to malloc, and the error handler inside a check
/// of the same guard.
fn may_check_guards() -> bool {
    guards::is_on()
        && lock::may_record()
        && tls::IN_DRIVER.get() == 0
        && !error_handler::is_running()
}

/// `side` is 0 for the header and 1 for the footer.
fn check_guard(address: usize, side: usize, call: watchers::Call) -> Status {
    if requested_size(address).is_none() {
        return Status::Unknown;
    }
    match may_check_guards().then(|| guards::check_one(address, call.site())[side]) {
        Some(Condition::Intact) => Status::Ok,
        Some(Condition::Damaged) => Status::Found,
        Some(Condition::Unchecked) | None => Status::Unable,
    }
}

fn check_all_guards(call: watchers::Call) -> Status {
    match may_check_guards().then(|| guards::check_all(call.site())) {
        Some((0, 0)) => Status::Ok,
        Some((1.., _)) => Status::Found,
        _ => Status::Unable,
    }
}

fn callback([function, data, _]: [usize; 3]) -> Option<Callback> {
    // SAFETY: the header promises null, or a function of this form.
    let function = unsafe { std::mem::transmute::<usize, Option<CallbackFn>>(function) }?;
    Some(Callback { function, data })
}

fn add_visitor(given: [usize; 3]) -> Status {
    callback(given).map_or(Status::Unknown, |visitor| {
        Status::Unable.ok_or(lock::may_record() && visitors::add(visitor))
    })
}

fn remove_visitor(given: [usize; 3]) -> Status {
    Status::Unknown.ok_or(callback(given).is_some_and(visitors::remove))
}

/// Removing one needs no memory, and so never fails.
fn set_handler(set: fn(Option<Callback>), given: [usize; 3]) -> Status {
    let handler = callback(given);
    let is_possible = handler.is_none() || lock::may_record();
    Status::Unable.ok_or(is_possible.then(|| set(handler)).is_some())
}

fn set_gc_handler(given: [usize; 3]) -> Status {
    if callback(given).is_some() {
        follow_host();
    }
    set_handler(collector::set, given)
}

fn set_soft_max(space: usize, bytes: usize) -> Status {
    let is_set = space_numbered(space).is_some_and(|space| collector::set_soft_max(space, bytes));
    Status::Unknown.ok_or(is_set)
}

fn before_resize(block: usize, size: usize) -> Status {
    if size as isize >= 0 {
        let old = records::find(block).map_or(0, |block| block.size);
        collector::poll(size.saturating_sub(old));
    }
    Status::Ok
}

/// `malloc` or `realloc` has refused the header's allocator. Returns whether to try again.
fn refused(size: usize, attempt: i32) -> bool {
    let retries = attempt == 1 && size as isize >= 0 && collector::after_refusal(Space::Host, size);
    if !retries {
        host_usage::forget_refusal();
        error_handler::report_refusal(size);
    }
    retries
}
