//! The functions that begin and end contexts. Runs in the driver hooks.

use super::{Request, memory};
use crate::track::device::block::{Block, key};
use crate::track::device::contexts::{self, Context, Switch};
use crate::track::device::driver::Status;
use crate::track::device::teardown::Teardown;
use crate::track::device::{ledger, queries};
use leakshim_schema::Resource;

fn begin(request: &Request<'_>, resource: Resource, device: Option<u16>) -> Status {
    request.acquire(|handle, stack| {
        let is_primary = resource == Resource::PrimaryContext;
        let place = ledger::with(|ledger| ledger.contexts.enter(handle, device, is_primary));
        ledger::add(Block::new(resource, handle, 0, stack, place));
        if !is_primary {
            contexts::follow(Switch::Push, handle);
        }
    })
}

pub fn switch(request: &Request<'_>, switch: Switch) -> Status {
    let status = request.forward();
    if status == Status::SUCCESS {
        contexts::follow(switch, request.argument(0));
    }
    status
}

pub fn create(request: &Request<'_>, device_at: usize) -> Status {
    begin(request, Resource::Context, request.device(device_at))
}

pub fn retain_primary(request: &Request<'_>) -> Status {
    begin(request, Resource::PrimaryContext, request.device(1))
}

pub fn destroy(request: &Request<'_>) -> Status {
    let handle = request.argument(0);
    let mut teardown = Teardown::of(|context| context.handle == handle);
    teardown.prepare(request.stack());
    let status = memory::release(request, Resource::Context, None);
    if status == Status::SUCCESS {
        teardown.complete(request.stack());
        contexts::follow(Switch::Leave, handle);
    }
    status
}

pub fn attach(request: &Request<'_>) -> Status {
    request.acquire(|handle, _| {
        ledger::with(|ledger| {
            ledger
                .contexts
                .find(handle)
                .map(|context| context.attachments += 1)
        });
    })
}

pub fn detach(request: &Request<'_>) -> Status {
    let is_attached = ledger::with(|ledger| {
        let context = ledger.contexts.find(request.argument(0))?;
        context.attachments = context.attachments.checked_sub(1)?;
        Some(())
    });
    match is_attached {
        Some(()) => request.forward(),
        None => destroy(request),
    }
}

fn is_primary_of(request: &Request<'_>, context: &Context) -> bool {
    context.is_primary && context.place.device == request.device(0)
}

/// Only the driver knows whether this is the last release: others may hold the context unseen.
pub fn release_primary(request: &Request<'_>) -> Status {
    let (device, stack) = (request.device(0), request.stack());
    let retained = ledger::with(|ledger| {
        let contexts = ledger
            .contexts
            .all
            .iter()
            .filter(|context| is_primary_of(request, context));
        let retained = |context: &Context| key(Resource::PrimaryContext, context.handle);
        { contexts }.find_map(|context| ledger.live.get(&retained(context)).map(|block| *block))
    });
    let may_be_last = retained.is_none_or(|context| context.references == 1);
    let mut teardown = Teardown::of(|context| is_primary_of(request, context));
    if may_be_last {
        teardown.prepare(request.stack());
    }
    let status = request.forward();
    if status == Status::SUCCESS || status.is_final() {
        retained.and_then(|context| ledger::take(context.key(), stack, Some(request.as_call())));
    }
    let is_active = || {
        device
            .and_then(queries::is_primary_context_active)
            .unwrap_or(!may_be_last)
    };
    if status == Status::SUCCESS && !is_active() {
        teardown.complete(stack);
    }
    status
}

/// A reset drops no reference.
pub fn reset_primary(request: &Request<'_>) -> Status {
    let mut teardown = Teardown::of(|context| is_primary_of(request, context));
    teardown.prepare(request.stack());
    let status = request.forward();
    if status == Status::SUCCESS {
        teardown.complete(request.stack());
    }
    status
}
