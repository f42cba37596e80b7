//! What Valgrind's requests can do to a pool beyond adding a block. Safe code; runs in the hook that
//! answers them.
#![forbid(unsafe_code)]

use super::block::Block;
use super::{News, Pool, PoolId, Pools, Refusal, change};
use crate::events::watchers::{Call, Space};
use crate::sys::{Span, spans};
use std::collections::BTreeSet;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Release};

static HAS_LOOSE_BLOCKS: AtomicBool = AtomicBool::new(false);

/// The pool of the blocks that `VALGRIND_MALLOCLIKE_BLOCK` announces, which names none.
pub fn loose_blocks() -> PoolId {
    &raw const HAS_LOOSE_BLOCKS as PoolId
}

pub fn create_loose_blocks() -> Result<(), Refusal> {
    if !HAS_LOOSE_BLOCKS.load(Acquire) {
        super::create(loose_blocks(), Space::Host)?;
        HAS_LOOSE_BLOCKS.store(true, Release);
    }
    Ok(())
}

/// A pool whose blocks take the loose blocks inside them along when they are freed.
pub fn create_auto_freeing(id: PoolId) -> Result<(), Refusal> {
    create_loose_blocks()?;
    super::create(id, Space::Host)?;
    change(None, |pools, _| {
        pools.all.get_mut(&id)?.frees_contents = true;
        let Pool { blocks, order, .. } = pools.all.get_mut(&loose_blocks())?;
        order.get_or_insert_with(|| BTreeSet::from_iter(blocks.keys().copied()));
        Some(())
    })
}

impl Pools {
    /// Releases a block whose memory the program has said that it no longer uses.
    fn retire(&mut self, block: Block, news: Option<&mut News>) {
        self.stale.note(block.span());
        self.release([block], news);
    }

    fn retire_loose_blocks(&mut self, within: Span, mut news: Option<&mut News>) -> Option<()> {
        let pool = self.all.get_mut(&loose_blocks())?;
        let starts = pool.order.as_ref()?.range(within.clone()).copied();
        let ends_within = |start: &usize| pool.blocks[start].span().end <= within.end;
        let starts = Vec::from_iter(starts.filter(ends_within));
        for block in Vec::from_iter(starts.into_iter().filter_map(|start| pool.take(start))) {
            self.retire(block, news.as_deref_mut());
        }
        Some(())
    }

    /// Gives a block another place or size, and keeps its stack.
    fn relocate(
        &mut self,
        id: PoolId,
        old: usize,
        new: Span,
        mut news: Option<&mut News>,
    ) -> Option<()> {
        let mut block = self.all.get_mut(&id)?.take(old)?;
        self.release([block], news.as_deref_mut());
        (block.allocation.address, block.allocation.size) = (new.start, new.len());
        self.insert(id, block, news)
    }
}

pub fn remove(id: PoolId, address: usize, call: Call) -> Result<(), Refusal> {
    change(Some(call), |pools, mut news| {
        let pool = pools.all.get_mut(&id)?;
        let block = pool.take(address)?;
        if pool.frees_contents {
            pools.retire_loose_blocks(block.span(), news.as_deref_mut());
        }
        pools.retire(block, news);
        Some(())
    })
}

pub fn destroy(id: PoolId) -> Result<(), Refusal> {
    change(None, |pools, mut news| {
        for block in pools.all.remove(&id)?.blocks.into_values() {
            pools.retire(block, news.as_deref_mut());
        }
        Some(())
    })
}

pub fn move_block(id: PoolId, old: usize, address: usize, size: usize) -> Result<(), Refusal> {
    change(None, |pools, news| {
        address.checked_add(size.max(1)).filter(|_| address != 0)?;
        pools.relocate(id, old, address..address + size, news)
    })
}

/// Releases the blocks outside `kept`, and cuts those that lie partly outside.
pub fn trim(id: PoolId, kept: Span) -> Result<(), Refusal> {
    change(None, |pools, mut news| {
        let all = pools.all.get(&id)?.blocks.values().map(Block::span);
        for span in Vec::from_iter(all.filter(|it| it.start < kept.start || it.end > kept.end)) {
            let rest = spans::overlap(&span, &kept);
            if !rest.is_empty() {
                pools.relocate(id, span.start, rest, news.as_deref_mut());
            } else if let Some(block) = pools.all.get_mut(&id)?.take(span.start) {
                pools.retire(block, news.as_deref_mut());
            }
        }
        Some(())
    })
}

/// A pool that had the new name is taken to have been destroyed.
pub fn rename(old: PoolId, new: PoolId) -> Result<(), Refusal> {
    change(None, |pools, news| {
        let pool = pools.all.remove(&old)?;
        if let Some(replaced) = pools.all.insert(new, pool) {
            pools.release(replaced.blocks.into_values(), news);
        }
        Some(())
    })
}
