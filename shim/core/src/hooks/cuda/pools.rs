//! Memory pools, and the functions that allocate and free in stream order. Runs in the driver hooks.

use super::request::Request;
use super::sizes::{self, field};
use super::{guarded, memory};
use crate::runtimes::cuda::block::{Block, Residence};
use crate::runtimes::cuda::contexts::place_of_stream;
use crate::runtimes::cuda::driver::Status;
use crate::runtimes::cuda::graphs::{self, Step};
use crate::runtimes::cuda::records::LEDGER;
use crate::runtimes::cuda::{guards, pools, queries};
use cudarc::driver::sys::CUmemPoolProps;
use leakshim_schema::Resource;
use std::sync::atomic::Ordering::Relaxed;

pub fn create(request: &Request<'_>) -> Status {
    request.acquire(|handle, site| {
        let at = request.argument(1);
        // SAFETY: the driver has accepted the properties.
        let (place, handle_types) = unsafe {
            (
                sizes::place_of_pool(at),
                field!(at, CUmemPoolProps, handleTypes, u32),
            )
        };
        if handle_types != 0 {
            guarded::HAS_SHAREABLE_POOL.store(true, Relaxed);
        }
        LEDGER.add(Block::new(Resource::Pool, handle, 0, site, place));
    })
}

/// The program asks for the pool of a location and a type, and does not own the answer.
pub fn find(request: &Request<'_>) -> Status {
    let status = request.forward();
    if let Some(pool) = request.result(0, status) {
        // SAFETY: the driver has accepted the location.
        let place = unsafe { sizes::place_at(request.argument(1), request.argument(2) as u32) };
        pools::note_shown(pool, place);
    }
    status
}

pub fn allocate(request: &Request<'_>, from_pool: bool) -> Status {
    let stream = request.stream(if from_pool { 3 } else { 2 });
    let is_captured = graphs::is_capturing(stream);
    let pool = from_pool.then(|| pools::place_of(request.argument(2)).unwrap_or_default());
    let describe = |address, site| {
        let mut place = place_of_stream(stream);
        if let Some(pool) = pool {
            let may_ask = !is_captured && pool.residence == Residence::Device;
            let asked = || may_ask.then(|| queries::device_of_pointer(address))?;
            place.device = pool.device.or_else(asked).or(place.device);
            place.residence = pool.residence;
        }
        Block::new(Resource::Async, address, request.argument(1), site, place)
    };
    // No device can reach a host pool until the program lets it, so a fill could fault.
    let is_on_host = pool.is_some_and(|pool| pool.residence == Residence::Host);
    let status = if is_captured {
        request.acquire(|address, site| {
            let mut block = describe(address, site);
            block.resource = Resource::GraphMemory;
            graphs::capture(stream, Step::Allocate(block));
        })
    } else if guards::is_on() && !is_on_host {
        guarded::allocate(request, Resource::Async, Some(stream), describe)
    } else {
        request.acquire(|address, site| LEDGER.add(describe(address, site)))
    };
    memory::announce_failure(request, Resource::Async, status)
}

pub fn free(request: &Request<'_>) -> Status {
    let stream = request.stream(1);
    if !graphs::is_capturing(stream) {
        return memory::release(request, Resource::Plain, Some(stream));
    }
    let (site, status) = (request.site(), request.forward());
    if status == Status::SUCCESS {
        graphs::capture(stream, Step::Free(request.argument(0), site));
    }
    status
}
