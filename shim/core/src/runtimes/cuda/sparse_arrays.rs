//! The physical memory that `cuMemMapArrayAsync` has mapped into arrays. Each mapped region keeps
//! its memory, as a mapping at an address does. Runs in the driver hooks.

use super::block::key;
use super::records::{self, LEDGER};
use crate::sys::lock::{Lock, RawLock};
use crate::unwind::SiteId;
use leakshim_schema::Resource;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

/// A range along each axis, in elements. A mip tail has one axis, in bytes.
pub type Extent = [Range<u64>; 3];

/// A part of an array that has coordinates of its own.
#[derive(Clone, Copy, Eq, Ord, PartialEq, PartialOrd)]
pub enum Subresource {
    Level { level: u32, layer: u32 },
    MipTail { layer: u32 },
}

struct Region {
    extent: Extent,
    physical: usize,
}

struct SparseArrays {
    /// By the array's handle. The regions of one subresource do not overlap.
    regions: BTreeMap<usize, BTreeMap<Subresource, Vec<Region>>>,
    /// Arrays with deferred mapping, which are mapped as a whole whatever region is named.
    deferred: BTreeSet<usize>,
}

impl SparseArrays {
    const NONE: Self = Self {
        regions: BTreeMap::new(),
        deferred: BTreeSet::new(),
    };
}

static ARRAYS: Lock<SparseArrays> = Lock::new(SparseArrays::NONE);

pub fn lock() -> &'static RawLock {
    ARRAYS.raw()
}

pub fn abandon() {
    ARRAYS.abandon(SparseArrays::NONE);
}

pub fn note_deferred(array: usize) {
    ARRAYS.lock().deferred.insert(array);
}

/// For a check: each array, with the handle of physical memory that is mapped into it. `None` if it
/// could not freeze the list.
pub fn backings() -> Option<BTreeSet<(usize, usize)>> {
    let arrays = ARRAYS.frozen()?;
    let pairs = arrays.regions.iter().flat_map(|(&array, parts)| {
        let regions = parts.values().flatten();
        regions.map(move |region| (array, region.physical))
    });
    Some(pairs.collect())
}

fn overlaps(a: &Extent, b: &Extent) -> bool {
    (a.iter().zip(b)).all(|(a, b)| a.start.max(b.start) < a.end.min(b.end))
}

/// What is left of `extent` around `hole`, which overlaps it: up to two boxes for each axis.
fn subtract(mut extent: Extent, hole: &Extent) -> Vec<Extent> {
    let mut pieces = Vec::new();
    for (axis, cut) in hole.iter().enumerate() {
        let Range { start, end } = extent[axis];
        for side in [start..cut.start, cut.end..end] {
            if !side.is_empty() {
                extent[axis] = side;
                pieces.push(extent.clone());
            }
        }
        extent[axis] = start.max(cut.start)..end.min(cut.end);
    }
    pieces
}

/// From now on `physical` lies behind this region, or with `None` nothing does.
pub fn remap(array: usize, region: (Subresource, Extent), physical: Option<usize>, at: SiteId) {
    let mut arrays = ARRAYS.lock();
    let replaced: Vec<Region> = LEDGER.with(|ledger| {
        let (part, extent) = match arrays.deferred.contains(&array) {
            true => (Subresource::MipTail { layer: 0 }, [0..1, 0..1, 0..1]),
            false => region,
        };
        let parts = arrays.regions.entry(array).or_default();
        let regions = parts.entry(part).or_default();
        let replaced = regions.extract_if(.., |old| overlaps(&old.extent, &extent));
        let replaced: Vec<Region> = replaced.collect();
        let remains = replaced.iter().flat_map(|old| {
            let pieces = subtract(old.extent.clone(), &extent).into_iter();
            pieces.map(|piece| (piece, old.physical))
        });
        for (extent, physical) in remains.chain(physical.map(|new| (extent.clone(), new))) {
            if let Some(memory) = ledger.live.get_mut(&key(Resource::Physical, physical)) {
                memory.counts.dependents += 1;
                regions.push(Region { extent, physical });
            }
        }
        replaced
    });
    drop(arrays);
    for old in replaced {
        records::drop_mapping(old.physical, at);
    }
}

/// The call at `at` has destroyed the array.
pub fn forget(array: usize, at: SiteId) {
    let parts = {
        let mut arrays = ARRAYS.lock();
        arrays.deferred.remove(&array);
        arrays.regions.remove(&array)
    };
    for region in parts.iter().flat_map(BTreeMap::values).flatten() {
        records::drop_mapping(region.physical, at);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sys::testing::seeded;
    use proptest::prelude::*;

    fn extent() -> impl Strategy<Value = Extent> {
        let axis = || (0..3_u64, 1..5_u64).prop_map(|(start, length)| start..start + length);
        [axis(), axis(), axis()]
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn the_pieces_around_a_hole_cover_the_rest_exactly_once(whole in extent(), hole in extent()) {
            prop_assume!(overlaps(&whole, &hole));
            let pieces = subtract(whole.clone(), &hole);
            for point in (0..512).map(|number| [number % 8, number / 8 % 8, number / 64]) {
                let has_point = |extent: &Extent| extent.iter().zip(&point).all(|(axis, at)| axis.contains(at));
                let count = pieces.iter().filter(|piece| has_point(piece)).count();
                prop_assert_eq!(count, usize::from(has_point(&whole) && !has_point(&hole)));
            }
        }
    }
}
