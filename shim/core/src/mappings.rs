//! Who made a mapping, where that is not the usual owner: the kernel names none. May run inside
//! malloc.

use crate::sys::Span;
use crate::sys::lock::{self, Lock, RawLock};
use std::collections::BTreeMap;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Owner {
    /// A part of the break segment that the program took with `sbrk`. The rest is malloc's.
    Program,
    /// A mapping that a replacement allocator made.
    Allocator,
    /// A mapping that a device's driver, or a library of its vendor's, made.
    Driver,
}

/// From each start to the end and the owner. The ranges do not overlap.
static OWNERS: Lock<BTreeMap<usize, (usize, Owner)>> = Lock::new(BTreeMap::new());
static IS_IN_USE: AtomicBool = AtomicBool::new(false);

pub fn lock() -> &'static RawLock {
    OWNERS.raw()
}

/// With `None`, the range has been unmapped or has its usual owner again.
pub fn assign(span: Span, owner: Option<Owner>) {
    if span.is_empty() || (owner.is_none() && !IS_IN_USE.load(Relaxed)) || !lock::may_record() {
        return;
    }
    IS_IN_USE.store(true, Relaxed);
    overwrite(&mut OWNERS.lock(), span, owner);
}

fn overwrite(owners: &mut BTreeMap<usize, (usize, Owner)>, span: Span, owner: Option<Owner>) {
    while let Some((&start, &(end, earlier))) = owners.range(..span.end).next_back()
        && end > span.start
    {
        owners.remove(&start);
        if end > span.end {
            owners.insert(span.end, (end, earlier));
        }
        if start < span.start {
            owners.insert(start, (span.start, earlier));
        }
    }
    if let Some(owner) = owner {
        owners.insert(span.start, (span.end, owner));
    }
}

/// For a check. `None` if it could not freeze the list.
pub fn all() -> Option<Vec<(Span, Owner)>> {
    let owners = OWNERS.frozen()?;
    let all = owners
        .iter()
        .map(|(&start, &(end, owner))| (start..end, owner));
    Some(all.collect())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sys::testing::seeded;
    use proptest::collection::vec;
    use proptest::prelude::*;

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn each_address_has_the_owner_that_was_last_assigned(calls in vec((0..50_usize, 1..14_usize, 0..4_usize), 0..20)) {
            let (mut owners, mut model) = (BTreeMap::new(), [None; 64]);
            for (start, length, owner) in calls {
                let owner = [Owner::Program, Owner::Allocator, Owner::Driver].get(owner).copied();
                overwrite(&mut owners, start..start + length, owner);
                model[start..start + length].fill(owner);
            }
            let mut found = [None; 64];
            for (&start, &(end, owner)) in &owners {
                prop_assert!(found[start..end].iter().all(Option::is_none), "ranges overlap");
                found[start..end].fill(Some(owner));
            }
            prop_assert_eq!(found, model);
        }
    }
}
