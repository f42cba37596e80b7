//! Divides each site's history among its holders.

use super::series::{Series, between};
use crate::report::attribution::{Attribution, Place};
use crate::report::holders::{Holders, Root};
use crate::report::{Amount, Policy, Space};
use crate::symbolize::{Stack, Stacks};
use leakshim_schema::{Histories, History, HolderIndex};
use std::collections::HashMap;
use std::rc::Rc;

/// The calls from the allocator out to the line that made a block, whoever called that.
#[derive(Clone, Eq, Hash, PartialEq)]
pub struct Line<'a>(pub Space, pub Rc<[Place<'a>]>);

impl<'a> Line<'a> {
    pub fn of(space: Space, stack: &'a Stack, policy: &Policy) -> Self {
        let made = Attribution::of_allocation(stack, &policy.wrappers);
        // One Python line reaches the allocator in many ways, which its user cannot tell apart.
        let is_python = made.frame(made.maker).symbol.is_python;
        let places = made.frames[if is_python { made.maker } else { 0 }..=made.maker].iter();
        Self(space, places.map(|&(frame, _)| frame.into()).collect())
    }

    /// Equal for blocks of one size that one call allocates, even if inlining or a tail call has put
    /// them on different lines.
    pub fn kind_of_block(&self, amount: Amount) -> (Space, Option<Place<'a>>, u64) {
        (
            self.0,
            self.1.get(1).copied(),
            amount.bytes / amount.blocks.max(1),
        )
    }
}

#[derive(Clone, Eq, Hash, PartialEq)]
pub enum Owner<'a> {
    Root(Rc<Root>),
    /// Where there is no holder, each line stands for itself.
    Nothing(Line<'a>),
    /// The blocks were freed before their holder was found.
    Unknown(Line<'a>),
}

/// What one holder has of one site.
pub struct Part<'a> {
    pub history: &'a History,
    pub stack: &'a Stack,
    pub line: Line<'a>,
    pub owner: Owner<'a>,
    pub share: f64,
    pub series: Series,
    pub held_by: Vec<HolderIndex>,
}

pub fn weight(amount: Amount) -> f64 {
    amount.bytes as f64 + amount.blocks as f64
}

impl Part<'_> {
    pub fn share_of(&self, amount: Amount) -> Amount {
        let scale = |figure: u64| (figure as f64 * self.share).round() as u64;
        Amount {
            bytes: scale(amount.bytes),
            blocks: scale(amount.blocks),
        }
    }
}

fn is_drained(history: &History) -> bool {
    weight(history.site.live) < weight(history.course.high) / 2.0
}

pub fn all<'a>(
    run: &'a Histories,
    stacks: &'a Stacks,
    holders: &Holders,
    policy: &Policy,
) -> Vec<Part<'a>> {
    let mut parts = Vec::new();
    for history in &run.sites {
        let stack = stacks.get(history.site.stack);
        let line = Line::of(history.site.space, stack, policy);
        let owners = owners(history, &line, holders, run.until.allocs);
        let total: f64 = owners.iter().map(|(_, weight, _)| weight).sum();
        parts.extend(owners.into_iter().map(|(owner, weight, held_by)| Part {
            history,
            stack,
            line: line.clone(),
            owner,
            share: weight / total,
            series: Series::of(&history.course, weight / total, run.until.allocs),
            held_by,
        }));
    }
    // A block that was made after the search for holders most likely went where its like did.
    let mut known = HashMap::new();
    for part in parts.iter().filter(|part| is_drained(part.history)) {
        if let Owner::Root(_) = part.owner {
            known.insert(part.line.clone(), part.owner.clone());
        }
    }
    for part in &mut parts {
        if let (Owner::Unknown(_), Some(owner)) = (&part.owner, known.get(&part.line)) {
            part.owner = owner.clone();
        }
    }
    parts
}

/// Each with a positive weight.
fn owners<'a>(
    history: &History,
    line: &Line<'a>,
    holders: &Holders,
    end: u64,
) -> Vec<(Owner<'a>, f64, Vec<HolderIndex>)> {
    let mut owners: Vec<(Owner<'a>, f64, Vec<HolderIndex>)> = Vec::new();
    for &index in &history.held_by {
        let (owner, held) = (Owner::Root(holders.root_of(index)), holders.amount(index));
        let place = owners.iter().position(|known| known.0 == owner);
        let place = place.unwrap_or_else(|| {
            owners.push((owner, 0.0, Vec::new()));
            owners.len() - 1
        });
        owners[place].1 += weight(held).max(1.0);
        owners[place].2.push(index);
    }
    if is_drained(history) && owners.is_empty() {
        return vec![(Owner::Unknown(line.clone()), 1.0, Vec::new())];
    }
    // One block may be in a thread that was stopped half-way through allocating it.
    if owners.is_empty() || history.unheld.blocks > 1 && !is_drained(history) {
        let (course, lost) = (&history.course, weight(history.unheld).max(1.0));
        let middle = between(course.first_step.allocs, course.last_step.allocs, 1, 2);
        let late_gain = weight(history.site.live) - Series::of(course, 1.0, end).at(middle);
        // If the leak explains the site's growth, what is still held is most likely bounded.
        if lost >= late_gain * 1.5 {
            owners.clear();
        }
        owners.push((Owner::Nothing(line.clone()), lost, Vec::new()));
    }
    // A variable that has only a few of the blocks, such as the latest, is not what keeps them.
    let most = owners.iter().map(|owner| owner.1).fold(0.0, f64::max);
    owners.retain(|owner| owner.1 >= most / 4.0);
    owners
}
