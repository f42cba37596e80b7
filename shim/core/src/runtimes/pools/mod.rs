//! Blocks that a pool hands out from memory of its own, on the host or on a device. Runs in the
//! pools' hooks, which a visitor may call from inside malloc; a check reads the records frozen.
//!
//! A pool takes *slabs* from malloc, from the driver or from anywhere else, and cuts *blocks* from
//! them. It tells the shim of the blocks alone. A slab is whatever turns out to lie around one, so
//! neither malloc nor the driver's hooks know anything of pools.
//!
//! These records are not a [`Ledger`](crate::ledger::Ledger): its resources add to the usage that the
//! program can ask for, where a pool's blocks are already counted in their slabs.

pub mod annotated;
mod block;
pub mod census;
pub mod inventory;
mod slabs;
pub mod stale;

use crate::events::watchers::{self, Allocation, Call, Space};
use crate::gaps::Gap;
use crate::sys::lock::{self, Lock, RawLock};
use crate::threads::thread;
use crate::unwind::SiteId;
use block::{Block, Owner};
use leakshim_schema::Amount;
use rustc_hash::{FxHashMap, FxHashSet};
use slabs::Slabs;
use stale::Stale;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

/// Any number that no other live pool has. An address of the pool's own serves well.
pub type PoolId = usize;

/// Why a call did nothing.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Refusal {
    /// There is no such pool or block.
    Unknown,
    /// The shim cannot record anything now, so later checks are incomplete.
    Unable,
}

/// What a pool says of a block that it hands out.
#[derive(Clone, Copy, Default)]
pub struct Request {
    pub address: usize,
    pub size: usize,
    /// If this is missing, the slab's device is taken.
    pub device: Option<u32>,
    /// For a block that is not on the host, the address of its [`Owner`].
    pub owner: Option<usize>,
    /// It comes from one of Valgrind's client requests.
    pub is_annotated: bool,
}

struct Pool {
    space: Space,
    blocks: FxHashMap<usize, Block>,
    /// The memory in which it keeps its records: each size by its start.
    records: BTreeMap<usize, usize>,
    /// See [`Slabs::enter`].
    slabless: FxHashSet<usize>,
    /// The starts of its blocks, once there is a need to find them by range.
    order: Option<BTreeSet<usize>>,
    /// See [`annotated::create_auto_freeing`].
    frees_contents: bool,
}

impl Pool {
    fn take(&mut self, address: usize) -> Option<Block> {
        if let Some(order) = &mut self.order {
            order.remove(&address);
        }
        self.blocks.remove(&address)
    }
}

#[derive(Default)]
struct Pools {
    all: FxHashMap<PoolId, Pool>,
    slabs: Slabs,
    stale: Stale,
    /// How many blocks have been handed out, by space.
    allocs: [u64; Space::ALL.len()],
}

static POOLS: Lock<Option<Pools>> = Lock::new(None);
static IS_IN_USE: AtomicBool = AtomicBool::new(false);

/// It comes before the locks of the driver's records.
pub fn lock() -> &'static RawLock {
    POOLS.raw()
}

pub fn is_in_use() -> bool {
    IS_IN_USE.load(Relaxed)
}

/// Whether the library at this path does nothing but run a pool.
pub fn is_library(path: &[u8]) -> bool {
    let name = path.rsplit(|&byte| byte == b'/').next();
    name.is_some_and(|name| name.starts_with(b"libc10_cuda"))
}

/// What the watchers must hear once the lock has been released, in this order.
#[derive(Default)]
struct News {
    released: Vec<Allocation>,
    allocated: Vec<Allocation>,
}

/// Runs `action` under the lock. `call` is the program's, if that releases one block.
fn change(
    call: Option<Call>,
    action: impl FnOnce(&mut Pools, Option<&mut News>) -> Option<()>,
) -> Result<(), Refusal> {
    if !lock::may_record() {
        Gap::PoolNotRecorded.open();
        return Err(Refusal::Unable);
    }
    let mut news = watchers::any_sees_pools().then(News::default);
    let outcome = action(POOLS.lock().get_or_insert_default(), news.as_mut());
    if let Some(news) = news {
        for old in &news.released {
            watchers::each_that_sees_pools(|watcher| watcher.releasing(old, call));
        }
        for new in &news.allocated {
            watchers::each_that_sees_pools(|watcher| watcher.allocated(new));
        }
    }
    outcome.ok_or(Refusal::Unknown)
}

impl Pools {
    /// A block that the pool had at that address is taken to have been released.
    fn insert(&mut self, id: PoolId, mut block: Block, mut news: Option<&mut News>) -> Option<()> {
        let (pool, address) = (self.all.get_mut(&id)?, block.allocation.address);
        if let Some(news) = &mut news {
            block.slabs_end = (self.slabs).enter(&block, &mut pool.slabless, &mut news.released);
            news.allocated.push(block.allocation);
        }
        if let Some(order) = &mut pool.order {
            order.insert(address);
        }
        let replaced = pool.blocks.insert(address, block);
        self.release(replaced, news);
        Some(())
    }

