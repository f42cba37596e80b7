//! Decides which findings fail and which are tolerated, and whether every process was checked.

use super::baseline::Baseline;
use super::pairing::{AmountsByProcess, Pairing};
use super::rules::Rules;
use super::signature::{LeakClass, Signature, Subject, fault_name};
use crate::pipeline::{Analysis, Unchecked};
use crate::report::growth::GrowingSite;
use crate::report::{Amount, Error, LossRecord, Merged, Report, Section, Share, Space};
use crate::symbolize::Stack;
use std::collections::{BTreeMap, HashMap};

#[derive(Clone, Copy, Debug, Eq, PartialEq, serde::Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    Passed = 0,
    Failed = 1,
    Unchecked = 2,
}

#[derive(Clone, Copy)]
pub enum Evidence<'a> {
    Leak(&'a Section, &'a LossRecord),
    Error(&'a Error),
    /// As the first process that has it saw it.
    Growth(&'a GrowingSite),
}

/// How a site compares with the baseline, in the process that has most of it.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum BaselineState {
    New,
    Larger { was: Amount, is: Amount },
    Known,
}

#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd, serde::Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Standing {
    Fails,
    WithinBudget,
    InBaseline,
    /// Its kind is shown and not judged.
    Shown,
}

/// One leak or error, over all the processes that have it.
pub struct Finding<'a> {
    pub evidence: Evidence<'a>,
    pub stack: &'a Stack,
    pub shares: &'a [Share],
    pub signature: Signature,
    pub standing: Standing,
    /// `None` where there is no baseline to compare with.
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
    pub merged: &'a Merged<'a>,
    /// Those that fail first, and then errors before leaks and large leaks before small.
    pub findings: Vec<Finding<'a>>,
    pub gaps: Vec<CoverageGap>,
    /// Other reasons why the verdict cannot be trusted, a sentence each. They give status 2.
    pub obstacles: Vec<String>,
    /// Other reasons to fail, a sentence each.
    pub failures: Vec<String>,
    pub budgets: Vec<Budget>,
    /// The baseline's entries that no process has any more.
    pub gone: Vec<(Signature, Amount)>,
    /// The baseline with which this run would just pass.
    pub today: Baseline,
}

impl<'a> Verdict<'a> {
    pub fn new(
        merged: &'a Merged<'a>,
        unchecked: &[&Unchecked],
        analysis: &Analysis,
        rules: &Rules,
        baseline: Option<&Baseline>,
    ) -> Self {
        let incomplete = merged.reports.iter().filter_map(|it| incomplete(it));
        let gaps = unchecked.iter().copied().cloned().chain(incomplete);
        let gaps = gaps.map(|process| CoverageGap {
            is_allowed: rules.allows(&process),
            process,
        });
        let mut verdict = Self {
            merged,
            findings: findings(merged, analysis, rules),
            gaps: gaps.collect(),
            obstacles: analysis.unreadable.clone(),
            failures: Vec::new(),
            budgets: Vec::new(),
            gone: Vec::new(),
            today: Baseline::default(),
        };
        if merged.reports.is_empty() && verdict.outcome() != Outcome::Unchecked {
            verdict.obstacles.push("No process was checked.".to_owned());
        }
        for report in merged
            .reports
            .iter()
            .filter(|report| rules.fail_on_growth && report.growth.is_none())
        {
            let path = report.path.display();
            verdict.obstacles.push(format!(
                "{path} cannot show growth: it was recorded without --growth."
            ));
        }
        let mut amounts = verdict.amounts_by_process();
        for (signature, processes) in &amounts {
            let most = processes.values().copied().reduce(Amount::most);
            verdict
                .today
                .0
                .extend(most.map(|it| (signature.clone(), it)));
        }
        if let Some(baseline) = baseline {
            verdict.compare(baseline, &mut amounts);
        }
        verdict.apply_budgets(rules, &amounts);
        verdict.findings.sort_by_key(|finding| {
            let size = match finding.evidence {
                Evidence::Leak(_, record) => (record.total_bytes(), record.direct.blocks),
                Evidence::Growth(site) => (site.live.bytes, site.live.blocks),
                Evidence::Error(error) => (u64::MAX, error.count),
            };
            (finding.standing, std::cmp::Reverse(size))
        });
        verdict
    }

