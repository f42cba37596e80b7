//! Decides which of the blocks that no pointer leads to are really lost in a Python process. Safe code;
//! runs in a check.
//!
//! The others are made reachable, with all that they hold:
//!
//! - What a module allocated once while it was imported.
//! - The interpreter's own memory, and its immortal objects.
//! - Garbage that the collector has yet to free.
//! - What was in use until the teardown, which abandons many objects and all daemon threads.
#![forbid(unsafe_code)]

use super::blocks::{BlockRef, Blocks, Reachability};
use super::flood_fill::FloodFill;
use super::sites::{PythonSite, Sites};
use crate::heap::Block;
use crate::python::objects::{Object, Objects};
use crate::unwind::SiteId;
use rustc_hash::{FxHashMap, FxHashSet};
use std::sync::Mutex;

/// A line of the user's that loses so many blocks during an import loses them again and again.
const REPEATED: usize = 16;

/// What was unreached just before the interpreter's teardown.
#[derive(Default)]
struct Unreached {
    blocks: FxHashSet<(usize, SiteId)>,
    /// Other threads were still running Python code.
    has_daemons: bool,
    /// The teardown may free the names of types.
    types: FxHashMap<SiteId, Option<String>>,
}

/// Like the growth survey, it stays on the heap of checks.
static BEFORE_TEARDOWN: Mutex<Option<Unreached>> = Mutex::new(None);

fn key(block: &Block) -> (usize, SiteId) {
    (block.address, block.site.unscoped())
}

fn object_in(block: &Block, sites: &Sites, objects: Objects<'_>) -> Option<Object> {
    sites
        .is_pythons(block.site)
        .then(|| objects.in_block(block.span()))?
}

/// Comes once all that the roots lead to has been reached.
pub(super) fn note_unreached(
    blocks: &Blocks,
    sites: &Sites,
    objects: Objects<'_>,
    has_daemons: bool,
) {
    let mut unreached = Unreached {
        has_daemons,
        ..Unreached::default()
    };
    blocks.for_each(|found| {
        if found.reachability() != Reachability::Unreached {
            return;
        }
        let block = &found.block;
        unreached.blocks.insert(key(block));
        if sites.is_pythons(block.site) {
            let name = || objects.type_name(&objects.in_block(block.span())?);
            unreached
                .types
                .entry(block.site.unscoped())
                .or_insert_with(name);
        }
    });
    if let Ok(mut kept) = BEFORE_TEARDOWN.try_lock() {
        *kept = Some(unreached);
    }
}

/// Makes a block reachable, and all that it leads to.
pub(super) type Excuse<'a> = &'a mut dyn FnMut(&mut FloodFill<'_>, &BlockRef);

/// Comes once the possibly lost blocks are known.
pub(super) fn settle(
    flood: &mut FloodFill<'_>,
    blocks: &Blocks,
    sites: &Sites,
    objects: Objects<'_>,
    excuse: Excuse<'_>,
) {
    let is_open = |found: &BlockRef| {
        matches!(
            found.reachability(),
            Reachability::Unreached | Reachability::Possible
        )
    };
    let (mut open, mut counts) = (Vec::new(), FxHashMap::<SiteId, usize>::default());
    blocks.for_each(|found| {
        let is_spare =
            || sites.is_pythons(found.block.site) && objects.is_spare_frame(found.block.span());
        if is_open(&found) && is_spare() {
            found.set(Reachability::Reachable);
        } else if is_open(&found) {
            *counts.entry(found.block.site.unscoped()).or_default() += 1;
            open.push(found);
        }
    });
    let earlier = BEFORE_TEARDOWN.try_lock().ok();
    let earlier = earlier.as_deref().and_then(Option::as_ref);
    // Where some blocks were lost for sure, the others were only hidden by stale pointers.
    let was_lost =
        |found: &&BlockRef| earlier.is_some_and(|it| it.blocks.contains(&key(&found.block)));
    let leaking = FxHashSet::from_iter(
        open.iter()
            .filter(was_lost)
            .map(|it| it.block.site.unscoped()),
    );
    let object_in = |found: &BlockRef| object_in(&found.block, sites, objects);
    for found in &open {
        let site = sites.python(found.block.site);
        let is_once = site.is_importing && counts[&found.block.site.unscoped()] < REPEATED;
        // What an extension allocated for itself may have been lost by its destructor.
        let is_own = || site.is_pythons && (!site.has_extension || object_in(found).is_some());
        let is_abandoned = earlier
            .is_some_and(|it| is_own() || site.is_in_thread && it.has_daemons)
            && !leaking.contains(&found.block.site.unscoped());
        let is_interpreters = || {
            found.reachability() == Reachability::Possible
                || !(site.has_frames || site.has_extension)
                || object_in(found).is_some_and(|object| objects.is_interpreters(&object))
        };
        if is_open(found)
            && (site.is_library_import
                || is_once
                || is_abandoned
                || site.is_pythons && is_interpreters())
        {
            excuse(flood, found);
        }
    }
    open.retain(|found| found.reachability() == Reachability::Unreached);
    let mut suspects = Vec::from_iter(open.iter().map(|found| (*found, object_in(found))));
    if earlier.is_none() {
        excuse_garbage(flood, &suspects, objects, excuse);
        suspects.retain(|(found, _)| found.reachability() == Reachability::Unreached);
    }
    // Storage, such as a list's items, is lost only along with its object.
    let is_storage = |(found, object): &&Suspect| {
        let PythonSite {
            is_pythons,
            has_extension,
            ..
        } = sites.python(found.block.site);
        is_pythons && !has_extension && object.is_none()
    };
    let lost = led_to(flood, suspects.iter().filter(|it| !is_storage(it)));
    for (found, object) in &suspects {
        if !lost.contains(&found.block.address) {
            excuse(flood, found);
        } else if let Some(object) = object {
            let site = found.block.site.unscoped();
            sites.note_type(site, || match earlier {
                Some(earlier) => earlier.types.get(&site)?.clone(),
                None => objects.type_name(object),
            });
        }
    }
}

/// An unreached block, and the object in it.
type Suspect = (BlockRef, Option<Object>);

/// The addresses of these blocks, and of the unreached ones that they lead to.
fn led_to<'a>(
    flood: &mut FloodFill<'_>,
    starts: impl Iterator<Item = &'a Suspect>,
) -> FxHashSet<usize> {
    let mut seen = FxHashSet::default();
    for (start, _) in starts {
        if seen.insert(start.block.address) {
            flood.add_block(&start.block);
            flood.follow(|_, found| {
                found.reachability() == Reachability::Unreached && seen.insert(found.block.address)
            });
        }
    }
    seen
}

