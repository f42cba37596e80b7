//! The contexts that exist, each with its number and its device. Runs in the driver hooks.

use super::block::{Place, key};
use super::driver::Status;
use super::{ledger, queries};
use crate::sys::arch::thread_pointer;
use leakshim_schema::Resource;
use std::collections::BTreeMap;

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

#[derive(Default)]
pub struct Contexts {
    pub all: Vec<Context>,
    numbered: u32,
    /// Each thread's stack of contexts, if the driver will not say which is current.
    followed: BTreeMap<usize, Vec<usize>>,
}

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
    pub fn find(&mut self, handle: usize) -> Option<&mut Context> {
        self.all.iter_mut().find(|context| context.handle == handle)
    }

    /// A primary context keeps its number from one activation to the next.
    pub fn enter(&mut self, handle: usize, device: Option<u16>, is_primary: bool) -> Place {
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

    fn top(&self) -> usize {
        let stack = self.followed.get(&thread_pointer());
        stack.and_then(|stack| stack.last()).map_or(0, |&top| top)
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

    pub fn end(&mut self, numbers: &[u32]) {
        self.all.retain_mut(|context| {
            context.is_active &= !numbers.contains(&context.place.context);
            context.is_active || context.is_primary
        });
    }
}

pub fn follow(switch: Switch, handle: usize) {
    if queries::current_context() != Err(Status::UNSUPPORTED) {
        return;
    }
    ledger::with(|ledger| {
        let stack = ledger.contexts.followed.entry(thread_pointer());
        let stack = stack.or_default();
        match switch {
            Switch::Push => stack.push(handle),
            Switch::Pop => _ = stack.pop(),
            Switch::Leave => _ = stack.pop_if(|top| *top == handle),
            Switch::Replace => {
                stack.pop();
                stack.extend(Some(handle).filter(|&handle| handle != 0));
            }
        }
    });
}

/// The calling thread's context, or zero.
pub fn current() -> usize {
    queries::current_context().unwrap_or_else(|_| ledger::with(|ledger| ledger.contexts.top()))
}

/// Where the block is that the driver has just given to the calling thread.
#[inline]
pub fn current_place() -> Place {
    let answer = queries::current_context();
    let known = ledger::with(|ledger| {
        let handle = answer.unwrap_or_else(|_| ledger.contexts.top());
        if handle == 0 {
            return Ok(ledger.contexts.only_place());
        }
        let context = ledger.contexts.find(handle).ok_or(handle)?;
        // The CUDA runtime brings a context back after a reset without another retain.
        context.is_active = true;
        Ok(context.place)
    });
    known.unwrap_or_else(|handle| {
        let device = queries::current_device();
        ledger::with(|ledger| ledger.contexts.enter(handle, device, true))
    })
}

/// The default streams are those of the current context.
pub fn place_of_stream(stream: usize) -> Place {
    let created = ledger::find(key(Resource::Stream, stream));
    created.map_or_else(current_place, |stream| stream.place)
}
