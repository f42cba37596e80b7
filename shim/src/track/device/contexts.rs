//! The contexts that exist, each with its number and its device. Runs in the driver hooks.

use super::block::{Place, key};
use super::{driver, ledger};
use leakshim_schema::Resource;

#[derive(Clone, Copy)]
pub struct Context {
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
        let place = Place { context, device };
        self.all.push(Context {
            handle,
            place,
            is_primary,
            is_active: true,
            attachments: 0,
        });
        place
    }

    pub fn end(&mut self, numbers: &[u32]) {
        self.all.retain_mut(|context| {
            context.is_active &= !numbers.contains(&context.place.context);
            context.is_active || context.is_primary
        });
    }
}

/// That of the calling thread's context.
#[inline]
pub fn current_place() -> Place {
    let Some(handle) = driver::current_context() else {
        return Place::default();
    };
    let known = ledger::with(|ledger| {
        let context = ledger.contexts.find(handle)?;
        // The CUDA runtime brings a context back after a reset without another retain.
        context.is_active = true;
        Some(context.place)
    });
    known.unwrap_or_else(|| {
        let device = driver::current_device();
        ledger::with(|ledger| ledger.contexts.enter(handle, device, true))
    })
}

/// The default streams are those of the current context.
pub fn place_of_stream(stream: usize) -> Place {
    let created = ledger::find(key(Resource::Stream, stream));
    created.map_or_else(current_place, |stream| stream.place)
}