/// The collector's own test: an object is held from outside if its count is more than the unreached
/// blocks explain. Since no pointer was found out there, that reference has been lost.
fn find_leaked(
    flood: &mut FloodFill<'_>,
    suspects: &[Suspect],
    objects: Objects<'_>,
) -> FxHashSet<usize> {
    let mut pointers = FxHashMap::<usize, usize>::default();
    for (holder, object) in suspects {
        let own = object.map_or(0, |it| {
            objects.references_to_itself(&it, holder.block.span())
        });
        *pointers.entry(holder.block.address).or_default() += own;
        flood.add_block(&holder.block);
        flood.follow(|_, found| {
            // A set, for one, points into itself.
            let is_other = found.block.address != holder.block.address;
            if is_other && found.reachability() == Reachability::Unreached {
                *pointers.entry(found.block.address).or_default() += 1;
            }
            false
        });
    }
    let is_leaked = |(found, object): &&Suspect| {
        let explained = pointers.get(&found.block.address).copied().unwrap_or(0);
        object.is_some_and(|object| object.references() > Some(explained))
    };
    led_to(flood, suspects.iter().filter(is_leaked))
}

/// An object may keep itself alive by a cycle, and be used through a weak reference, as the arenas of
/// CuPy's pool are. It is lost only if it has a reference that nothing explains.
pub(super) fn excuse_weakly_held(
    flood: &mut FloodFill<'_>,
    blocks: &Blocks,
    sites: &Sites,
    objects: Objects<'_>,
    excuse: Excuse<'_>,
) {
    let is_unreached = |found: &BlockRef| found.reachability() == Reachability::Unreached;
    let referents = flood
        .take_referents()
        .into_iter()
        .filter_map(|it| blocks.find(it));
    let referents = Vec::from_iter(referents.filter(is_unreached));
    if referents.is_empty() {
        return;
    }
    let mut suspects = Vec::new();
    blocks.for_each(|found| {
        if is_unreached(&found) {
            suspects.push((found, object_in(&found.block, sites, objects)));
        }
    });
    let leaked = find_leaked(flood, &suspects, objects);
    for found in referents
        .iter()
        .filter(|it| !leaked.contains(&it.block.address))
    {
        excuse(flood, found);
    }
}

fn excuse_garbage(
    flood: &mut FloodFill<'_>,
    suspects: &[Suspect],
    objects: Objects<'_>,
    excuse: Excuse<'_>,
) {
    let leaked = find_leaked(flood, suspects, objects);
    for (found, object) in suspects {
        if object.is_some_and(|it| objects.is_tracked(&it))
            && !leaked.contains(&found.block.address)
        {
            excuse(flood, found);
        }
    }
}

/// The addresses that the program keeps as Python integers.
pub(super) fn addresses_in_ints(
    blocks: &Blocks,
    sites: &Sites,
    objects: Objects<'_>,
) -> Vec<usize> {
    let mut addresses = Vec::new();
    blocks.for_each(|found| addresses.extend(address_in(&found.block, blocks, sites, objects)));
    addresses
}

/// The address that the `int` in `block` may be. The `id` of an object does not keep that alive.
#[inline]
pub fn address_in(
    block: &Block,
    blocks: &Blocks,
    sites: &Sites,
    objects: Objects<'_>,
) -> Option<usize> {
    /// Nothing is mapped below this.
    const LOWEST: usize = 1 << 16;
    (block.size <= 48 && sites.is_pythons(block.site)).then_some(())?;
    let address = objects
        .address_in_int(block.span())
        .filter(|&it| it >= LOWEST)?;
    let is_id = |found: BlockRef| object_in(&found.block, sites, objects).is_some();
    (!blocks.find(address).is_some_and(is_id)).then_some(address)
}
