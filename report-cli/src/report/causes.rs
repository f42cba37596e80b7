//! Groups lost records by the free that lost them.

use super::attribution::{Attribution, Place};
use super::labels::{self, Role};
use super::{Amount, LossRecord, Policy, Section, Space};
use crate::symbolize::{Frame, Stack, Stacks, authorship, names};
use crate::union_find::UnionFind;
use leakshim_schema::{Dump, Kind, Loss};
use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};

/// One place in the program that freed the last known holders of lost blocks.
pub struct Cause {
    /// The records that it explains more of than any other cause does.
    pub records: Vec<Explained>,
    /// One for each line that allocated holders, sorted by how much was lost with them, most first.
    pub holders: Vec<FreedHolder>,
}

pub struct Explained {
    pub space: Space,
    /// The record's number in its section.
    pub number: usize,
    /// The part of the record that this cause lost.
    pub lost: Amount,
}

pub struct FreedHolder {
    pub size: Option<u64>,
    /// Both are as [`authorship::cut_after_own`] leaves them.
    pub allocated_at: Stack,
    pub freed_at: Stack,
    /// What was lost with such holders.
    pub lost: Amount,
}

impl FreedHolder {
    pub fn allocated_in(&self) -> Option<Frame<'_>> {
        authorship::own_frames(&self.allocated_at).next()
    }

    /// Whether a container freed this block when it grew, as `std::vector` does. The pointers lived
    /// on in the larger block, so this free identifies the container but is not the bug.
    pub fn was_outgrown(&self) -> bool {
        labels::is_enlargement(&self.freed_at)
    }
}

/// The line that says what kind of block this stack allocates.
fn maker<'a>(stack: &'a Stack, policy: &Policy) -> Place<'a> {
    let made = Attribution::of_allocation(stack, &policy.wrappers);
    made.frame(made.maker).into()
}

/// Gives each loss a number, which is equal for the losses of one cause.
///
/// Two losses have one cause if their holders were freed on the same source line. That line may be
/// in a wrapper such as `xfree`, which frees unrelated things. So the wrapper must also have the
/// same caller, or the holders must have the same size and maker.
fn group(losses: &[Loss], stacks: &Stacks, policy: &Policy) -> Vec<usize> {
    let mut sets = UnionFind::new(losses.len());
    for (index, loss) in losses.iter().enumerate() {
        let freed = Attribution::of_release(stacks.get(loss.holder_freed_at), &policy.wrappers);
        let holder = stacks.get(loss.holder_allocated_at);
        let made = maker(holder, policy);
        // All of a function's own containers are destroyed at its closing brace.
        let is_local = labels::role(holder) == Role::Storage
            && !names::unscoped(freed.name(freed.owner)).starts_with('~');
        let line = Place::from(freed.frame(freed.owner));
        sets.join(index, (line, is_local.then_some(made), None));
        sets.join(
            index,
            (freed.innermost_place(), Some(made), Some(loss.holder_size)),
        );
    }
    sets.numbers()
}

pub(super) fn collect(
    dump: &Dump,
    sections: &[Section],
    stacks: &Stacks,
    policy: &Policy,
) -> Vec<Cause> {
    if dump.losses.is_empty() {
        return Vec::new();
    }
    let compared = policy.compared_frames(policy.leak_resolution);
    // For each site, the losses of each cause.
    let mut by_site: HashMap<_, BTreeMap<usize, Vec<&Loss>>> = HashMap::new();
    for (loss, cause) in dump.losses.iter().zip(group(&dump.losses, stacks, policy)) {
        let site = (
            loss.site.space,
            stacks.get(loss.site.stack).cut(compared).key(),
        );
        by_site
            .entry(site)
            .or_default()
            .entry(cause)
            .or_default()
            .push(loss);
    }
    let mut causes: BTreeMap<usize, Cause> = BTreeMap::new();
    for section in sections {
        // A site has a record on each device, and its losses go to the largest.
        for record in section
            .records
            .iter()
            .rev()
            .filter(|record| is_explicable(record))
        {
            let site = (section.space, record.stack.cut(compared).key());
            let candidates = by_site.remove(&site).into_iter().flatten();
            if let Some((cause, losses)) = candidates.max_by_key(|(_, losses)| sum(losses).blocks) {
                let new = || Cause {
                    records: Vec::new(),
                    holders: Vec::new(),
                };
                let cause = causes.entry(cause).or_insert_with(new);
                let (space, number, lost) = (section.space, record.number, sum(&losses));
                cause.records.push(Explained {
                    space,
                    number,
                    lost,
                });
                losses
                    .iter()
                    .for_each(|loss| cause.add_holder(loss, stacks, policy));
            }
        }
    }
    let mut causes: Vec<Cause> = causes.into_values().collect();
    for cause in &mut causes {
        cause
            .holders
            .sort_by_key(|holder| Reverse((holder.lost.bytes, holder.lost.blocks)));
    }
    causes
}

pub(super) fn is_explicable(record: &LossRecord) -> bool {
    record.kind == Kind::Definite && record.suppressed.is_none()
}

fn sum(losses: &[&Loss]) -> Amount {
    let mut sum = Amount::default();
    losses.iter().for_each(|loss| sum += loss.site.live);
    sum
}

impl Cause {
    fn add_holder(&mut self, loss: &Loss, stacks: &Stacks, policy: &Policy) {
        let shown = |index| authorship::cut_after_own(stacks.get(index), policy.num_callers);
        let allocated_at = shown(loss.holder_allocated_at);
        let made = maker(&allocated_at, policy);
        match self
            .holders
            .iter_mut()
            .find(|other| maker(&other.allocated_at, policy) == made)
        {
            Some(other) => {
                other.lost += loss.site.live;
                other.size = other.size.filter(|_| other.size == loss.holder_size);
            }
            None => self.holders.push(FreedHolder {
                size: loss.holder_size,
                allocated_at,
                freed_at: shown(loss.holder_freed_at),
                lost: loss.site.live,
            }),
        }
    }
}
