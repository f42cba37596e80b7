//! The functions that give out memory and plain handles, and take them back. Runs in the driver
//! hooks.

use super::action::Action;
use super::request::Request;
use super::{guarded, handles, sizes};
use crate::events::watchers;
use crate::runtimes::cuda::block::{Block, Place, is_index, key};
use crate::runtimes::cuda::contexts::current_place;
use crate::runtimes::cuda::driver::Status;
use crate::runtimes::cuda::guards::{self, quarantine};
use crate::runtimes::cuda::misuse::Release;
use crate::runtimes::cuda::records::{self, LEDGER};
use crate::runtimes::cuda::{captures, graphs, pools, queries, sparse_arrays};
use cudarc::driver::sys::{CUDA_EXTERNAL_MEMORY_BUFFER_DESC, CUmemAllocationProp, CUresult};
use leakshim_schema::{Resource, Space};

fn place_of_new(resource: Resource) -> Place {
    use Resource::*;
    match resource {
        Library | Graph | GreenContext | Pool | Physical | Multicast | Reservation => {
            Place::default()
        }
        _ => current_place(),
    }
}

pub fn create(request: &Request<'_>, resource: Resource) -> Status {
    request.acquire(|handle, site| {
        LEDGER.add(Block::new(
            resource,
            handle,
            0,
            site,
            place_of_new(resource),
        ));
    })
}

#[inline]
pub fn allocate(request: &Request<'_>, resource: Resource) -> Status {
    let describe = |value, site| {
        let argument = |index| request.argument(index);
        let mut place = place_of_new(resource);
        // SAFETY: the driver has accepted the structures.
        let size = unsafe {
            match resource {
                Resource::Pitched => request.result(1, Status::SUCCESS).unwrap_or(0) * argument(3),
                Resource::Physical => {
                    place = sizes::place_of_physical(argument(2));
                    argument(1)
                }
                _ => argument(1),
            }
        };
        Block::new(resource, value, size, site, place)
    };
    let status = match resource {
        Resource::Plain | Resource::Pitched | Resource::Managed if guards::is_on() => {
            guarded::allocate(request, resource, None, describe)
        }
        _ => request.acquire(|value, site| LEDGER.add(describe(value, site))),
    };
    announce_failure(request, resource, status)
}

#[inline]
pub fn announce_failure(request: &Request<'_>, resource: Resource, status: Status) -> Status {
    if status != Status::SUCCESS {
        let size = match resource {
            Resource::Pitched => request.argument(2).saturating_mul(request.argument(3)),
            Resource::Reservation => return status,
            _ => request.argument(1),
        };
        if status.is(CUresult::CUDA_ERROR_OUT_OF_MEMORY) || (size as isize) < 0 {
            watchers::failed(space_asked(request, resource), size, request.site());
        }
    }
    status
}

/// The section that the memory would be in, whether or not the driver has given it.
pub fn space_asked(request: &Request<'_>, resource: Resource) -> Space {
    let place = match request.entry.action {
        Action::AllocateInOrder { from_pool: true } => pools::place_of(request.argument(2)),
        Action::Allocate(Resource::Physical) => Some(request.argument(2))
            .filter(|&at| sizes::can_read::<CUmemAllocationProp>(at))
            // SAFETY: the structure is readable, and any value will do.
            .map(|at| unsafe { sizes::place_of_physical(at) }),
        _ => None,
    };
    place.unwrap_or_default().space(resource)
}

pub fn import(request: &Request<'_>, resource: Resource) -> Status {
    request.acquire(|address, site| {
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
        let mut block = Block::new(resource, address, size, site, current_place());
        if resource == Resource::Ipc && guards::is_on() {
            guarded::adjust_import(request, &mut block);
        }
        LEDGER.add(block);
    })
}

pub fn register(request: &Request<'_>) -> Status {
    let (site, status) = (request.site(), request.forward());
    if status == Status::SUCCESS {
        let (address, size) = (request.argument(0), request.argument(1));
        LEDGER.add(Block::new(
            Resource::Registered,
            address,
            size,
            site,
            current_place(),
        ));
    }
    status
}

/// `stream` is that of a stream-ordered free.
#[inline]
pub fn release(request: &Request<'_>, resource: Resource, stream: Option<usize>) -> Status {
    let (value, site) = (request.argument(0), request.site());
    if value == 0 {
        return request.forward();
    }
    match resource {
        Resource::Graph | Resource::GraphExec => graphs::forget(value),
        Resource::Stream if captures::any_capture() => _ = graphs::end_capture(value, None),
        _ => {}
    }
    let key = match is_index(resource) {
        true => handles::key_of_index(resource, value),
        false => key(resource, value),
    };
    let mut taken = LEDGER.take(key, site, Some(request.as_call()));
    let release = Release {
        resource,
        value,
        site,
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
        _ if is_proper && (status == Status::SUCCESS || status.is_final()) => {
            if matches!(resource, Resource::Array | Resource::MipmappedArray) {
                sparse_arrays::forget(value, site);
            }
        }
        Status::SUCCESS => release.question(block),
        _ => {
            LEDGER.put_back(taken);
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
            if block.padding.is_filled && !is_refused && guards::retire(block, stream, release.site)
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
    let (site, status) = (request.site(), request.forward());
    if status == Status::SUCCESS {
        let (address, size) = (request.argument(0), request.argument(1));
        records::map(Block {
            backing: request.argument(3),
            ..Block::new(Resource::Mapping, address, size, site, Place::default())
        });
    }
    status
}

pub fn unmap(request: &Request<'_>) -> Status {
    let (site, status) = (request.site(), request.forward());
    if status == Status::SUCCESS || status.is_final() {
        records::unmap(request.argument(0), request.argument(1), site);
    }
    status
}
