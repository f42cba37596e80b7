//! The driver's allocations, in a program that has a GC handler. Runs in the driver hooks.

use super::memory::space_asked;
use super::{Action, Request, perform};
use crate::track::callbacks::collector;
use crate::track::device::driver::Status;
use cudarc::driver::sys::CUresult;
use leakshim_schema::{Resource, Space};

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

#[inline(never)]
pub fn serve(request: &Request<'_>) -> Status {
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
