//! The functions behind `leakshim_pool_*`. A visitor may call them, so they may run inside malloc.
//!
//! They are a promise, as those of [`api`](super::api) are.

use super::api::{Status, space_numbered};
use crate::diagnostics::growth::pressure;
use crate::events::watchers::{self, Space};
use crate::lifecycle;
use crate::runtimes::pools::{self, PoolId, Refusal, Request};
use crate::sys::arch::{Call, scrub_dead_stack};
use crate::sys::kernel;
use crate::threads::thread;
use crate::unwind::{EntryPoint, SiteId};

/// The stub and the scrub wipe their copies of the arguments, which would hold the block.
#[inline(always)]
fn serve(call: &Call, body: fn(&Call) -> Result<(), Refusal>) -> usize {
    #[inline(never)]
    fn run(call: &Call, body: fn(&Call) -> Result<(), Refusal>) -> Status {
        lifecycle::start();
        match kernel::keeping_errno(|| body(call)) {
            Ok(()) => Status::Ok,
            Err(Refusal::Unknown) => Status::Unknown,
            Err(Refusal::Unable) => Status::Unable,
        }
    }
    let status = run(call, body);
    scrub_dead_stack();
    status.into()
}

/// A site has blocks of one space only, and one line may serve pools of several.
fn site_of_block(pool: PoolId, call: &Call) -> SiteId {
    static ENTRY_POINTS: [EntryPoint; Space::IN_C_API.len()] =
        [const { EntryPoint(c"leakshim_v1_pool_alloc") }; _];
    let space = pools::space_of(pool).unwrap_or(Space::Host);
    thread::capture(&ENTRY_POINTS[space as usize], call.caller())
}

pub extern "C" fn leakshim_v1_pool_create(call: &mut Call) -> usize {
    serve(call, |call| {
        let [pool, space, ..] = call.arguments;
        pools::create(pool, space_numbered(space).ok_or(Refusal::Unknown)?)
    })
}

pub extern "C" fn leakshim_v1_pool_records(call: &mut Call) -> usize {
    serve(call, |call| {
        let [pool, start, size, ..] = call.arguments;
        pools::set_records(pool, start, size)
    })
}

/// Returns the block, as an allocator does, so that `report-cli` can follow it to its owner.
pub extern "C" fn leakshim_v1_pool_alloc(call: &mut Call) -> usize {
    serve(call, |call| {
        let [pool, address, size, owner, ..] = call.arguments;
        let request = Request {
            address,
            size,
            owner: Some(owner).filter(|&owner| owner != 0),
            ..Request::default()
        };
        pools::add(pool, request, site_of_block(pool, call))
    });
    call.arguments[1]
}

pub extern "C" fn leakshim_v1_pool_free(call: &mut Call) -> usize {
    static ENTRY_POINT: EntryPoint = EntryPoint(c"leakshim_v1_pool_free");
    serve(call, |call| {
        let [pool, address, ..] = call.arguments;
        let call = watchers::Call::new(&ENTRY_POINT, call.caller());
        pools::remove(pool, address, call)
    })
}

pub extern "C" fn leakshim_v1_pool_refused(call: &mut Call) -> usize {
    static ENTRY_POINT: EntryPoint = EntryPoint(c"leakshim_v1_pool_refused");
    serve(call, |call| {
        let [pool, size, ..] = call.arguments;
        let space = pools::space_of(pool).ok_or(Refusal::Unknown)?;
        let site = thread::capture(&ENTRY_POINT, call.caller());
        pressure::note_pool_failure(space, size, site);
        Ok(())
    })
}

pub extern "C" fn leakshim_v1_pool_reset(call: &mut Call) -> usize {
    serve(call, |call| pools::reset(call.arguments[0]))
}

pub extern "C" fn leakshim_v1_pool_destroy(call: &mut Call) -> usize {
    serve(call, |call| pools::destroy(call.arguments[0]))
}
