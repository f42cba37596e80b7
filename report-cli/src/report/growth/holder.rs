//! A holder that keeps growing, and the sites whose blocks it keeps.

use super::parts::{Line, Part};
use super::trend::{Fate, LEAST_STEPS};
use crate::groups::groups;
use crate::report::attribution::Attribution;
use crate::report::holders::Root;
use crate::report::suppress::Matcher;
use crate::report::{Amount, GeneratedSuppression, Policy, Space, Suppression};
use crate::symbolize::{Frame, Stack, authorship};
use leakshim_schema::{HolderIndex, Kind, Moment, Resource};
use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;

pub struct GrowingHolder {
    /// `None` if nothing holds the blocks, or if they were freed before their holder was found.
    pub root: Option<Rc<Root>>,
    pub fate: Fate,
    /// Never empty. Those that gained most come first. Either all are suppressed, or none is.
    pub sites: Vec<GrowingSite>,
    /// The same sites, summed by the line that made their blocks.
    pub lines: Vec<GrowingSite>,
    /// How often the program added to it, as far as its blocks show.
    pub steps: u64,
    /// Counts of allocations, each with the bytes or handles that it then had.
    pub timelines: BTreeMap<Space, Vec<(u64, u64)>>,
}

#[derive(Clone)]
pub struct GrowingSite {
    pub space: Space,
    pub resource: Option<Resource>,
    /// In the end, or at its largest if it was then freed.
    pub live: Amount,
    /// What it gained from `since` to `until`, in `steps` new highs.
    pub gained: Amount,
    pub since: Moment,
    pub until: Moment,
    pub steps: u64,
    /// As [`authorship::cut_after_own`] leaves it.
    pub stack: Stack,
    /// For [`Holders::paths`](crate::report::holders::Holders::paths).
    pub held_by: Vec<HolderIndex>,
    /// The part that no root leads to.
    pub unheld: Amount,
    /// The kind of the loss record that reports the same blocks.
    pub leak: Option<Kind>,
    /// False if it only gained along with the others, and so needs no excuse of its own.
    pub is_judged: bool,
    pub suppressed: Option<Arc<Suppression>>,
}

/// Growth is hidden by whatever would hide its blocks as still reachable.
pub(super) struct Suppressor<'a>(Matcher<'a>, u16);

impl<'a> Suppressor<'a> {
    pub fn new(policy: &'a Policy) -> Self {
        Self(
            policy.suppressions.matcher(policy.num_callers),
            policy.num_callers,
        )
    }

    pub fn of(&mut self, whole: &Stack) -> Option<Arc<Suppression>> {
        let Self(matcher, num_callers) = self;
        let entry = matcher.by_lsan_entry(whole);
        entry.or_else(|| matcher.leak(Kind::Reachable, &whole.cut((*num_callers).into())))
    }
}

impl GrowingSite {
    pub(super) fn of_part(part: &Part<'_>, fate: Fate, policy: &Policy) -> Self {
        let (history, course) = (part.history, &part.history.course);
        let live = if fate == Fate::Freed {
            course.high
        } else {
            history.site.live
        };
        Self {
            space: history.site.space,
            resource: history.resource,
            live: part.share_of(live),
            gained: part.share_of(live.less(course.base)),
            since: course.first_step.moment(),
            until: course.last_step.moment(),
            steps: (course.steps as f64 * part.share).round() as u64,
            stack: authorship::cut_after_own(part.stack, policy.num_callers),
            held_by: part.held_by.clone(),
            unheld: history.unheld,
            leak: None,
            is_judged: true,
            suppressed: None,
        }
    }

    /// The suppression to print after it, if `--gen-suppressions` asks for one.
    pub fn generated_suppression(&self, policy: &Policy) -> Option<GeneratedSuppression> {
        policy
            .suppressions
            .generate_for_leak(Kind::Reachable, &self.stack)
    }

    /// The line that made its blocks.
    pub fn allocated_in(&self, policy: &Policy) -> Option<Frame<'_>> {
        let made = Attribution::of_allocation(&self.stack, &policy.wrappers);
        (made.maker > 0).then(|| made.frame(made.maker))
    }

    /// Bytes, or handles where there are no bytes.
    pub fn gain(&self) -> u64 {
        if self.gained.bytes == 0 {
            self.gained.blocks
        } else {
            self.gained.bytes
        }
    }

    /// Of [`Self::gain`]. `None` if it came too quickly to be timed.
    pub fn per_second(&self) -> Option<f64> {
        let seconds = self.until.micros.saturating_sub(self.since.micros) as f64 / 1e6;
        (seconds > 0.0).then(|| self.gain() as f64 / seconds)
    }

    fn absorb(&mut self, other: &Self) {
        self.live += other.live;
        self.gained += other.gained;
        self.unheld += other.unheld;
        self.steps = self.steps.saturating_add(other.steps);
        self.since = std::cmp::min_by_key(self.since, other.since, |moment| moment.allocs);
        self.until = std::cmp::max_by_key(self.until, other.until, |moment| moment.allocs);
        self.held_by.extend(&other.held_by);
        self.is_judged |= other.is_judged;
    }
}

/// The sum of each group, under the stack of its first member. Those that gained most come first.
fn summed(sites: &[GrowingSite], groups: Vec<Vec<usize>>) -> Vec<GrowingSite> {
    let mut sums = Vec::from_iter(groups.into_iter().map(|group| {
        let mut sum = sites[group[0]].clone();
        group[1..]
            .iter()
            .for_each(|&other| sum.absorb(&sites[other]));
        sum
    }));
    sums.sort_by_key(|site| Reverse((site.gained.bytes, site.gained.blocks)));
    sums
}

impl GrowingHolder {
    /// Merges the sites as still reachable records would be.
    pub(super) fn new(
        root: Option<Rc<Root>>,
        fate: Fate,
        sites: Vec<GrowingSite>,
        policy: &Policy,
    ) -> Self {
        let compared = policy.leak_resolution.frames();
        let stack_of = |it: usize| (sites[it].space, sites[it].stack.cut(compared).key());
        let sites = summed(&sites, groups(0..sites.len(), stack_of));
        let line_of = |it: usize| Line::of(sites[it].space, &sites[it].stack, policy);
        let lines = summed(&sites, groups(0..sites.len(), line_of));
        // The blocks that gained most are taken to be made once in each step, unless they are a buffer.
        let kind = |it: usize| {
            let line = &lines[it];
            Line::of(line.space, &line.stack, policy).kind_of_block(line.live)
        };
        let kinds = summed(&lines, groups(0..lines.len(), kind));
        let mut repeated = kinds.iter().filter(|kind| kind.steps >= LEAST_STEPS);
        let adds_blocks = |kind: &&GrowingSite| kind.gained.blocks >= kind.steps / 2;
        let steps = repeated.clone().find(adds_blocks).or(repeated.next());
        let all = || (lines.iter()).fold(0, |sum: u64, line| sum.saturating_add(line.steps));
        Self {
            steps: steps.map_or_else(all, |line| line.steps).max(1),
            root,
            fate,
            sites,
            lines,
            timelines: BTreeMap::new(),
        }
    }

    pub fn is_suppressed(&self) -> bool {
        self.sites[0].suppressed.is_some()
    }

    /// The loss records report all of it.
    pub fn is_leak(&self) -> bool {
        self.sites.iter().all(|site| site.leak.is_some())
    }

    /// Of every space together.
    pub fn gained(&self) -> Amount {
        let gains = self.lines.iter().map(|line| line.gained);
        gains.fold(Amount::default(), Amount::plus)
    }
}