    fn judged(&mut self) -> impl Iterator<Item = &mut Finding<'a>> {
        let findings = self.findings.iter_mut();
        findings.filter(|finding| finding.standing == Standing::Fails)
    }

    fn amounts_by_process(&self) -> AmountsByProcess {
        let mut amounts = AmountsByProcess::new();
        for finding in self.with(Standing::Fails) {
            let processes = amounts.entry(finding.signature.clone()).or_default();
            for share in finding.shares {
                let held = processes.entry(share.process).or_default();
                *held = held.plus(share.amount);
            }
        }
        amounts
    }

    /// Leaves in `amounts` only what exceeds the baseline.
    fn compare(&mut self, baseline: &Baseline, amounts: &mut AmountsByProcess) {
        let Pairing { allowed, spare, .. } = Pairing::new(baseline, &self.today, amounts);
        let gone = spare.into_iter().map(|(old, was)| (old.clone(), was));
        self.gone = gone.collect();

        let mut states = HashMap::new();
        for (site, was) in allowed {
            let is = self.today.0[site];
            let baseline_state = match is.most(was) == was {
                true => BaselineState::Known,
                false => BaselineState::Larger { was, is },
            };
            states.insert(site.clone(), baseline_state);
            for held in amounts
                .get_mut(site)
                .into_iter()
                .flat_map(BTreeMap::values_mut)
            {
                held.bytes = held.bytes.saturating_sub(was.bytes);
                held.blocks = held.blocks.saturating_sub(was.blocks);
            }
        }
        for finding in self.judged() {
            let baseline_state = states.get(&finding.signature).copied();
            finding.baseline_state = baseline_state.or(Some(BaselineState::New));
            if baseline_state == Some(BaselineState::Known) {
                finding.standing = Standing::InBaseline;
            }
        }
    }

    fn apply_budgets(&mut self, rules: &Rules, excess: &AmountsByProcess) {
        for section in &self.merged.sections {
            let space = section.total.space;
            let Some(limit) = rules.budgets.limit(space) else {
                continue;
            };
            let is_here = |it: &Signature| matches!(it.subject, Subject::Leak(m, class) if m == space && class != LeakClass::Growing);
            let sites = excess.iter().filter(|(signature, _)| is_here(signature));
            let amounts = sites.flat_map(|(_, processes)| processes.values().copied());
            let sum = amounts.fold(Amount::default(), Amount::plus);
            let used = sum.weight(space);
            self.budgets.push(Budget { space, limit, used });
            if used <= limit {
                let excused = self.judged().filter(|finding| is_here(&finding.signature));
                excused.for_each(|finding| finding.standing = Standing::WithinBudget);
            }
        }
    }

    pub fn with(&self, standing: Standing) -> impl Iterator<Item = &Finding<'a>> {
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

fn findings<'a>(merged: &'a Merged<'_>, analysis: &Analysis, rules: &Rules) -> Vec<Finding<'a>> {
    let finding = |evidence, subject, stack, shares, standing| Finding {
        evidence,
        stack,
        shares,
        signature: Signature::new(subject, stack),
        standing,
        baseline_state: None,
    };
    let mut findings = Vec::new();
    for (error, shares) in &merged.errors {
        if error.suppressed.is_none() {
            let (evidence, subject) = (Evidence::Error(error), Subject::Error(fault_name(error)));
            findings.push(finding(
                evidence,
                subject,
                &error.stack,
                &shares[..],
                Standing::Fails,
            ));
        }
    }
    for section in &merged.sections {
        let (total, space) = (&section.total, section.total.space);
        let for_device = rules.errors_for_device_leak_kinds;
        let for_device = for_device.filter(|_| space.info().is_cuda);
        for (record, shares) in total.records.iter().zip(&section.shares) {
            let fails = match for_device {
                Some(kinds) => kinds.contains(record.kind),
                None => analysis.policy.is_error(record.kind),
            };
            let standing = match fails {
                _ if record.suppressed.is_some() => continue,
                true => Standing::Fails,
                false if analysis.policy.shows(space, record.kind) => Standing::Shown,
                false => continue,
            };
            let (evidence, class) = (Evidence::Leak(total, record), LeakClass::of(record.kind));
            let subject = Subject::Leak(space, class);
            findings.push(finding(evidence, subject, &record.stack, shares, standing));
        }
    }
    for (site, shares) in &merged.growing {
        let subject = Subject::Leak(site.space, LeakClass::Growing);
        let standing = if rules.fail_on_growth {
            Standing::Fails
        } else {
            Standing::Shown
        };
        findings.push(finding(
            Evidence::Growth(site),
            subject,
            &site.stack,
            shares,
            standing,
        ));
    }
    findings
}
