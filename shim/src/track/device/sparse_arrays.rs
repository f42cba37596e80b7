//! The physical memory that `cuMemMapArrayAsync` has mapped into arrays. Each mapped region keeps
//! its memory, as a mapping at an address does. Runs in the driver hooks.

use super::block::key;
use super::ledger;
use crate::unwind::StackId;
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

#[derive(Default)]
pub struct SparseArrays {
    /// By the array's handle. The regions of one subresource do not overlap.
    regions: BTreeMap<usize, BTreeMap<Subresource, Vec<Region>>>,
    /// Arrays with deferred mapping, which are mapped as a whole whatever region is named.
    pub deferred: BTreeSet<usize>,
}

impl SparseArrays {
    /// Each array, with the handle of physical memory that is mapped into it.
    pub fn backings(&self) -> Vec<(usize, usize)> {
        let pairs = self.regions.iter().flat_map(|(&array, parts)| {
            let regions = parts.values().flatten();
            regions.map(move |region| (array, region.physical))
        });
        pairs.collect::<BTreeSet<_>>().into_iter().collect()
    }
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
pub fn remap(array: usize, region: (Subresource, Extent), physical: Option<usize>, at: StackId) {
    let replaced: Vec<Region> = ledger::with(|ledger| {
        let (part, extent) = match ledger.sparse_arrays.deferred.contains(&array) {
            true => (Subresource::MipTail { layer: 0 }, [0..1, 0..1, 0..1]),
            false => region,
        };
        let parts = ledger.sparse_arrays.regions.entry(array).or_default();
        let regions = parts.entry(part).or_default();
        let replaced = regions.extract_if(.., |old| overlaps(&old.extent, &extent));
        let replaced: Vec<Region> = replaced.collect();
        let remains = replaced.iter().flat_map(|old| {
            let pieces = subtract(old.extent.clone(), &extent).into_iter();
            pieces.map(|piece| (piece, old.physical))
        });
        for (extent, physical) in remains.chain(physical.map(|new| (extent.clone(), new))) {
            if let Some(mut memory) = ledger.live.get_mut(&key(Resource::Physical, physical)) {
                memory.mappings += 1;
                regions.push(Region { extent, physical });
            }
        }
        replaced
    });
    for old in replaced {
        ledger::drop_mapping(old.physical, at);
    }
}

/// The call at `at` has destroyed the array.
pub fn forget(array: usize, at: StackId) {
    let parts = ledger::with(|ledger| {
        ledger.sparse_arrays.deferred.remove(&array);
        ledger.sparse_arrays.regions.remove(&array)
    });
    for region in parts.iter().flat_map(BTreeMap::values).flatten() {
        ledger::drop_mapping(region.physical, at);
    }
}
