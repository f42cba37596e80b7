//! One finding, and what its sites together show.

use super::site::{Evidence, Site};
use crate::report::attribution::{Attribution, Place};
use crate::report::cycles::Cycle;
use crate::report::labels::{self, Role};
use crate::report::{Amount, Error, Policy, Share, Space};
use leakshim_schema::Kind;
use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

pub struct Finding<'a> {
    /// Never empty. Leaks come before errors, owners before what they hold, and large before small.
    /// Mappings, threads and descriptors come last.
    pub sites: Vec<Site<'a>>,
}

/// What the evidence says went wrong.
pub enum Diagnosis<'a> {
    Cycle(&'a Cycle),
    /// With the wrong-size `delete` that shows it, if there was one.
    MissingVirtualDestructor(Option<&'a Error>),
    /// Containers were never destroyed, and nothing shows why.
    SkippedDestructor,
}

/// The sum of a finding's leaks of one space and kind.
#[derive(Clone, Copy, Default)]
pub struct Total {
    pub direct: Amount,
    pub indirect_bytes: u64,
}

impl<'a> Finding<'a> {
    pub fn new(mut sites: Vec<Site<'a>>) -> Self {
        sites.sort_by_key(|site| {
            let Amount { bytes, blocks } = site.amount();
            let (kind, indirect_bytes) = match site.evidence {
                Evidence::Leak(_, record, part) => (Some(record.kind), part.indirect_bytes),
                _ => (None, 0),
            };
            let is_memory = !site.space().is_some_and(Space::is_system);
            Reverse((
                is_memory,
                kind,
                bytes.saturating_add(indirect_bytes),
                blocks,
            ))
        });
        Self { sites }
    }

    /// The site whose stack is shown.
    pub fn lead(&self) -> &Site<'a> {
        &self.sites[0]
    }

    /// The lead's frames, whose `owner` is where the user should look.
    pub fn attribution(&self, policy: &Policy) -> Attribution<'a> {
        let mut lead = self.lead().attribution(policy);
        // Errors from several callers of one function are that function's fault.
        let owner = |at: &Attribution<'a>| Place::from(at.frame(at.owner));
        if matches!(self.lead().evidence, Evidence::Error(..))
            && (self.sites.iter()).any(|site| owner(&site.attribution(policy)) != owner(&lead))
        {
            lead.owner = lead.first;
        }
        lead
    }

    pub fn total(&self, space: Space, kind: Kind) -> Total {
        let mut total = Total::default();
        for site in &self.sites {
            if let Evidence::Leak(own, record, part) = site.evidence
                && (own, record.kind) == (space, kind)
            {
                total.direct += part.direct;
                total.indirect_bytes = total.indirect_bytes.saturating_add(part.indirect_bytes);
            }
        }
        total
    }

    /// How often its errors, or its crash, occurred.
    pub fn occurrences(&self) -> u64 {
        let is_event =
            |site: &&Site<'_>| matches!(site.evidence, Evidence::Error(..) | Evidence::Crash(_));
        let events = self.sites.iter().filter(is_event);
        events.fold(0, |sum, site| sum.saturating_add(site.amount().blocks))
    }

    /// What it is ranked by: the bytes of every space, and then the blocks or the occurrences.
    pub fn size(&self) -> Amount {
        let all = self
            .sites
            .iter()
            .map(Site::amount)
            .fold(Amount::default(), Amount::plus);
        // Indirectly lost blocks are not among the sites unless their kind is judged or shown.
        let lead = self
            .lead()
            .space_and_kind()
            .map(|(space, kind)| self.total(space, kind));
        let bytes = lead.map_or(0, |it| it.direct.bytes.saturating_add(it.indirect_bytes));
        all.most(Amount { bytes, blocks: 0 })
    }

    /// In the order of the alphabet.
    pub fn tests(&self) -> BTreeSet<&'a str> {
        self.sites.iter().filter_map(|site| site.test).collect()
    }

    pub fn stack_count(&self) -> usize {
        HashSet::<_>::from_iter(self.sites.iter().map(|site| site.stack().key())).len()
    }

    /// What each process has of it.
    pub fn shares(&self) -> Vec<Share> {
        let mut amounts: BTreeMap<usize, Amount> = BTreeMap::new();
        for site in &self.sites {
            *amounts.entry(site.process).or_default() += site.amount();
        }
        let share = |(process, amount)| Share { process, amount };
        amounts.into_iter().map(share).collect()
    }

    /// Its sites as findings of their own, one for each line, space and kind, the lead's first.
    /// Host blocks that are lost through its other blocks are left out.
    pub fn lines(&self, policy: &Policy) -> Vec<Self> {
        let (mut lines, mut positions) = (Vec::<Vec<Site<'a>>>::new(), HashMap::new());
        let is_held =
            |site: &&Site<'_>| site.space_and_kind() == Some((Space::Host, Kind::Indirect));
        let has_owner = self.lead().is(Kind::Definite);
        for site in self
            .sites
            .iter()
            .filter(|site| !has_owner || !is_held(site))
        {
            let at = site.attribution(policy);
            let key = (
                site.space(),
                site.space_and_kind(),
                Place::from(at.frame(at.owner)),
            );
            let position = *positions.entry(key).or_insert(lines.len());
            lines.resize_with(lines.len().max(position + 1), Vec::new);
            lines[position].push(*site);
        }
        lines.into_iter().map(|sites| Self { sites }).collect()
    }

    pub fn diagnosis(&self) -> Option<Diagnosis<'a>> {
        let wrong_size = self.sites.iter().find_map(|site| match site.evidence {
            Evidence::Error(_, error) => error.is_delete_through_base().then_some(error),
            _ => None,
        });
        if wrong_size.is_some() {
            return Some(Diagnosis::MissingVirtualDestructor(wrong_size));
        }
        // Python objects are full of cycles, which its collector would have freed.
        let is_native = self.lead().stack().object_type().is_none();
        if let Some(cycle) = self
            .sites
            .iter()
            .find_map(Site::cycle)
            .filter(|_| is_native)
        {
            return Some(Diagnosis::Cycle(cycle));
        }
        let lead = Some(self.lead()).filter(|lead| lead.is(Kind::Definite))?;
        (labels::role(lead.stack()) == Role::Storage).then_some(())?;
        // `delete` runs the destructors of all members, unless it sees only the base class.
        match lead.cause.and_then(|cause| cause.holders.first()) {
            Some(holder) => (holder.allocated_at.function().starts_with("_Znw")
                && holder.freed_at.function().starts_with("_Zdl")
                && labels::role(&holder.allocated_at) == Role::Other)
                .then_some(Diagnosis::MissingVirtualDestructor(None)),
            None => (self.occurrences() == 0).then_some(Diagnosis::SkippedDestructor),
        }
    }
}
