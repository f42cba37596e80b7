//! Shares out the stack ids. A call site that has many stacks gets its recursion folded, and one that
//! still threatens to use up the ids gets its stacks cut. Takes no lock, and may run anywhere.

use super::node::next_id;
use crate::config;
use leakshim_schema::settings::Unwinder;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

/// Once there are `total` stacks, a call site that has `share` of them gets only `callers`.
#[derive(Clone, Copy)]
pub struct Cut {
    pub total: u32,
    share: u32,
    pub callers: usize,
}

/// The mildest first.
const CUTS: [Cut; 2] = [
    Cut {
        total: 1_000_000,
        share: 20_000,
        callers: 12,
    },
    Cut {
        total: 1_750_000,
        share: 1_000,
        callers: 4,
    },
];

/// Once a call site has `share` stacks, a new one keeps at least so many of its innermost callers, and
/// so many of those that recur.
#[derive(Clone, Copy)]
pub struct Fold {
    share: u32,
    pub callers: usize,
    pub recurring: u16,
    /// A call that lies closely between two recursive ones counts as one of them.
    pub closes_gaps: bool,
}

/// The mildest first. That leaves a loss record of Memcheck's usual length as it is.
const FOLDS: [Fold; 3] = [
    Fold {
        share: 1_024,
        callers: 11,
        recurring: 4,
        closes_gaps: false,
    },
    Fold {
        share: 3_072,
        callers: 4,
        recurring: 4,
        closes_gaps: true,
    },
    Fold {
        share: 6_144,
        callers: 1,
        recurring: 1,
        closes_gaps: true,
    },
];

/// With each so many stacks in all, a call site's own count once more towards a fold.
const CROWD: u32 = 8_192;

const SITE_BITS: u32 = 12;
/// The number of stacks, by a hash of their call site.
static SHARES: [AtomicU32; 1 << SITE_BITS] = [const { AtomicU32::new(0) }; 1 << SITE_BITS];

fn share_of(call_site: usize) -> &'static AtomicU32 {
    &SHARES[call_site.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (usize::BITS - SITE_BITS)]
}

#[inline(always)]
pub fn fold_at(call_site: usize) -> Option<Fold> {
    // A large grammar has so many call sites that each must do with less.
    let weight = (1 + next_id().0 / CROWD).min(8);
    let share = share_of(call_site).load(Relaxed).saturating_mul(weight);
    FOLDS.into_iter().rfind(|fold| fold.share <= share)
}

pub fn count_stack(call_site: usize) {
    share_of(call_site).fetch_add(1, Relaxed);
}

/// The severest cut that shortens the stacks of a site whose share `share` gives.
fn cut_for(share: impl Fn() -> u32) -> Option<Cut> {
    let config = config::get();
    let applies =
        |cut: &Cut| cut.total <= next_id().0 && cut.callers < config.depth && cut.share <= share();
    let cut = CUTS.into_iter().rfind(applies);
    // The other unwinders are for comparing whole stacks.
    cut.filter(|_| config.unwinder == Unwinder::Fast)
}

pub fn cut_at(call_site: usize) -> Option<Cut> {
    cut_for(|| share_of(call_site).load(Relaxed))
}

/// How many callers a new stack from this call site may have.
pub fn depth(call_site: usize) -> usize {
    cut_at(call_site).map_or(config::get().depth, |cut| cut.callers)
}

/// Whether the site has too few stacks for any cut.
pub fn is_modest(call_site: usize) -> bool {
    let share = share_of(call_site).load(Relaxed);
    CUTS.iter().all(|cut| share < cut.share)
}

pub fn severest_cut() -> Option<Cut> {
    let shares = SHARES.iter().map(|share| share.load(Relaxed));
    cut_for(|| shares.clone().max().unwrap_or(0))
}
