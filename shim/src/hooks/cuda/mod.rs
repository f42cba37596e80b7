//! The CUDA driver's functions, by every route. Never runs inside malloc, except for [`exports`].
//!
//! [`table`] has a row for each function, and all of them come through [`serve`]. The driver's
//! result is the program's, and only [`guarded`] ever changes an argument.

mod arrays;
mod collecting;
mod contexts;
pub mod exports;
mod graphs;
mod guarded;
mod handles;
pub mod lookup;
mod memory;
mod pools;
mod routes;
mod sizes;
mod table;

use crate::lifecycle;
use crate::sys::arch::{Call, answer_tagged_call};
use crate::sys::{lock, tls};
use crate::track::callbacks::collector;
use crate::track::device::contexts::Switch;
use crate::track::device::driver::{self, Status, Symbol};
use crate::track::device::graphs::{PER_THREAD_STREAM, any_capture};
use crate::track::device::{guards, ledger};
use crate::track::gaps::Gap;
use crate::track::watch;
use crate::unwind::{Function, StackId};
use cudarc::driver::sys::CUresult;
use leakshim_schema::Resource;
use std::ffi::CStr;

/// What a function does. One that gives something out writes it through its first argument, and
/// one that takes something back has it as its first argument.
#[derive(Clone, Copy)]
pub enum Action {
    Start,
    LookUp,
    /// Allocates with 32-bit sizes and addresses, which are not tracked.
    Obsolete,
    /// Gives a handle whose size, if it has one, is not known.
    Create(Resource),
    /// Gives memory whose size follows from the arguments.
    Allocate(Resource),
    /// Gives the address of memory that exists already.
    Import(Resource),
    Release(Resource),
    AllocateInOrder {
        from_pool: bool,
    },
    FreeInOrder,
    CreatePool,
    /// Gives a pool that need not be destroyed.
    FindPool,
    CreateArray(arrays::Shape),
    MapArray,
    CreateLinkState,
    CreateUserObject,
    RetainUserObject,
    ReleaseUserObject,
    AttachUserObject,
    Register,
    Map,
    Unmap,
    CreateContext {
        device_at: u8,
    },
    DestroyContext,
    SwitchContext(Switch),
    AttachContext,
    DetachContext,
    RetainPrimary,
    ReleasePrimary,
    ResetPrimary,
    BeginCapture {
        graph_at: Option<u8>,
    },
    Recapture,
    EndCapture,
    AddAllocationNode,
    AddFreeNode,
    AddNode {
        parameters_at: u8,
    },
    Instantiate,
    Update,
    Launch,
    /// Takes an address, which guards or the quarantine may have changed the meaning of.
    Ask(guarded::Question),
}

pub struct Entry {
    function: Function,
    /// Where the export leads.
    next: Symbol,
    export: extern "C" fn(),
    since: u16,
    stack_words: u8,
    action: Action,
}

impl Entry {
    const fn new(
        terminated: &'static str,
        since: u16,
        action: Action,
        stack_words: u8,
        export: extern "C" fn(),
    ) -> Self {
        let Ok(name) = CStr::from_bytes_with_nul(terminated.as_bytes()) else {
            panic!("a name ends with its only zero byte");
        };
        Self {
            function: Function(name),
            next: Symbol::new(name),
            export,
            since,
            stack_words,
            action,
        }
    }

    fn name(&self) -> &'static CStr {
        self.next.name
    }

    fn has_per_thread_stream(&self) -> bool {
        self.name().to_bytes().ends_with(b"_ptsz")
    }
}

/// A call that the program is making.
struct Request<'a> {
    entry: &'static Entry,
    real: usize,
    call: &'a Call,
}

impl Request<'_> {
    fn argument(&self, index: usize) -> usize {
        self.call.arguments[index]
    }

    /// An `int` leaves the upper half of its register undefined.
    fn device(&self, index: usize) -> Option<u16> {
        (self.argument(index) as i32).try_into().ok()
    }

    /// The stream, by a name that means the same to the shim's own calls.
    fn stream(&self, index: usize) -> usize {
        match self.argument(index) {
            0 if self.entry.has_per_thread_stream() => PER_THREAD_STREAM as usize,
            stream => stream,
        }
    }

    fn as_call(&self) -> watch::Call {
        watch::Call {
            function: &self.entry.function,
            caller: self.call.caller(),
        }
    }

    fn stack(&self) -> StackId {
        self.as_call().stack()
    }

    #[inline]
    fn forward(&self) -> Status {
        self.forward_with(&self.call.arguments)
    }

    #[inline(always)]
    fn forward_with(&self, arguments: &[usize; 6]) -> Status {
        let words = self.entry.stack_words.into();
        // SAFETY: the program's own call, but for sizes and addresses, which the driver checks.
        driver::inside(|| unsafe { self.call.pass_on(self.real, arguments, words) })
    }

    /// Forwards a call that needs memory, and again if the quarantine was in its way.
    #[inline(always)]
    fn obtain(&self, arguments: &[usize; 6]) -> Status {
        let status = self.forward_with(arguments);
        if status.is(CUresult::CUDA_ERROR_OUT_OF_MEMORY) && guards::is_on() && !any_capture() {
            return guards::quarantine::give_way(|| self.forward_with(arguments));
        }
        status
    }

    /// Replaces the word that the driver has just written through an argument.
    fn answer(&self, index: usize, value: usize) {
        // SAFETY: callers have read that word with `result`.
        unsafe { (self.argument(index) as *mut usize).write_unaligned(value) };
    }

    /// Forwards a call that gives something out, and shows that to `record` unless it is null.
    #[inline]
    fn acquire(&self, record: impl FnOnce(usize, StackId)) -> Status {
        let stack = self.stack();
        let status = self.obtain(&self.call.arguments);
        if let Some(value) = self.result(0, status) {
            record(value, stack);
        }
        status
    }

    /// The word that the driver has written through an argument, unless it is null.
    fn result(&self, index: usize, status: Status) -> Option<usize> {
        let place = Some(self.argument(index)).filter(|&place| place != 0);
        // SAFETY: callers name an argument through which success writes a word.
        let read = |place| unsafe { (place as *const usize).read_unaligned() };
        status
            .ok()
            .ok()
            .and(place)
            .map(read)
            .filter(|&value| value != 0)
    }
}

/// Where every export and every numbered stub leads.
#[unsafe(naked)]
extern "C" fn enter() {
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
        return collecting::serve(&request).0;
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
                ledger::open();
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
