//! Decides which findings fail and which are tolerated, and whether every process was checked.

use super::baseline::Baseline;
use super::comparison::{self, BaselineState, Comparison};
use super::packages;
use super::rules::{FailOnGrowth, Rules};
use super::signature::{LeakClass, Signature, Subject};
use super::tools::Tools;
use crate::findings::{self, Evidence, Finding, Site};
use crate::pipeline::{Analysis, Unchecked};
use crate::report::growth::Fate;
use crate::report::{Amount, Policy, Report, Space};
use leakshim_schema::Kind;
use std::cmp::Reverse;
use std::collections::BTreeMap;

#[derive(Clone, Copy, Debug, Eq, PartialEq, serde::Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    Passed = 0,
    Failed = 1,
    Unchecked = 2,
}

#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd, serde::Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Standing {
    Fails,
    WithinBudget,
    InBaseline,
    /// Its kind is shown and not judged.
    Shown,
    /// It is a shell utility's or a build tool's.
    #[serde(rename = "shown")]
    OfTool,
    /// It is a trifle that an installed Python package loses.
    #[serde(rename = "shown")]
    OfPackage,
}

/// The sites of one cause that have one standing. A known leak with a new caller is two of these.
pub struct Judged<'a> {
    pub finding: Finding<'a>,
    pub standing: Standing,
    /// `None` where there is no baseline to compare with. `New` if any site is.
    pub baseline_state: Option<BaselineState>,
}

/// A process that was not checked, or whose check was incomplete.
pub struct CoverageGap {
    pub process: Unchecked,
    pub is_allowed: bool,
}

#[derive(Clone, Copy, serde::Serialize)]
pub struct Budget {
    #[serde(rename = "memory")]
    pub space: Space,
    pub limit: u64,
    pub used: u64,
}

pub struct Verdict<'a> {
    pub reports: &'a [&'a Report],
    /// Those that fail first, and large before small.
    pub findings: Vec<Judged<'a>>,
    pub gaps: Vec<CoverageGap>,
    /// Other reasons why the verdict cannot be trusted, a sentence each. They give status 2.
    pub obstacles: Vec<String>,
    /// Other reasons to fail, a sentence each.
    pub failures: Vec<String>,
    pub budgets: Vec<Budget>,
    /// The baseline's entries that no process has any more.
    pub gone: Vec<(Signature, Amount)>,
    /// The sites that fail unless a baseline or a budget excuses them.
    pub judged: Vec<Site<'a>>,
}

