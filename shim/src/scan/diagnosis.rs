//! What the opt-in diagnostics add to a check. Safe code; runs in a check.
#![forbid(unsafe_code)]

use super::blocks::{Blocks, Mark};
use super::growth::{self, Judgement};
use super::holders::Holders;
use super::sites::Sites;
use super::stop::World;
use crate::config;
use crate::track::last_holder::{self, LastHolder};
use crate::track::watch::{Allocation, Space};
use crate::unwind::StackId;
use leakshim_schema::Amount;
use std::collections::BTreeMap;

#[derive(Default)]
pub struct Diagnosis {
    /// Unless growth was judged before the exit handlers.
    pub judgement: Option<Judgement>,
    pub holders: Holders,
    pub losses: BTreeMap<(Space, StackId, LastHolder), Amount>,
}

impl Diagnosis {
    /// Uses the blocks' marks, so it comes before they are classified.
    pub fn begin(world: &World, sites: &Sites) -> Self {
        let config = config::get();
        let mut diagnosis = Self::default();
        if config.growth && !growth::is_settled() {
            diagnosis.judgement = Some(Judgement::new(world, sites));
        }
        if config.growth || config.explain {
            diagnosis.holders = Holders::search(world, sites);
        }
        diagnosis
    }

    /// Takes in the host's blocks once they are classified.
    pub(super) fn explain_host(&mut self, blocks: &Blocks) {
        if config::get().explain {
            blocks.for_each(|found| {
                if found.mark() == Mark::Definite {
                    self.explain(&found.block.into());
                }
            });
        }
    }

    /// Takes in something that is definitely lost.
    pub(super) fn explain(&mut self, lost: &Allocation) {
        if let Some(holder) = last_holder::of(lost.address) {
            let (bytes, blocks) = (lost.size as u64, 1);
            *self
                .losses
                .entry((lost.space, lost.stack, holder))
                .or_default() += Amount { bytes, blocks };
        }
    }
}
