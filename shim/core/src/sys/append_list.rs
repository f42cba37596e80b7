//! A list that only grows, and so can be read at any moment without a lock. May run anywhere.

use super::atomic::AtomicPtr;
use std::ptr;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};

pub struct Link<T> {
    next: AtomicPtr<Link<T>>,
    pub value: T,
}

impl<T> Link<T> {
    pub const fn new(value: T) -> Self {
        let next = AtomicPtr::new(ptr::null_mut());
        Self { next, value }
    }
}

impl<T: Sync + 'static> Link<T> {
    /// The link that was pushed before this one.
    pub fn older(&self) -> Option<&'static Self> {
        // SAFETY: only `&'static` links are ever stored.
        unsafe { self.next.load(Acquire).as_ref() }
    }
}

pub struct AppendList<T>(AtomicPtr<Link<T>>);

impl<T: Sync + 'static> AppendList<T> {
    pub const fn new() -> Self {
        Self(AtomicPtr::new(ptr::null_mut()))
    }

    pub fn push(&self, link: &'static Link<T>) -> &'static T {
        let _ = self.0.fetch_update(AcqRel, Acquire, |head| {
            link.next.store(head, Relaxed);
            Some(ptr::from_ref(link).cast_mut())
        });
        &link.value
    }

    /// The links stay valid for whoever is reading them.
    pub fn clear(&self) {
        self.0.store(ptr::null_mut(), Relaxed);
    }

    pub fn newest(&self) -> Option<&'static Link<T>> {
        // SAFETY: only `&'static` links are ever stored.
        unsafe { self.0.load(Acquire).as_ref() }
    }

    /// The newest comes first.
    pub fn iter(&self) -> impl Iterator<Item = &'static T> + use<T> {
        std::iter::successors(self.newest(), |link| link.older()).map(|link| &link.value)
    }
}

/// Goes round and round a list, for threads that each look at a few of its values.
pub struct Rotation<T>(AtomicPtr<Link<T>>);

impl<T: Sync + 'static> Rotation<T> {
    pub const fn new() -> Self {
        Self(AtomicPtr::new(ptr::null_mut()))
    }

    /// Two threads that ask at once may get the same value.
    pub fn next_in(&self, list: &AppendList<T>) -> Option<&'static T> {
        // SAFETY: only `&'static` links are ever stored.
        let link = unsafe { self.0.load(Acquire).as_ref() }.or_else(|| list.newest())?;
        self.0.store(link.next.load(Relaxed), Release);
        Some(&link.value)
    }
}
