//! The unit that the gate judges, and from which findings are made.

use super::test_names::TestNames;
use crate::report::attribution::Attribution;
use crate::report::causes::Cause;
use crate::report::cycles::Cycle;
use crate::report::growth::{GrowingHolder, GrowingSite};
use crate::report::{Amount, Crash, Error, LossRecord, Part, Policy, Report, Space};
use crate::symbolize::Stack;
use leakshim_schema::Kind;
use std::collections::HashMap;

#[derive(Clone, Copy)]
pub enum Evidence<'a> {
    Leak(Space, &'a LossRecord, &'a Part),
    /// Memcheck's context, and one of its parts.
    Error(&'a Error, &'a Error),
    Growth(&'a GrowingHolder, &'a GrowingSite),
    Crash(&'a Crash),
}

#[derive(Clone, Copy)]
pub struct Site<'a> {
    pub report: &'a Report,
    /// The report's position among all.
    pub process: usize,
    pub evidence: Evidence<'a>,
    pub test: Option<&'a str>,
    /// The free that lost it, if `--explain` found one.
    pub cause: Option<&'a Cause>,
    /// Its type is at fault, and so the line that made it stands for the line that lost it.
    pub(super) blames_maker: bool,
}

impl<'a> Site<'a> {
    /// Whole, as it was recorded.
    pub fn stack(&self) -> &'a Stack {
        match self.evidence {
            Evidence::Leak(.., part) => &part.stack,
            Evidence::Error(_, part) => &part.stack,
            Evidence::Growth(_, site) => &site.stack,
            Evidence::Crash(crash) => &crash.stack,
        }
    }

    /// Without what is lost through it. For an error or a crash, `blocks` counts occurrences.
    pub fn amount(&self) -> Amount {
        let times = |blocks| Amount { bytes: 0, blocks };
        match self.evidence {
            Evidence::Leak(.., part) => part.direct,
            Evidence::Growth(_, site) => site.live,
            Evidence::Error(_, part) => times(part.count),
            Evidence::Crash(_) => times(1),
        }
    }

    /// For a leak or for growth.
    pub fn space(&self) -> Option<Space> {
        match self.evidence {
            Evidence::Leak(space, ..) => Some(space),
            Evidence::Growth(_, site) => Some(site.space),
            Evidence::Error(..) | Evidence::Crash(_) => None,
        }
    }

    /// For a leak.
    pub fn space_and_kind(&self) -> Option<(Space, Kind)> {
        match self.evidence {
            Evidence::Leak(space, record, _) => Some((space, record.kind)),
            _ => None,
        }
    }

    pub fn is(&self, kind: Kind) -> bool {
        self.space_and_kind().is_some_and(|(_, own)| own == kind)
    }

    pub fn cycle(&self) -> Option<&'a Cycle> {
        let cycles = &self.report.cycles;
        let may_lead = !cycles.is_empty() && self.is(Kind::Definite);
        may_lead.then(|| cycles.get(&self.stack().key()))?
    }

    pub fn attribution(&self, policy: &Policy) -> Attribution<'a> {
        let (stack, wrappers) = (self.stack(), &policy.wrappers);
        match self.evidence {
            Evidence::Leak(..) => {
                let made = Attribution::of_allocation(stack, wrappers);
                let owner = if self.blames_maker {
                    made.maker
                } else {
                    made.owner
                };
                Attribution { owner, ..made }
            }
            Evidence::Error(..) => Attribution::of_release(stack, wrappers),
            Evidence::Growth(..) => {
                let made = Attribution::of_allocation(stack, wrappers);
                Attribution {
                    owner: made.maker,
                    ..made
                }
            }
            Evidence::Crash(_) => Attribution::innermost(stack, &[]),
        }
    }
}

/// All that is not suppressed, with leaks only of the spaces and kinds that are wanted.
pub fn sites<'a>(reports: &[&'a Report], is_wanted: impl Fn(Space, Kind) -> bool) -> Vec<Site<'a>> {
    let mut sites = Vec::new();
    for (process, &report) in reports.iter().enumerate() {
        let names = TestNames::of(report);
        let mut add = |evidence, cause| {
            let site = Site {
                report,
                process,
                evidence,
                test: None,
                cause,
                blames_maker: false,
            };
            sites.push(Site {
                test: names.of_stack(site.stack()),
                ..site
            });
        };
        let mut causes = HashMap::new();
        for cause in &report.causes {
            causes.extend(
                cause
                    .records
                    .iter()
                    .map(|it| ((it.space, it.number), cause)),
            );
        }
        for section in &report.sections {
            let (space, records) = (section.space, section.records.iter());
            for record in records.filter(|it| it.suppressed.is_none() && is_wanted(space, it.kind))
            {
                let cause = causes.get(&(space, record.number)).copied();
                for part in &record.parts {
                    add(Evidence::Leak(space, record, part), cause);
                }
            }
        }
        for error in report.shown_errors() {
            error
                .parts
                .iter()
                .for_each(|part| add(Evidence::Error(error, part), None));
        }
        for holder in report.growing() {
            let judged = holder.sites.iter().filter(|site| site.is_judged);
            judged.for_each(|site| add(Evidence::Growth(holder, site), None));
        }
        report
            .crash
            .iter()
            .for_each(|crash| add(Evidence::Crash(crash), None));
    }
    sites
}
