//! What the opt-in diagnostics add to a check. Safe code; runs in a check.
#![forbid(unsafe_code)]

use super::growth::survey::{self, Survey};
use super::holders::Holders;
use super::last_holder::{self, LastHolder};
use crate::config;
use crate::events::watchers::{Allocation, Space};
use crate::runtimes::inventory::Inventory;
use crate::scan::Subject;
use crate::scan::blocks::{Blocks, Reachability};
use crate::scan::resources::ResourceFindings;
use crate::scan::sites::Sites;
use crate::scan::stop::World;
use crate::unwind::SiteId;
use leakshim_schema::{Amount, Kind};
use std::collections::BTreeMap;

#[derive(Default)]
pub struct Diagnosis {
    /// Unless one was made before the exit handlers.
    pub survey: Option<Survey>,
    found_holders: Holders,
    earlier_holders: Option<&'static Holders>,
    pub losses: BTreeMap<(Space, SiteId, LastHolder), Amount>,
}

impl Diagnosis {
    pub fn begin(world: &World, sites: &Sites, inventory: Option<&Inventory>) -> Self {
        let is_due = config::get().growth && !survey::is_settled();
        Self {
            survey: is_due.then(|| Survey::new(world, sites, inventory)),
            ..Self::default()
        }
    }

    /// Uses the blocks' reachability, so it comes before they are classified.
    pub fn find_holders(&mut self, subject: &Subject<'_>) {
        self.earlier_holders = survey::unchanged_holders();
        if self.earlier_holders.is_none() && (config::get().growth || config::get().explain) {
            self.found_holders = Holders::search(subject);
            subject.blocks.reset();
        }
    }

    pub fn holders(&self) -> &Holders {
        self.earlier_holders.unwrap_or(&self.found_holders)
    }

    /// Comes once everything is classified.
    pub fn explain_losses(&mut self, blocks: &Blocks, resources: &ResourceFindings) {
        if !config::get().explain {
            return;
        }
        blocks.for_each(|found| {
            if found.reachability() == Reachability::Definite {
                self.explain(&found.block.into());
            }
        });
        for lost in resources
            .verdicts
            .iter()
            .filter(|verdict| verdict.kind == Kind::Definite)
        {
            self.explain(&lost.allocation);
        }
    }

    /// Takes in something that is definitely lost.
    fn explain(&mut self, lost: &Allocation) {
        if let Some(holder) = last_holder::of(lost.address) {
            let (bytes, blocks) = (lost.size as u64, 1);
            *self
                .losses
                .entry((lost.space, lost.site, holder))
                .or_default() += Amount { bytes, blocks };
        }
    }
}
