//! The functions that give out memory and plain handles, and take them back. Runs in the driver
//! hooks.

use super::{Request, guarded, sizes};
use crate::track::device::block::{Block, Place, key, space_of};
use crate::track::device::contexts::{current_place, place_of_stream};
use crate::track::device::driver::Status;
use crate::track::device::graphs::{self, Step};
use crate::track::device::guards::{self, quarantine};
use crate::track::device::misuse::Release;
use crate::track::device::{ledger, queries};
use crate::track::watch;
use cudarc::driver::sys::{
    CUDA_EXTERNAL_MEMORY_BUFFER_DESC, CUmemAllocationProp, CUmemPoolProps, CUresult,
};
use leakshim_schema::Resource;
use std::mem::offset_of;
use std::sync::atomic::Ordering::Relaxed;

fn on_device(device: Option<u16>) -> Place {
    Place { context: 0, device }
}

fn place_of_new(resource: Resource) -> Place {
    use Resource::*;
    match resource {
        Library | Graph | GreenContext | Pool | Physical | Reservation => Place::default(),
        _ => current_place(),
    }
}

pub fn create(request: &Request<'_>, resource: Resource) -> Status {
    request.acquire(|handle, stack| {
        ledger::add(Block::new(
            resource,
            handle,
            0,
            stack,
            place_of_new(resource),
        ));
    })
}

#[inline]
pub fn allocate(request: &Request<'_>, resource: Resource) -> Status {
    let describe = |value, stack| {
        let argument = |index| request.argument(index);
        let mut place = place_of_new(resource);
        // SAFETY: the driver has accepted the structures.
        let size = unsafe {
            match resource {
                Resource::Pitched => request.result(1, Status::SUCCESS).unwrap_or(0) * argument(3),
                Resource::MipmappedArray => sizes::array_3d(argument(1), argument(2) as u32),
                Resource::Physical => {
                    place.device =
                        sizes::device_at(argument(2) + offset_of!(CUmemAllocationProp, location));
                    argument(1)
                }
                _ => argument(1),
            }
        };
        Block::new(resource, value, size, stack, place)
    };
    let status = match resource {
        Resource::Plain | Resource::Pitched | Resource::Managed if guards::is_on() => {
            guarded::allocate(request, resource, None, describe)
        }
        _ => request.acquire(|value, stack| ledger::add(describe(value, stack))),
    };
    announce_failure(request, resource, status)
}

#[inline]
fn announce_failure(request: &Request<'_>, resource: Resource, status: Status) -> Status {
    if status != Status::SUCCESS {
        let size = match resource {
            Resource::Pitched => request.argument(2).saturating_mul(request.argument(3)),
            Resource::MipmappedArray | Resource::Reservation => return status,
            _ => request.argument(1),
        };
        if status.is(CUresult::CUDA_ERROR_OUT_OF_MEMORY) || (size as isize) < 0 {
            watch::failed(space_of(resource), size, request.stack());
        }
    }
    status
}

pub fn create_array(request: &Request<'_>, dimensions: u8) -> Status {
    request.acquire(|handle, stack| {
        // SAFETY: the driver has accepted the descriptor.
        let size = unsafe {
            match dimensions {
                2 => sizes::array_2d(request.argument(1)),
                _ => sizes::array_3d(request.argument(1), 1),
            }
        };
        ledger::add(Block::new(
            Resource::Array,
            handle,
            size,
            stack,
            current_place(),
        ));
    })
}

pub fn create_pool(request: &Request<'_>) -> Status {
    request.acquire(|handle, stack| {
        let location = request.argument(1) + offset_of!(CUmemPoolProps, location);
        // SAFETY: the driver has accepted the properties.
        let place = on_device(unsafe { sizes::device_at(location) });
        // SAFETY: as above.
        if unsafe { sizes::field!(request.argument(1), CUmemPoolProps, handleTypes, u32) } != 0 {
            guarded::HAS_SHAREABLE_POOL.store(true, Relaxed);
        }
        ledger::add(Block::new(Resource::Pool, handle, 0, stack, place));
    })
}

pub fn import(request: &Request<'_>, resource: Resource) -> Status {
    request.acquire(|address, stack| {
        let size = if request.entry.name() == c"cuExternalMemoryGetMappedBuffer" {
            // SAFETY: the driver has accepted the descriptor.
            unsafe {
                sizes::field!(
                    request.argument(2),
                    CUDA_EXTERNAL_MEMORY_BUFFER_DESC,
                    size,
                    usize
                )
            }
        } else {
            queries::allocation_around(address).map_or(0, |span| span.len())
        };
        let mut block = Block::new(resource, address, size, stack, current_place());
        if resource == Resource::Ipc && guards::is_on() {
            guarded::adjust_import(request, &mut block);
        }
        ledger::add(block);
    })
}