    fn release(&mut self, blocks: impl IntoIterator<Item = Block>, news: Option<&mut News>) {
        let Some(news) = news else { return };
        for block in blocks {
            news.released.push(block.allocation);
            self.slabs.leave(&block, &mut news.allocated);
        }
    }
}

/// Does nothing if the pool exists with that space.
pub fn create(id: PoolId, space: Space) -> Result<(), Refusal> {
    change(None, |pools, _| {
        space.has_bytes().then_some(())?;
        IS_IN_USE.store(true, Relaxed);
        let pool = pools.all.entry(id).or_insert_with(|| Pool {
            space,
            blocks: FxHashMap::default(),
            records: BTreeMap::new(),
            slabless: FxHashSet::default(),
            order: None,
            frees_contents: false,
        });
        (pool.space == space).then_some(())
    })
}

pub fn space_of(id: PoolId) -> Option<Space> {
    let find = || Some(POOLS.lock().as_ref()?.all.get(&id)?.space);
    lock::may_lock().then(find)?
}

/// The pool keeps records in this memory, or with a size of zero no longer does.
pub fn set_records(id: PoolId, start: usize, size: usize) -> Result<(), Refusal> {
    change(None, |pools, _| {
        let records = &mut pools.all.get_mut(&id)?.records;
        match size {
            0 => records.remove(&start).map(drop),
            _ => start
                .checked_add(size)
                .map(|_| _ = records.insert(start, size)),
        }
    })
}

/// A block that the pool had at that address is taken to have been released.
pub fn add(id: PoolId, request: Request, site: SiteId) -> Result<(), Refusal> {
    let Request { address, size, .. } = request;
    change(None, |pools, news| {
        address.checked_add(size.max(1)).filter(|_| address != 0)?;
        let space = pools.all.get(&id)?.space;
        pools.allocs[space as usize] += 1;
        let block = Block {
            allocation: Allocation {
                space,
                address,
                size,
                site,
            },
            device: request.device,
            owner: request
                .owner
                .filter(|_| space != Space::Host)
                .map(Owner::at),
            is_ignored: thread::is_ignoring(),
            is_annotated: request.is_annotated,
            serial: pools.allocs[space as usize],
            slabs_end: 0,
        };
        pools.insert(id, block, news)
    })
}

pub fn remove(id: PoolId, address: usize, call: Call) -> Result<(), Refusal> {
    change(Some(call), |pools, news| {
        let block = pools.all.get_mut(&id)?.take(address)?;
        pools.release([block], news);
        Some(())
    })
}

/// Releases all of the pool's blocks.
pub fn reset(id: PoolId) -> Result<(), Refusal> {
    change(None, |pools, news| {
        let blocks = std::mem::take(&mut pools.all.get_mut(&id)?.blocks);
        pools.release(blocks.into_values(), news);
        Some(())
    })
}

/// The same, and forgets the pool.
pub fn destroy(id: PoolId) -> Result<(), Refusal> {
    change(None, |pools, news| {
        let pool = pools.all.remove(&id)?;
        pools.release(pool.blocks.into_values(), news);
        Some(())
    })
}

/// Ignores the blocks that `value` points to or into. Returns whether there are any.
pub fn ignore(value: usize) -> bool {
    let mut pools = POOLS.lock();
    let all = pools.iter_mut().flat_map(|pools| pools.all.values_mut());
    let blocks = all.flat_map(|pool| pool.blocks.values_mut());
    let found = blocks.filter(|block| block.span().contains(&value));
    found.map(|block| block.is_ignored = true).count() > 0
}

/// What is live from each stack in the pools of one space. The caller has asked [`lock::may_record`].
pub fn live_by_site(space: Space) -> FxHashMap<SiteId, Amount> {
    let (pools, mut sites) = (POOLS.lock(), FxHashMap::<_, Amount>::default());
    let all = pools.iter().flat_map(|pools| pools.all.values());
    let own = all.filter(|pool| pool.space == space);
    for Block { allocation, .. } in own.flat_map(|pool| pool.blocks.values()) {
        let (bytes, blocks) = (allocation.size as u64, 1);
        *sites.entry(allocation.site.unscoped()).or_default() += Amount { bytes, blocks };
    }
    sites
}

/// In a forked child, which inherits the host's pools and none of a device's.
pub fn abandon_devices() {
    let mut pools = POOLS.lock();
    let Some(pools) = pools.as_mut() else { return };
    // Dropping them would copy the pages that they lie in.
    let others = pools.all.extract_if(|_, pool| pool.space != Space::Host);
    others.for_each(std::mem::forget);
    pools.slabs.keep_only(Space::Host);
    let on_host = pools.allocs[Space::Host as usize];
    pools.allocs = Space::ALL.map(|space| if space == Space::Host { on_host } else { 0 });
}
