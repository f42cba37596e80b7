//! A hash map that many threads use at once, without a lock around all of it. It allocates, so it
//! may be used only after `lock::may_record`. A check must never read one: a thread may have been
//! stopped inside it.
//!
//! `DashMap` would park a waiting thread, and parking registers a TLS destructor, which takes the
//! loader's lock. So only its `try_` methods are used, and the waiting is done here.

use super::atomic::AtomicPtr;
use super::{kernel, lock};
use dashmap::try_result::TryResult;
use dashmap::{DashMap, Entry};
use rustc_hash::FxBuildHasher;
use std::hash::Hash;
use std::ptr::null_mut;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Release};
use std::time::Duration;

const SHARDS: usize = 16;

/// Values are copied in and out, so no code of the caller's runs while a shard is held.
pub struct SharedMap<K, V>(AtomicPtr<DashMap<K, V, FxBuildHasher>>);

/// Repeats an attempt to get at a shard until it succeeds.
fn persist<T>(mut attempt: impl FnMut() -> Option<T>) -> T {
    let mut outcome = None;
    lock::as_if_locked(|| {
        kernel::wait_until(Duration::MAX, || {
            outcome = attempt();
            outcome.is_some()
        })
    });
    outcome.expect("the wait has no limit")
}

impl<K: Copy + Eq + Hash + Send + Sync, V: Clone + Send + Sync> SharedMap<K, V> {
    pub const fn new() -> Self {
        Self(AtomicPtr::new(null_mut()))
    }

    fn existing(&self) -> Option<&DashMap<K, V, FxBuildHasher>> {
        // SAFETY: the pointer is null or that of a map which is never freed.
        unsafe { self.0.load(Acquire).as_ref() }
    }

    fn existing_or_new(&self) -> &DashMap<K, V, FxBuildHasher> {
        if self.existing().is_none() {
            let new = DashMap::with_hasher_and_shard_amount(FxBuildHasher, SHARDS);
            // The loser of a race leaves an empty map behind.
            let new = Box::into_raw(Box::new(new));
            let _ = self.0.compare_exchange(null_mut(), new, AcqRel, Acquire);
        }
        self.existing().expect("it has just been made")
    }

    pub fn get(&self, key: K) -> Option<V> {
        let map = self.existing()?;
        persist(|| match map.try_get(&key) {
            TryResult::Present(value) => Some(Some(value.clone())),
            TryResult::Absent => Some(None),
            TryResult::Locked => None,
        })
    }

    pub fn insert(&self, key: K, value: V) {
        let map = self.existing_or_new();
        persist(|| {
            map.try_entry(key)
                .map(|entry| _ = entry.insert(value.clone()))
        });
    }

    pub fn remove(&self, key: K) -> Option<V> {
        let map = self.existing()?;
        persist(|| match map.try_entry(key)? {
            Entry::Occupied(entry) => Some(Some(entry.remove())),
            Entry::Vacant(_) => Some(None),
        })
    }

    /// For a forked child, in which a shard may be held for good.
    pub fn abandon(&self) {
        self.0.store(null_mut(), Release);
    }
}

#[cfg(test)]
mod tests {
    use super::SharedMap;

    #[test]
    fn threads_keep_their_own_entries() {
        let map = SharedMap::new();
        std::thread::scope(|scope| {
            for thread in 0..4 {
                let map = &map;
                scope.spawn(move || {
                    let keys = thread * 1000..(thread + 1) * 1000;
                    keys.clone().for_each(|key| map.insert(key, key * 2));
                    for key in keys.step_by(2) {
                        assert_eq!(map.remove(key), Some(key * 2));
                    }
                });
            }
        });
        for key in 0..4000 {
            assert_eq!(map.get(key), (key % 2 == 1).then_some(key * 2));
        }
        map.abandon();
        assert_eq!(map.get(1), None);
    }
}