impl<'a> Verdict<'a> {
    pub fn new(
        reports: &'a [&'a Report],
        unchecked: &[&Unchecked],
        analysis: &Analysis,
        rules: &Rules,
        baseline: Option<&Baseline>,
    ) -> Self {
        let incomplete = reports.iter().filter_map(|it| incomplete(it));
        let gaps = unchecked.iter().copied().cloned().chain(incomplete);
        let gaps = gaps.map(|process| CoverageGap {
            is_allowed: rules.allows(&process),
            process,
        });
        let mut verdict = Self {
            reports,
            findings: Vec::new(),
            gaps: gaps.collect(),
            obstacles: analysis.unreadable.clone(),
            failures: Vec::new(),
            budgets: Vec::new(),
            gone: Vec::new(),
            judged: Vec::new(),
        };
        if reports.is_empty() && verdict.outcome() != Outcome::Unchecked {
            verdict.obstacles.push("No process was checked.".to_owned());
        }
        for report in reports
            .iter()
            .filter(|report| rules.fail_on_growth.is_some() && report.growth.is_none())
        {
            let path = report.path.display();
            verdict.obstacles.push(format!(
                "{path} cannot show growth: it was recorded without --growth."
            ));
        }
        let unrecorded = analysis.unrecorded(reports.iter().copied());
        verdict.obstacles.extend(unrecorded);
        verdict.judge(analysis, rules, baseline);
        verdict
    }

    fn judge(&mut self, analysis: &Analysis, rules: &Rules, baseline: Option<&Baseline>) {
        let policy = &analysis.policy;
        let is_wanted = |space: Space, kind| {
            let is_note = !policy.judges(space) && kind >= Kind::Indirect;
            is_note || fails(space, kind, policy, rules) || policy.shows(space, kind)
        };
        let mut sites = findings::sites(self.reports, is_wanted);
        // Growth that nothing holds is judged as the leak that it is, unless that kind is let pass.
        sites.retain(|site| match site.evidence {
            Evidence::Growth(_, it) => !it.leak.is_some_and(|kind| {
                fails(it.space, kind, policy, rules)
                    || rules.fail_on_growth.is_none()
                    || !policy.judges(it.space)
            }),
            _ => true,
        });
        let causes = findings::causes(&mut sites, policy);
        let tools = match rules.judge_all {
            true => Tools::none(),
            false => Tools::among(
                self.reports,
                analysis.started_pid.zip(analysis.started_as.as_deref()),
            ),
        };
        let trifles = (!rules.judge_all).then(|| packages::trifles(&sites, &causes));
        let standings =
            Vec::from_iter(sites.iter().zip(&causes).map(|(site, cause)| {
                match standing(site, &tools, policy, rules) {
                    Standing::Fails if trifles.iter().any(|it| it.contains(cause)) => {
                        Standing::OfPackage
                    }
                    standing => standing,
                }
            }));
        let judged = sites
            .iter()
            .zip(&standings)
            .filter(|(_, it)| **it == Standing::Fails);
        self.judged = judged.map(|(&site, _)| site).collect();
        let comparison = Comparison::new(&self.judged, baseline);
        self.charge_budgets(rules, &comparison);
        self.gone = comparison.gone;
        // Without `--fail-on`, nothing has been compared with such an entry.
        self.gone.retain(
            |(entry, _)| !matches!(entry.subject, Subject::Leak(space, _) if !policy.judges(space)),
        );

        let (mut states, mut groups) = (comparison.states.into_iter(), BTreeMap::new());
        let mut notes = Vec::new();
        for ((site, mut standing), cause) in sites.into_iter().zip(standings).zip(causes) {
            if standing == Standing::Shown && site.space().is_some_and(Space::is_system) {
                notes.push((site, cause));
                continue;
            }
            let state = (standing == Standing::Fails)
                .then(|| states.next()?)
                .flatten();
            if state == Some(BaselineState::Known) {
                standing = Standing::InBaseline;
            } else if standing == Standing::Fails && self.is_within_budget(&site) {
                standing = Standing::WithinBudget;
            }
            let (members, worst) = groups
                .entry((cause, standing))
                .or_insert((Vec::new(), state));
            members.push(site);
            *worst = if state == Some(BaselineState::New) {
                state
            } else {
                *worst
            };
        }
        // A lost `DIR` and its descriptor are one finding, although only the block is judged.
        for (site, cause) in notes {
            let mut alike = groups.range((cause, Standing::Fails)..=(cause, Standing::Shown));
            let key = alike
                .next()
                .map_or((cause, Standing::Shown), |(&key, _)| key);
            groups.entry(key).or_default().0.push(site);
        }
        let findings = groups
            .into_iter()
            .map(|((_, standing), (sites, baseline_state))| Judged {
                finding: Finding::new(sites),
                standing,
                baseline_state,
            });
        self.findings = findings.collect();
        self.findings.sort_by_cached_key(|judged| {
            let Amount { bytes, blocks } = judged.finding.size();
            (judged.standing, Reverse((bytes, blocks)))
        });
    }

    fn charge_budgets(&mut self, rules: &Rules, comparison: &Comparison) {
        let is_used = |space| self.reports.iter().any(|it| it.dump.heap(space).is_some());
        for space in Space::ALL.into_iter().filter(|&space| is_used(space)) {
            let classes = [LeakClass::Lost, LeakClass::Possible, LeakClass::Reachable];
            let excess = classes.map(|class| comparison.excess.get(&Subject::Leak(space, class)));
            let sum = excess
                .into_iter()
                .flatten()
                .copied()
                .fold(Amount::default(), Amount::plus);
            let used = sum.weight(space);
            self.budgets
                .extend(
                    rules
                        .budgets
                        .limit(space)
                        .map(|limit| Budget { space, limit, used }),
                );
        }
    }

    fn is_within_budget(&self, site: &Site<'_>) -> bool {
        let space = site.space_and_kind().map(|(space, _)| space);
        self.budgets
            .iter()
            .any(|budget| Some(budget.space) == space && budget.used <= budget.limit)
    }

    /// The baseline with which this run would just pass.
    pub fn today(&self) -> Baseline {
        comparison::baseline_for(&self.judged)
    }

    pub fn with(&self, standing: Standing) -> impl Iterator<Item = &Judged<'a>> {
        let findings = self.findings.iter();
        findings.filter(move |finding| finding.standing == standing)
    }

    pub fn outcome(&self) -> Outcome {
        if !self.obstacles.is_empty() || self.gaps.iter().any(|gap| !gap.is_allowed) {
            Outcome::Unchecked
        } else if !self.failures.is_empty() || self.with(Standing::Fails).next().is_some() {
            Outcome::Failed
        } else {
            Outcome::Passed
        }
    }
}

fn incomplete(report: &Report) -> Option<Unchecked> {
    let (process, reasons) = (&report.dump.process, &report.dump.incomplete);
    (!report.is_complete()).then(|| Unchecked {
        pid: process.pid,
        program: process.executable.clone(),
        command: process.command.clone(),
        reason: format!("Its check was incomplete: {}", reasons.join(" ")),
        ppid: process.ppid,
        forked: process.forked,
    })
}

fn fails(space: Space, kind: Kind, policy: &Policy, rules: &Rules) -> bool {
    match rules
        .errors_for_device_leak_kinds
        .filter(|_| space.info().is_cuda)
    {
        Some(kinds) => kinds.contains(kind),
        None => policy.is_error(space, kind),
    }
}

/// A site's standing before the baseline and the budgets are applied.
fn standing(site: &Site<'_>, tools: &Tools, policy: &Policy, rules: &Rules) -> Standing {
    let fails = match site.evidence {
        Evidence::Crash(_) => policy.fails_on_crash(),
        _ if tools.excuse(site) => return Standing::OfTool,
        Evidence::Leak(space, record, _) => fails(space, record.kind, policy, rules),
        Evidence::Error(..) => true,
        Evidence::Growth(_, site) if !policy.judges(site.space) => false,
        Evidence::Growth(holder, _) => match holder.fate {
            Fate::Kept | Fate::Lost => rules.fail_on_growth.is_some(),
            Fate::Freed => rules.fail_on_growth == Some(FailOnGrowth::All),
            Fate::Used => false,
        },
    };
    if fails {
        Standing::Fails
    } else {
        Standing::Shown
    }
}
