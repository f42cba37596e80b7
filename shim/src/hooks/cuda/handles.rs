//! The handles that are not simply created and destroyed. Runs in the driver hooks.

use super::Request;
use crate::track::device::block::{Block, Key, Place, index_key, key};
use crate::track::device::contexts::current_place;
use crate::track::device::driver::Status;
use crate::track::device::ledger;
use cudarc::driver::sys::CUuserObjectRetain_flags::CU_GRAPH_USER_OBJECT_MOVE;
use leakshim_schema::Resource;

/// The handle comes through the last argument, after the options.
pub fn create_link_state(request: &Request<'_>) -> Status {
    let (stack, status) = (request.stack(), request.forward());
    if let Some(handle) = request.result(3, status) {
        ledger::add(Block::new(
            Resource::LinkState,
            handle,
            0,
            stack,
            current_place(),
        ));
    }
    status
}

/// The texture or surface object that the calling thread means by this index.
pub fn key_of_index(resource: Resource, value: usize) -> Key {
    let place = current_place();
    let exact = index_key(resource, value, place);
    ledger::with(|ledger| {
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
    let is_known = ledger::with(|ledger| {
        let known = ledger.live.get_mut(&key(Resource::UserObject, object));
        known.map(|mut block| block.references = block.references.saturating_add(count))
    });
    if is_known.is_none() {
        let stack = request.stack();
        ledger::add(Block {
            references: count,
            ..Block::new(Resource::UserObject, object, 0, stack, Place::default())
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
    let taken = ledger::take_several(object, count, request.stack(), Some(request.as_call()));
    let status = request.forward();
    if status != Status::SUCCESS && !status.is_final() {
        taken.into_iter().for_each(ledger::Taken::put_back);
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
