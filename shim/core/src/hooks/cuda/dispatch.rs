//! The one body behind every export and stub for the driver's functions. Never runs inside malloc.

use super::action::Action;
use super::memory::{self, space_asked};
use super::request::Request;
use super::{arrays, contexts, graphs, guarded, handles, lookup, pools, routes};
use crate::diagnostics::collector;
use crate::gaps::Gap;
use crate::lifecycle;
use crate::runtimes::cuda::driver::Status;
use crate::runtimes::cuda::records::LEDGER;
use crate::sys::arch::{Call, answer_tagged_call};
use crate::sys::{lock, tls};
use cudarc::driver::sys::CUresult;
use leakshim_schema::{Resource, Space};

/// Where every export and every numbered stub leads.
#[unsafe(naked)]
pub extern "C" fn enter() {
    answer_tagged_call!(serve)
}

extern "C" fn serve(call: &Call, tag: usize) -> u32 {
    lifecycle::start();
    let Some((entry, real)) = routes::follow(tag) else {
        return Status::NO_DRIVER.0;
    };
    let request = Request { entry, real, call };
    // Another interposer, or a driver that forwards to a second one, comes through here again.
    if tls::IN_DRIVER.get() != 0 {
        return request.forward().0;
    }
    if !lock::may_record() {
        Gap::BlockNotRecorded.open();
        return request.forward().0;
    }
    if collector::is_on() {
        return perform_and_collect(&request).0;
    }
    perform(&request).0
}

#[inline(always)]
fn perform(request: &Request<'_>) -> Status {
    use Action::*;
    match request.entry.action {
        Start => {
            let status = request.forward();
            if status == Status::SUCCESS {
                LEDGER.open();
            }
            status
        }
        LookUp => lookup::get_proc_address(request),
        Obsolete => {
            let status = request.forward();
            if status == Status::SUCCESS {
                Gap::DriverNotWrapped.open();
            }
            status
        }
        Create(resource) => memory::create(request, resource),
        Allocate(resource) => memory::allocate(request, resource),
        Import(resource) => memory::import(request, resource),
        Release(resource) => memory::release(request, resource, None),
        AllocateInOrder { from_pool } => pools::allocate(request, from_pool),
        FreeInOrder => pools::free(request),
        CreatePool => pools::create(request),
        FindPool => pools::find(request),
        CreateArray(shape) => arrays::create(request, shape),
        MapArray => arrays::map(request),
        CreateLinkState => handles::create_link_state(request),
        CreateUserObject => handles::create_user_object(request),
        RetainUserObject => handles::retain_user_object(request),
        ReleaseUserObject => handles::release_user_object(request, 0),
        AttachUserObject => handles::attach_user_object(request),
        Register => memory::register(request),
        Map => memory::map(request),
        Unmap => memory::unmap(request),
        CreateContext { device_at } => contexts::create(request, device_at.into()),
        DestroyContext => contexts::destroy(request),
        SwitchContext(switch) => contexts::switch(request, switch),
        AttachContext => contexts::attach(request),
        DetachContext => contexts::detach(request),
        RetainPrimary => contexts::retain_primary(request),
        ReleasePrimary => contexts::release_primary(request),
        ResetPrimary => contexts::reset_primary(request),
        BeginCapture { graph_at } => graphs::begin_capture(request, graph_at),
        Recapture => graphs::recapture(request),
        EndCapture => graphs::end_capture(request),
        AddAllocationNode => graphs::add_allocation_node(request),
        AddFreeNode => graphs::add_free_node(request),
        AddNode { parameters_at } => graphs::add_node(request, parameters_at.into()),
        Instantiate => graphs::instantiate(request),
        Update => graphs::update(request),
        Launch => graphs::launch(request),
        Ask(question) => guarded::ask(request, question),
    }
}

/// What the call asks for. The size is zero if it is not among the arguments.
fn wanted(request: &Request<'_>) -> Option<(Space, usize)> {
    let argument = |index| request.argument(index);
    let (space, size) = match request.entry.action {
        Action::Allocate(Resource::Pitched) => {
            (Space::Device, argument(2).saturating_mul(argument(3)))
        }
        Action::CreateArray(_) => (Space::Device, 0),
        Action::Allocate(resource) => (space_asked(request, resource), argument(1)),
        Action::AllocateInOrder { .. } => (space_asked(request, Resource::Async), argument(1)),
        _ => return None,
    };
    (space != Space::Handles && size as isize >= 0).then_some((space, size))
}

/// For a program that has a GC handler.
#[inline(never)]
fn perform_and_collect(request: &Request<'_>) -> Status {
    let mut status = perform(request);
    if let Some((space, size)) = wanted(request) {
        if status.is(CUresult::CUDA_ERROR_OUT_OF_MEMORY) && collector::after_refusal(space, size) {
            status = perform(request);
        }
        if status == Status::SUCCESS {
            collector::poll(0);
        }
    }
    status
}
