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
            return known.place;
        }
        self.forget(handle);
        self.numbered += 1;
        let context = self.numbered;
        let place = Place { context, device };
        self.all.push(Context {
            handle,
            place,
            is_primary,
            attachments: 0,
        });
        place
    }

    pub fn forget(&mut self, handle: usize) {
        self.all.retain(|context| context.handle != handle);
    }
}

/// That of the calling thread's context.
#[inline]
pub fn current_place() -> Place {
    let Some(handle) = driver::current_context() else {
        return Place::default();
    };
    let known = ledger::with(|ledger| ledger.contexts.find(handle).map(|context| context.place));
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
