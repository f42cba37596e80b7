//! What was in use at one moment, by stack. The stacks are whole, because one that is cut to
//! `--num-callers` would seem to start at a function other than `main`.

use crate::render::options::Moment;
use crate::report::growth::{SiteAmount, State};
use crate::report::{Policy, Report, Space, kind_name};
use crate::symbolize::{Stack, StackKey};
use leakshim_schema::Kind;
use std::collections::{HashMap, HashSet};

pub struct WeightedStack<'a> {
    pub stack: &'a Stack,
    /// Bytes, or the number of handles.
    pub weight: u64,
    /// The kind that most of it had at the end, or `growing`, or merely `live`.
    pub class: &'static str,
}

/// Reads the states of one report.
pub struct Viewer<'a> {
    report: &'a Report,
    policy: &'a Policy,
    growing: HashSet<StackKey>,
    /// How much each site had lost by the end, and its chief kind.
    lost: HashMap<StackKey, (u64, Kind)>,
}

fn site_key(stack: &Stack, policy: &Policy) -> StackKey {
    stack
        .cut(policy.compared_frames(policy.leak_resolution))
        .key()
}

impl<'a> Viewer<'a> {
    pub fn new(report: &'a Report, policy: &'a Policy) -> Self {
        let growing = report
            .growing_sites()
            .into_iter()
            .map(|site| site_key(&site.stack, policy));
        let mut lost = HashMap::new();
        for section in report.sections.iter().filter(|_| report.growth.is_some()) {
            let records = section.records.iter().rev();
            for record in records.filter(|it| it.kind >= Kind::Indirect && it.suppressed.is_none())
            {
                let sum = lost
                    .entry(site_key(&record.stack, policy))
                    .or_insert((0, record.kind));
                sum.0 += record.direct.weight(section.space);
            }
        }
        Self {
            lost,
            report,
            policy,
            growing: growing.collect(),
        }
    }

    /// `None` if the dump did not record that moment.
    pub fn at(&self, moment: Moment, space: Space) -> Option<Vec<WeightedStack<'a>>> {
        let growth = self.report.growth.as_ref();
        Some(match moment {
            Moment::Running => self.of_state(&growth?.last, space),
            Moment::Peak => {
                let peak = growth?.peaks.get(&space);
                peak.map_or(Vec::new(), |peak| self.of_state(peak, space))
            }
            Moment::End => self.of_records(space),
        })
    }

    pub fn of_state(&self, state: &'a State, space: Space) -> Vec<WeightedStack<'a>> {
        let share = |site: &'a SiteAmount| WeightedStack {
            stack: &site.stack,
            weight: site.live.weight(space),
            class: self.class(site),
        };
        let sites = state.sites.iter().filter(|site| site.space == space);
        sites.map(share).filter(|share| share.weight > 0).collect()
    }

    fn class(&self, site: &SiteAmount) -> &'static str {
        let key = site_key(&site.stack, self.policy);
        match self.lost.get(&key) {
            _ if self.growing.contains(&key) => "growing",
            Some(&(lost, kind)) if lost > site.live.weight(site.space) / 2 => kind_name(kind),
            _ => "live",
        }
    }

    /// All kinds, unless `--show-leak-kinds` names some.
    fn of_records(&self, space: Space) -> Vec<WeightedStack<'a>> {
        let sections = self.report.sections.iter();
        let sections = sections.filter(|section| section.space == space);
        let records = sections
            .flat_map(|section| &section.records)
            .filter(|record| {
                let is_chosen = self
                    .policy
                    .show_leak_kinds
                    .is_none_or(|kinds| kinds.contains(record.kind));
                is_chosen && record.suppressed.is_none()
            });
        let shares = records.flat_map(|record| {
            record.parts.iter().map(|part| WeightedStack {
                stack: &part.stack,
                weight: part.direct.weight(space),
                class: kind_name(record.kind),
            })
        });
        shares.filter(|share| share.weight > 0).collect()
    }
}

/// What a state had in use, and when.
pub struct Point<'a> {
    pub state: &'a State,
    pub total: u64,
    pub is_peak: bool,
}

/// One memory's samples, its peak and its last state, in order of time. Empty without `--growth`.
pub fn timeline(report: &Report, space: Space) -> Vec<Point<'_>> {
    let Some(growth) = &report.growth else {
        return Vec::new();
    };
    let peak = growth.peaks.get(&space).map(|peak| (peak, true));
    let others = growth
        .samples
        .iter()
        .chain([&growth.last])
        .map(|state| (state, false));
    let points = peak
        .into_iter()
        .chain(others)
        .map(|(state, is_peak)| Point {
            state,
            total: state.total(space).weight(space),
            is_peak,
        });
    let mut points: Vec<_> = points.collect();
    points.sort_by_key(|point| point.state.at.allocs);
    points
}
