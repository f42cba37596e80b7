//! The functions that begin and end contexts. Runs in the driver hooks.

use super::memory;
use super::request::Request;
use crate::ledger::Tracked;
use crate::runtimes::cuda::block::{Block, key};
use crate::runtimes::cuda::contexts::{self, Context, Switch};
use crate::runtimes::cuda::driver::Status;
use crate::runtimes::cuda::queries;
use crate::runtimes::cuda::records::LEDGER;
use crate::runtimes::cuda::teardown::Teardown;
use leakshim_schema::Resource;

fn begin(request: &Request<'_>, resource: Resource, device: Option<u16>) -> Status {
    request.acquire(|handle, site| {
        let is_primary = resource == Resource::PrimaryContext;
        let place = contexts::enter(handle, device, is_primary);
        LEDGER.add(Block::new(resource, handle, 0, site, place));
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
    teardown.prepare(request.site());
    let status = memory::release(request, Resource::Context, None);
    if status == Status::SUCCESS {
        teardown.complete(request.site());
        contexts::follow(Switch::Leave, handle);
    }
    status
}

pub fn attach(request: &Request<'_>) -> Status {
    request.acquire(|handle, _| contexts::attach(handle))
}

pub fn detach(request: &Request<'_>) -> Status {
    match contexts::detach(request.argument(0)) {
        Some(()) => request.forward(),
        None => destroy(request),
    }
}

fn is_primary_of(request: &Request<'_>, context: &Context) -> bool {
    context.is_primary && context.place.device == request.device(0)
}

/// Only the driver knows whether this is the last release: others may hold the context unseen.
pub fn release_primary(request: &Request<'_>) -> Status {
    let (device, site) = (request.device(0), request.site());
    let primaries = contexts::all().into_iter();
    let retained = primaries
        .filter(|context| is_primary_of(request, context))
        .find_map(|context| LEDGER.find(key(Resource::PrimaryContext, context.handle)));
    let may_be_last = retained.is_none_or(|context| context.counts.references == 1);
    let mut teardown = Teardown::of(|context| is_primary_of(request, context));
    if may_be_last {
        teardown.prepare(request.site());
    }
    let status = request.forward();
    if status == Status::SUCCESS || status.is_final() {
        retained.and_then(|context| LEDGER.take(context.key(), site, Some(request.as_call())));
    }
    let is_active = || {
        device
            .and_then(queries::is_primary_context_active)
            .unwrap_or(!may_be_last)
    };
    if status == Status::SUCCESS && !is_active() {
        teardown.complete(site);
    }
    status
}

/// A reset drops no reference.
pub fn reset_primary(request: &Request<'_>) -> Status {
    let mut teardown = Teardown::of(|context| is_primary_of(request, context));
    teardown.prepare(request.site());
    let status = request.forward();
    if status == Status::SUCCESS {
        teardown.complete(request.site());
    }
    status
}