pub fn register(request: &Request<'_>) -> Status {
    let (stack, status) = (request.stack(), request.forward());
    if status == Status::SUCCESS {
        let (address, size) = (request.argument(0), request.argument(1));
        ledger::add(Block::new(
            Resource::Registered,
            address,
            size,
            stack,
            current_place(),
        ));
    }
    status
}

pub fn allocate_in_order(request: &Request<'_>, from_pool: bool) -> Status {
    let stream = request.stream(if from_pool { 3 } else { 2 });
    let is_captured = graphs::is_capturing(stream);
    let describe = |address, stack| {
        let (size, place) = (request.argument(1), place_of_stream(stream));
        let mut block = Block::new(Resource::Async, address, size, stack, place);
        if from_pool {
            let pool = ledger::find(key(Resource::Pool, request.argument(2)));
            let asked = || (!is_captured).then(|| queries::device_of_pointer(address))?;
            block.place.device = pool
                .and_then(|pool| pool.place.device)
                .or_else(asked)
                .or(place.device);
        }
        block
    };
    let status = if is_captured {
        request.acquire(|address, stack| {
            let resource = Resource::GraphMemory;
            graphs::capture(
                stream,
                Step::Allocate(Block {
                    resource,
                    ..describe(address, stack)
                }),
            );
        })
    } else if guards::is_on() {
        guarded::allocate(request, Resource::Async, Some(stream), describe)
    } else {
        request.acquire(|address, stack| ledger::add(describe(address, stack)))
    };
    announce_failure(request, Resource::Async, status)
}

pub fn free_in_order(request: &Request<'_>) -> Status {
    let stream = request.stream(1);
    if !graphs::is_capturing(stream) {
        return release(request, Resource::Plain, Some(stream));
    }
    let (stack, status) = (request.stack(), request.forward());
    if status == Status::SUCCESS {
        graphs::capture(stream, Step::Free(request.argument(0), stack));
    }
    status
}

/// `stream` is that of a stream-ordered free.
#[inline]
pub fn release(request: &Request<'_>, resource: Resource, stream: Option<usize>) -> Status {
    let (value, stack) = (request.argument(0), request.stack());
    if value == 0 {
        return request.forward();
    }
    match resource {
        Resource::Graph | Resource::GraphExec => graphs::forget(value),
        Resource::Stream if graphs::any_capture() => _ = graphs::end_capture(value, None),
        _ => {}
    }
    let mut taken = ledger::take(key(resource, value), stack, Some(request.as_call()));
    let release = Release {
        resource,
        value,
        stack,
    };
    let status = match guards::is_on() {
        true => release_guarded(
            request,
            &release,
            taken.as_mut().map(|taken| &mut taken.block),
            stream,
        ),
        false => request.forward(),
    };
    let block = taken.as_ref().map(|taken| &taken.block);
    let is_proper = block.is_some_and(|block| release.suits(block));
    match status {
        // A program that tries to free a block has not leaked it, even if it is too late.
        _ if is_proper && (status == Status::SUCCESS || status.is_final()) => {}
        Status::SUCCESS => release.question(block),
        _ => {
            taken.into_iter().for_each(ledger::Taken::put_back);
            release.explain(status);
        }
    }
    status
}

fn release_guarded(
    request: &Request<'_>,
    release: &Release,
    block: Option<&mut Block>,
    stream: Option<usize>,
) -> Status {
    let mut arguments = request.call.arguments;
    match block.filter(|block| release.suits(block)) {
        Some(block) => {
            // The driver refuses to free managed memory in stream order, and it must stay intact.
            let is_refused = stream.is_some() && block.resource == Resource::Managed;
            if block.padding.is_filled
                && !is_refused
                && guards::retire(block, stream, release.stack)
            {
                return Status::SUCCESS;
            }
            arguments[0] = block.base();
        }
        None if release.resource == Resource::Plain && quarantine::has(release.value) => {
            arguments[0] = guarded::NOWHERE
        }
        None => {}
    }
    request.forward_with(&arguments)
}

pub fn map(request: &Request<'_>) -> Status {
    let (stack, status) = (request.stack(), request.forward());
    if status == Status::SUCCESS {
        let (address, size) = (request.argument(0), request.argument(1));
        ledger::map(Block {
            backing: request.argument(3),
            ..Block::new(Resource::Mapping, address, size, stack, Place::default())
        });
    }
    status
}

pub fn unmap(request: &Request<'_>) -> Status {
    let (stack, status) = (request.stack(), request.forward());
    if status == Status::SUCCESS || status.is_final() {
        ledger::unmap(request.argument(0), request.argument(1), stack);
    }
    status
}
