//! Paths from roots to sites, with repeats folded. Safe code; runs in a check.
#![forbid(unsafe_code)]

use super::origins::Root;
use crate::diagnostics::growth::sites::Live;
use crate::diagnostics::growth::totals::weight;
use crate::events::watchers::Allocation;
use crate::unwind::SiteId;
use leakshim_schema::Amount;
use rustc_hash::FxHashMap;
use std::cmp::Reverse;

/// Past either of these, the steps between a root and a site are left out.
const MOST_STEPS: usize = 1 << 19;
const LONGEST_PATH: usize = 16;
/// Past the first few words of one origin that lead to a site, those that follow closely are taken
/// for an array. Past many, all are.
const FEW_ROOTS: u32 = 3;
const MANY_ROOTS: u32 = 64;
const CLOSELY: usize = 1024;
const CHIEF_HOLDERS: usize = 8;

/// An index into one of the lists of [`Holders`].
#[derive(Clone, Copy, Eq, Hash, PartialEq)]
pub enum Parent {
    Root(u32),
    Step(u32),
}

/// The blocks of one site that are reached in one way.
pub struct Step {
    pub live: Live,
    pub parent: Parent,
    pub repeats: bool,
    pub skips: bool,
    /// If the first of them was a Python object.
    pub object_type: Option<String>,
    pub is_object_storage: bool,
}

#[derive(Default)]
pub struct Holders {
    pub roots: Vec<Root>,
    pub steps: Vec<Step>,
    /// For each site in order, the steps that have most of it, largest first.
    pub chief: Vec<u32>,
}

impl Holders {
    pub fn of(&self, site: SiteId) -> &[u32] {
        let site_of = |&step: &u32| self.steps[step as usize].live.site;
        let rest = &self.chief[self.chief.partition_point(|step| site_of(step) < site)..];
        &rest[..rest.partition_point(|step| site_of(step) == site)]
    }
}

#[derive(Default)]
pub(super) struct Paths {
    found: Holders,
    /// With whether steps were left out in between.
    children: FxHashMap<(Parent, SiteId, bool), u32>,
    /// In the present origin, how many roots lead to each site, the latest, and the latest word.
    roots_of_site: FxHashMap<SiteId, (u32, u32, usize)>,
    /// No words of the present origin are an array.
    has_names: bool,
    /// For each step, its root.
    origins: Vec<u32>,
    /// For each root, itself or one that stands for it.
    stand_ins: Vec<u32>,
}

impl Paths {
    pub fn begin_origin(&mut self, has_names: bool) {
        self.has_names = has_names;
        self.roots_of_site = FxHashMap::default();
    }

    /// The root for the word at `address`, which points to a block from `stack`.
    pub fn root(&mut self, address: usize, site: SiteId, new: impl FnOnce() -> Root) -> Parent {
        let (count, latest, previous) = self.roots_of_site.entry(site.unscoped()).or_default();
        let is_close = std::mem::replace(previous, address).abs_diff(address) <= CLOSELY;
        if self.has_names || *count < if is_close { FEW_ROOTS } else { MANY_ROOTS } {
            (*count, *latest) = (*count + 1, self.found.roots.len() as u32);
            self.found.roots.push(new());
            self.stand_ins.push(*latest);
        }
        Parent::Root(*latest)
    }

    /// Counts a block that `parent` points to, and returns its step.
    #[inline]
    pub fn add(&mut self, parent: Parent, block: &Allocation) -> Parent {
        // A list that many tests add to is still one step.
        let site = block.site.unscoped();
        let block = &Allocation { site, ..*block };
        let known = self.children.get(&(parent, block.site, false)).copied();
        let step = known.unwrap_or_else(|| self.place(parent, block));
        let (bytes, blocks) = (block.size as u64, 1);
        self.found.steps[step as usize].live.amount += Amount { bytes, blocks };
        Parent::Step(step)
    }

    #[inline(never)]
    fn place(&mut self, parent: Parent, block: &Allocation) -> u32 {
        let has_room = self.children.len() < MOST_STEPS;
        let (mut ancestor, mut length) = (parent, 0);
        let step = loop {
            let Parent::Step(index) = ancestor else {
                let skips = length >= LONGEST_PATH || (length > 0 && !has_room);
                break self.child(if skips { ancestor } else { parent }, block, skips);
            };
            let step = &mut self.found.steps[index as usize];
            if step.live.site == block.site {
                step.repeats = true;
                break index;
            }
            (ancestor, length) = (step.parent, length + 1);
        };
        if has_room {
            self.children.insert((parent, block.site, false), step);
        }
        step
    }

    fn child(&mut self, parent: Parent, block: &Allocation, skips: bool) -> u32 {
        *self
            .children
            .entry((parent, block.site, skips))
            .or_insert_with(|| {
                let live = Live {
                    space: block.space,
                    site: block.site,
                    amount: Amount::default(),
                };
                self.origins.push(match parent {
                    Parent::Root(root) => root,
                    Parent::Step(step) => self.origins[step as usize],
                });
                self.found.steps.push(Step {
                    live,
                    parent,
                    repeats: false,
                    skips,
                    object_type: None,
                    is_object_storage: false,
                });
                self.found.steps.len() as u32 - 1
            })
    }

    /// The step, if it has only just got its first block.
    pub fn if_new(&mut self, step: Parent) -> Option<&mut Step> {
        let Parent::Step(index) = step else {
            return None;
        };
        Some(&mut self.found.steps[index as usize]).filter(|step| step.live.amount.blocks == 1)
    }

    #[inline(always)]
    pub fn live(&self, step: u32) -> Live {
        self.found.steps[step as usize].live
    }

    fn stand_in(&mut self, root: u32) -> u32 {
        let mut last = root;
        while self.stand_ins[last as usize] != last {
            last = self.stand_ins[last as usize];
        }
        self.stand_ins[root as usize] = last;
        last
    }

    fn root_of(&mut self, step: u32) -> u32 {
        self.stand_in(self.origins[step as usize])
    }

    pub fn are_apart(&mut self, one: u32, other: u32) -> bool {
        one != other && self.root_of(one) != self.root_of(other)
    }

    /// The root of the first step stands for that of the second from now on.
    pub fn join(&mut self, one: u32, other: u32) {
        let (kept, replaced) = (self.root_of(one), self.root_of(other));
        self.stand_ins[replaced as usize] = kept;
    }

    pub fn finish(mut self) -> Holders {
        for step in 0..self.found.steps.len() {
            if let Parent::Root(root) = self.found.steps[step].parent {
                self.found.steps[step].parent = Parent::Root(self.stand_in(root));
            }
        }
        let mut found = self.found;
        let live = |&step: &u32| found.steps[step as usize].live;
        let mut all: Vec<u32> = (0..found.steps.len() as u32).collect();
        all.sort_by_cached_key(|step| (live(step).site, Reverse(weight(live(step).amount))));
        let by_site = all.chunk_by(|one, other| live(one).site == live(other).site);
        found.chief = by_site
            .flat_map(|steps| steps.iter().take(CHIEF_HOLDERS))
            .copied()
            .collect();
        found
    }
}
