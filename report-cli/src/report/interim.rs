//! A leak check that the program asked for with a client request, as against its last.

use super::{Amount, LossRecord, Policy, Report, Space};
use crate::symbolize::StackKey;
use leakshim_schema::Kind;
use leakshim_schema::requests::{Counts, Figures, Selection};
use std::collections::HashMap;
use std::collections::hash_map::Entry;

/// The unsuppressed loss records of a process's last check.
#[derive(Clone, Default)]
pub struct LastCheck(HashMap<(Space, Kind, StackKey), LossRecord>);

/// A record that the request has selected. One that has gone has no blocks.
pub struct Selected {
    pub space: Space,
    pub record: LossRecord,
    /// Unless all records were asked for.
    pub before: Option<Figures>,
    /// How many records its section has.
    pub among: usize,
}

pub fn figures(record: &LossRecord) -> Figures {
    Figures {
        direct: record.direct,
        indirect_bytes: record.indirect_bytes,
    }
}

impl LastCheck {
    fn of(report: &Report, policy: &Policy) -> Self {
        let (mut records, compared) = (
            HashMap::new(),
            policy.compared_frames(policy.leak_resolution),
        );
        let sections = report.sections.iter();
        for section in sections.filter(|it| !it.space.is_system()) {
            for record in section.records.iter().filter(|it| it.suppressed.is_none()) {
                let key = (section.space, record.kind, record.stack.cut(compared).key());
                match records.entry(key) {
                    Entry::Vacant(place) => _ = place.insert(record.clone()),
                    Entry::Occupied(place) => LossRecord::absorb(place.into_mut(), record),
                }
            }
        }
        Self(records)
    }

    /// Goes on to the next check, and gives the selected records in the order of a report.
    pub fn advance(
        &mut self,
        report: &Report,
        policy: &Policy,
        selection: Option<Selection>,
    ) -> Vec<Selected> {
        let last = std::mem::replace(self, Self::of(report, policy));
        let Some(selection) = selection else {
            return Vec::new();
        };
        let mut gone = last.0.clone();
        gone.retain(|key, record| {
            (record.direct, record.indirect_bytes, record.number) = (Amount::default(), 0, 0);
            !self.0.contains_key(key)
        });
        let select = |(key, record): (&(Space, _, _), &LossRecord)| {
            let before = last.0.get(key).map(figures).unwrap_or_default();
            let section = report.sections.iter().find(|it| it.space == key.0);
            selection
                .includes(before, figures(record))
                .then(|| Selected {
                    space: key.0,
                    record: record.clone(),
                    before: (selection != Selection::All).then_some(before),
                    among: section.map_or(0, |it| it.records.len()),
                })
        };
        let mut selected = Vec::from_iter(self.0.iter().chain(&gone).filter_map(select));
        selected.sort_by_key(|it| {
            (
                it.space,
                it.record.number,
                it.before.map(|it| it.direct.bytes),
            )
        });
        selected
    }
}

/// What the program is told.
pub fn counts(report: &Report) -> Counts {
    let mut counts = Counts {
        other_errors: report.shown_errors().map(|error| error.count).sum(),
        ..Counts::default()
    };
    for section in report.sections.iter().filter(|it| it.space == Space::Host) {
        for kind in super::KINDS {
            counts.add(kind, section.total(kind));
        }
        counts.suppressed = section.suppressed();
    }
    counts
}
