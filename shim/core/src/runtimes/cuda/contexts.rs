//! The contexts that exist, each with its number and its device. Runs in the driver hooks.

use super::block::{Place, key};
use super::driver::Status;
use super::queries;
use super::records::LEDGER;
use crate::sys::arch::thread_pointer;
use crate::sys::lock::{Lock, RawLock};
use crate::sys::shared_map::SharedMap;
use leakshim_schema::Resource;
use std::sync::Arc;

#[derive(Clone, Copy)]
pub struct Context {
    /// Zero for the one of a driver that works without any.
    pub handle: usize,
    pub place: Place,
    /// A context that was not seen to be created is its device's primary one, or a part of that.
    pub is_primary: bool,
    /// Only a primary context stays on the list once it has ended.
    pub is_active: bool,
    /// How many times `cuCtxAttach` has added to its count.
    pub attachments: u32,
}

struct Contexts {
    all: Vec<Context>,
    numbered: u32,
}

static CONTEXTS: Lock<Contexts> = Lock::new(Contexts::NONE);
/// By thread pointer: each thread's stack of contexts, if the driver will not say which is current.
static FOLLOWED: SharedMap<usize, Arc<Vec<usize>>> = SharedMap::new();

/// What a call has done to its thread's stack of contexts.
#[derive(Clone, Copy)]
pub enum Switch {
    Push,
    Pop,
    Replace,
    /// Pops the context if it is the current one.
    Leave,
}

impl Contexts {
    const NONE: Self = Self {
        all: Vec::new(),
        numbered: 0,
    };

    fn find(&mut self, handle: usize) -> Option<&mut Context> {
        self.all.iter_mut().find(|context| context.handle == handle)
    }

    /// A primary context keeps its number from one activation to the next.
    fn enter(&mut self, handle: usize, device: Option<u16>, is_primary: bool) -> Place {
        let is_same = |known: &&mut Context| known.is_primary && known.place.device == device;
        if is_primary && let Some(known) = self.find(handle).filter(is_same) {
            known.is_active = true;
            return known.place;
        }
        self.all.retain(|context| context.handle != handle);
        self.numbered += 1;
        let context = self.numbered;
        let place = Place {
            context,
            device,
            ..Place::default()
        };
        self.all.push(Context {
            handle,
            place,
            is_primary,
            is_active: true,
            attachments: 0,
        });
        place
    }

    /// The place of a block that was made with no context current, if there can be no doubt.
    fn only_place(&mut self) -> Place {
        let mut active = self.all.iter().filter(|context| context.is_active);
        match (active.next(), active.next()) {
            (None, _) => self.enter(0, Some(0), true),
            (Some(only), None) => only.place,
            _ => Place::default(),
        }
    }
}

pub fn lock() -> &'static RawLock {
    CONTEXTS.raw()
}

pub fn abandon() {
    CONTEXTS.abandon(Contexts::NONE);
    FOLLOWED.abandon();
}

/// The driver has just given the program this context.
pub fn enter(handle: usize, device: Option<u16>, is_primary: bool) -> Place {
    CONTEXTS.lock().enter(handle, device, is_primary)
}

pub fn end(numbers: &[u32]) {
    CONTEXTS.lock().all.retain_mut(|context| {
        context.is_active &= !numbers.contains(&context.place.context);
        context.is_active || context.is_primary
    });
}

pub fn all() -> Vec<Context> {
    CONTEXTS.lock().all.clone()
}

pub fn active_handle(number: u32) -> Option<usize> {
    let contexts = CONTEXTS.lock();
    let is_it = |known: &&Context| known.is_active && known.place.context == number;
    contexts.all.iter().find(is_it).map(|known| known.handle)
}

pub fn attach(handle: usize) {
    if let Some(context) = CONTEXTS.lock().find(handle) {
        context.attachments += 1;
    }
}

/// `None` if no attachment was left, so that this is the context's last reference.
pub fn detach(handle: usize) -> Option<()> {
    let mut contexts = CONTEXTS.lock();
    let context = contexts.find(handle)?;
    context.attachments = context.attachments.checked_sub(1)?;
    Some(())
}

pub fn follow(switch: Switch, handle: usize) {
    if queries::current_context() != Err(Status::UNSUPPORTED) {
        return;
    }
    let mut shared = FOLLOWED.remove(thread_pointer()).unwrap_or_default();
    let stack = Arc::make_mut(&mut shared);
    match switch {
        Switch::Push => stack.push(handle),
        Switch::Pop => _ = stack.pop(),
        Switch::Leave => _ = stack.pop_if(|top| *top == handle),
        Switch::Replace => {
            stack.pop();
            stack.extend(Some(handle).filter(|&handle| handle != 0));
        }
    }
    FOLLOWED.insert(thread_pointer(), shared);
}

/// The calling thread's context, or zero.
#[inline]
pub fn current() -> usize {
    let followed = || FOLLOWED.get(thread_pointer())?.last().copied();
    queries::current_context().unwrap_or_else(|_| followed().unwrap_or(0))
}

/// Where the block is that the driver has just given to the calling thread.
#[inline]
pub fn current_place() -> Place {
    let handle = current();
    if handle == 0 {
        return CONTEXTS.lock().only_place();
    }
    let known = CONTEXTS.lock().find(handle).map(|context| {
        // The CUDA runtime brings a context back after a reset without another retain.
        context.is_active = true;
        context.place
    });
    known.unwrap_or_else(|| enter(handle, queries::current_device(), true))
}

/// The default streams are those of the current context.
pub fn place_of_stream(stream: usize) -> Place {
    let created = LEDGER.find(key(Resource::Stream, stream));
    created.map_or_else(current_place, |stream| stream.place)
}
