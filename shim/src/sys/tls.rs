//! The shim's thread-local words. May run anywhere.

use super::arch::{tls_read, tls_write};

pub struct Slot<const INDEX: usize>;

impl<const INDEX: usize> Slot<INDEX> {
    #[inline(always)]
    pub fn get(&self) -> usize {
        tls_read::<INDEX>()
    }

    #[inline(always)]
    pub fn set(&self, value: usize) {
        tls_write::<INDEX>(value);
    }
}

/// The address of this thread's state, or zero before it has one.
pub static THREAD: Slot<0> = Slot;
/// How many of the shim's locks this thread holds or waits for.
pub static LOCKS: Slot<1> = Slot;
/// While this thread makes a check, the way out of it for [`abandon`](super::arch::abandon).
pub static CHECK: Slot<2> = Slot;
/// Not zero while this thread is in a call that the shim has passed on to the CUDA driver.
pub static IN_DRIVER: Slot<3> = Slot;
/// Not zero while this thread is in `pthread_create`.
pub static CREATING_THREAD: Slot<4> = Slot;
/// How many scopes this thread is in whose allocations the program wants ignored.
pub static IGNORING: Slot<5> = Slot;
/// A bit for each kind of the program's callbacks that this thread is in.
pub static CALLBACKS: Slot<6> = Slot;
/// Not zero while this thread is in a call to an allocator that has a `__malloc_hook`.
pub static IN_MALLOC_HOOK: Slot<7> = Slot;
