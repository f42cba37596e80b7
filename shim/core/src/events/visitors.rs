//! Shows each allocation and release to the program's visitors. Runs inside malloc.

use super::callbacks::{Callback, Role, Slot, VISITORS};
use super::watchers::{self, Allocation, Call, Watcher};
use crate::sys::append_list::Link;
use std::ptr::{from_ref, null_mut};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

/// `leakshim_event`.
#[repr(C)]
struct Event {
    kind: i32,
    space: i32,
    address: usize,
    size: usize,
}

const ALLOCATED: i32 = 1;
const FREED: i32 = 2;

/// Returns whether there was room.
pub fn add(visitor: Callback) -> bool {
    static IS_WATCHING: AtomicBool = AtomicBool::new(false);
    static LINK: Link<&dyn Watcher> = Link::new(&Visitors);
    if !IS_WATCHING.swap(true, SeqCst) {
        watchers::add(&LINK);
    }
    let new = visitor.lasting();
    let fill = |slot: &Slot| {
        slot.callback
            .compare_exchange(null_mut(), new, SeqCst, SeqCst)
    };
    VISITORS.iter().any(|slot| fill(slot).is_ok())
}

/// Returns whether it was there.
pub fn remove(visitor: Callback) -> bool {
    let is_same = |known: &&Callback| {
        std::ptr::fn_addr_eq(known.function, visitor.function) && known.data == visitor.data
    };
    let empties = |slot: &&Slot| {
        slot.get().filter(is_same).is_some_and(|known| {
            let known = from_ref(known).cast_mut();
            let swapped = slot
                .callback
                .compare_exchange(known, null_mut(), SeqCst, SeqCst);
            swapped.is_ok()
        })
    };
    VISITORS.iter().find(empties).map(Slot::drain).is_some()
}

fn show(kind: i32, block: &Allocation) {
    if block.space.is_system() {
        return;
    }
    let event = Event {
        kind,
        space: block.space as i32,
        address: block.address,
        size: block.size,
    };
    for slot in &VISITORS {
        slot.call(Role::Visitor, &event);
    }
}

struct Visitors;

impl Watcher for Visitors {
    fn sees_pools(&self) -> bool {
        false
    }

    fn allocated(&self, new: &Allocation) {
        show(ALLOCATED, new);
    }

    fn releasing(&self, old: &Allocation, _: Option<Call>) {
        show(FREED, old);
    }

    fn resized(&self, old: &Allocation, new: &Allocation) {
        show(FREED, old);
        show(ALLOCATED, new);
    }
}
