//! The shim's own source files, compiled over loom's atomics and a pretended kernel, in modules of
//! their usual names. `tests/protocols.rs` has the models.
#![allow(dead_code, clippy::new_without_default, clippy::missing_safety_doc)]

mod execution;
mod stand_ins;

pub use execution::{Data, check, explore};
pub use stand_ins::gaps;

#[path = "../../../shim/core/src/sys"]
pub mod sys {
    pub mod append_list;
    #[path = "../../../../tests/models/src/atomic.rs"]
    pub mod atomic;
    pub mod lock;
    pub mod shared_map;
    pub mod sparse;
    pub mod tls;
    pub use crate::stand_ins::{Span, WORD, arch, kernel, pages, signal};
}

#[path = "../../../shim/core/src/glibc"]
mod glibc {
    pub use crate::stand_ins::loader;
}

#[path = "../../../shim/core/src/unwind"]
pub mod unwind {
    pub mod index;
    pub mod node;
    pub mod site;
    pub mod trace;
    pub use site::SiteId;
}

#[path = "../../../shim/core/src/allocator/slabs"]
pub mod slabs {
    pub mod class;
    pub mod region;
    pub mod slab;

    /// What the pool and an arena do to the heap's second slab. Gives its first slot's address.
    pub fn make_slot(class: class::Class) -> usize {
        let records = crate::sys::pages::map(slab::Slab::records_length(class));
        let (slab, mut address) = (slab::Slab::at(1), 0);
        // SAFETY: the slab is new, and so are its records.
        unsafe { slab.assign(class, records.expect("there is memory")) };
        slab.carve(1, |slot| address = slot.address());
        address
    }
}

#[path = "../../../shim/core/src/events"]
pub mod events {
    pub mod callbacks;
}

#[path = "../../../shim/core/src/heap"]
pub mod heap {
    pub mod alias;
    pub mod directory;
    mod granule;
}

#[path = "../../../shim/core/src/runtimes/cuda"]
pub mod cuda {
    pub mod captures;

    pub fn during_capture(action: impl FnOnce()) {
        captures::count_begin();
        action();
        captures::count_end();
    }
}

#[path = "../../../shim/core/src/scan"]
pub mod scan {
    pub mod stop {
        pub mod arrivals;
        pub use crate::stand_ins::Parking;
    }
}

#[path = "../../../shim/core/src/lifecycle"]
pub mod lifecycle {
    pub mod turn;
}

#[path = "../../../shim/core/src/hooks/cuda"]
pub mod hooks {
    pub mod routes;
    pub use crate::stand_ins::entry;
}
