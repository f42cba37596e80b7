//! Stands in for the shim's `sys::atomic`. Each type has the layout of the real one, and holds only
//! its first value. loom has the rest.

use crate::execution::{cell_at, in_effect};
use loom::sync::atomic::{AtomicU64 as Cell, fence};
use std::sync::atomic::Ordering::{self, SeqCst};
use std::thread::panicking;

pub fn spin_loop() {
    loom::thread::yield_now();
}

loom::thread_local! {
    static HAS_SEQ_CST_WRITE: std::cell::Cell<bool> = Default::default();
}

/// loom takes `SeqCst` for `AcqRel`. This adds the rest of what it means: such a write stays ahead of
/// the thread's next such read.
fn access<T>(
    at: usize,
    ordering: Ordering,
    writes: bool,
    run: impl FnOnce(&Cell, Ordering) -> T,
) -> T {
    let ordering = in_effect(ordering);
    if ordering == SeqCst && HAS_SEQ_CST_WRITE.with(|flag| flag.replace(writes)) {
        fence(SeqCst);
    }
    run(&cell_at(at), ordering)
}

macro_rules! atomic {
    ($name:ident $(<$item:ident>)?, $value:ty, $from_bits:expr) => {
        #[repr(transparent)]
        pub struct $name $(<$item>)? ($value);

        impl $(<$item>)? $name $(<$item>)? {
            pub const fn new(value: $value) -> Self {
                Self(value)
            }

            pub fn as_ptr(&self) -> *const $value {
                &raw const self.0
            }

            fn encode(&self, value: $value) -> u64 {
                (value as u64).wrapping_sub(self.0 as u64)
            }

            fn decode(&self, difference: u64) -> $value {
                $from_bits(difference.wrapping_add(self.0 as u64))
            }

            pub fn load(&self, ordering: Ordering) -> $value {
                self.decode(access(self.as_ptr().addr(), ordering, false, Cell::load))
            }

            pub fn store(&self, value: $value, ordering: Ordering) {
                // A guard that is dropped as a model fails must not enter loom again.
                if !panicking() {
                    let store = |cell: &Cell, ordering| cell.store(self.encode(value), ordering);
                    access(self.as_ptr().addr(), ordering, true, store);
                }
            }

            fn change(&self, ordering: Ordering, run: impl FnOnce(&Cell, Ordering) -> u64) -> $value {
                match panicking() {
                    true => self.0,
                    false => self.decode(access(self.as_ptr().addr(), ordering, true, run)),
                }
            }

            pub fn swap(&self, value: $value, ordering: Ordering) -> $value {
                self.change(ordering, |cell, ordering| cell.swap(self.encode(value), ordering))
            }

            pub fn compare_exchange(
                &self,
                old: $value,
                new: $value,
                success: Ordering,
                failure: Ordering,
            ) -> Result<$value, $value> {
                let found = self.change(success, |cell, success| {
                    let [old, new] = [old, new].map(|value| self.encode(value));
                    let outcome = cell.compare_exchange(old, new, success, in_effect(failure));
                    outcome.unwrap_or_else(|found| found)
                });
                if found == old { Ok(found) } else { Err(found) }
            }

            pub fn fetch_update(
                &self,
                success: Ordering,
                failure: Ordering,
                mut update: impl FnMut($value) -> Option<$value>,
            ) -> Result<$value, $value> {
                let mut old = self.load(failure);
                while let Some(new) = update(old) {
                    match self.compare_exchange(old, new, success, failure) {
                        Ok(_) => return Ok(old),
                        Err(found) => old = found,
                    }
                }
                Err(old)
            }
        }
    };
}

macro_rules! atomic_number {
    ($name:ident, $value:ty) => {
        atomic!($name, $value, |bits| bits as $value);

        impl $name {
            pub fn fetch_add(&self, amount: $value, ordering: Ordering) -> $value {
                self.change(ordering, |cell, ordering| {
                    cell.fetch_add(amount as u64, ordering)
                })
            }

            pub fn fetch_sub(&self, amount: $value, ordering: Ordering) -> $value {
                self.change(ordering, |cell, ordering| {
                    cell.fetch_sub(amount as u64, ordering)
                })
            }

            pub fn fetch_max(&self, value: $value, ordering: Ordering) -> $value {
                self.change(ordering, |cell, ordering| {
                    cell.fetch_max(self.encode(value), ordering)
                })
            }
        }
    };
}

atomic_number!(AtomicU8, u8);
atomic_number!(AtomicU32, u32);
atomic_number!(AtomicU64, u64);
atomic_number!(AtomicUsize, usize);
atomic!(AtomicBool, bool, |bits| bits != 0);
atomic!(AtomicPtr<T>, *mut T, |bits| bits as *mut T);

// SAFETY: as for the real one, the pointer is only a value.
unsafe impl<T> Sync for AtomicPtr<T> {}
// SAFETY: the same.
unsafe impl<T> Send for AtomicPtr<T> {}
