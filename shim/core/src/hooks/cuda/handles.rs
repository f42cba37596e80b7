//! The handles that are not simply created and destroyed. Runs in the driver hooks.

use super::request::Request;
use crate::ledger::{Counts, Tracked};
use crate::runtimes::cuda::block::{Block, Key, Place, index_key, key};
use crate::runtimes::cuda::contexts::current_place;
use crate::runtimes::cuda::driver::Status;
use crate::runtimes::cuda::records::LEDGER;
use cudarc::driver::sys::CUuserObjectRetain_flags::CU_GRAPH_USER_OBJECT_MOVE;
use leakshim_schema::Resource;

/// The handle comes through the last argument, after the options.
pub fn create_link_state(request: &Request<'_>) -> Status {
    let (site, status) = (request.site(), request.forward());
    if let Some(handle) = request.result(3, status) {
        LEDGER.add(Block::new(
            Resource::LinkState,
            handle,
            0,
            site,
            current_place(),
        ));
    }
    status
}

/// The texture or surface object that the calling thread means by this index.
pub fn key_of_index(resource: Resource, value: usize) -> Key {
    let place = current_place();
    let exact = index_key(resource, value, place);
    LEDGER.with(|ledger| {
        if ledger.live.contains_key(&exact) {
            return exact;
        }
        // A green context has a number of its own here, and shares its device's primary context.
        let is_meant = |block: &Block| {
            (block.resource, block.value, block.place.device) == (resource, value, place.device)
        };
        let other = ledger.blocks().find(is_meant);
        other.map_or(exact, |block| block.key())
    })
}

/// Only the program's references to a user object are counted. A graph releases its own.
fn add_references(request: &Request<'_>, object: usize, count: u32) {
    let is_known = LEDGER.with(|ledger| {
        let known = ledger.live.get_mut(&key(Resource::UserObject, object));
        known.map(|block| block.counts.references = block.counts.references.saturating_add(count))
    });
    if is_known.is_none() {
        let site = request.site();
        LEDGER.add(Block {
            counts: Counts {
                references: count,
                dependents: 0,
            },
            ..Block::new(Resource::UserObject, object, 0, site, Place::default())
        });
    }
}

pub fn create_user_object(request: &Request<'_>) -> Status {
    let status = request.forward();
    if let Some(object) = request.result(0, status) {
        add_references(request, object, request.argument(3) as u32);
    }
    status
}

pub fn retain_user_object(request: &Request<'_>) -> Status {
    let status = request.forward();
    if status == Status::SUCCESS {
        add_references(request, request.argument(0), request.argument(1) as u32);
    }
    status
}

/// The count follows the object, which is the argument at `object_at`.
pub fn release_user_object(request: &Request<'_>, object_at: usize) -> Status {
    let object = key(Resource::UserObject, request.argument(object_at));
    let count = request.argument(object_at + 1) as u32;
    let taken = LEDGER.take_several(object, count, request.site(), Some(request.as_call()));
    let status = request.forward();
    if status != Status::SUCCESS && !status.is_final() {
        LEDGER.put_back(taken);
    }
    status
}

/// A graph makes references of its own, unless the program moves its references there.
pub fn attach_user_object(request: &Request<'_>) -> Status {
    match request.argument(3) & CU_GRAPH_USER_OBJECT_MOVE as usize {
        0 => request.forward(),
        _ => release_user_object(request, 1),
    }
}
