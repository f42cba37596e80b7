//! Finds the holders that keep growing.
//!
//! What a holder keeps is judged in three rounds: each stack, then each line with its remaining
//! stacks, and then all that remains. So a small leak shows beside a large cache in one structure, and
//! so does a cache that gets one block from each of many lines.

use super::holder::{GrowingHolder, GrowingSite, Suppressor};
use super::parts::{self, Line, Owner, Part, weight};
use super::python;
use super::series::{Series, between};
use super::trend::{Climb, Fate, LEAST_STEPS};
use crate::groups::groups;
use crate::report::attribution::Place;
use crate::report::holders::Holders;
use crate::report::{Amount, Policy, Section, Space, Suppression};
use crate::symbolize::Stacks;
use leakshim_schema::{Histories, History, Kind};
use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::sync::Arc;

/// What a part may have in common with those that it replaced.
#[derive(Eq, Hash, PartialEq)]
enum Likeness<'a> {
    Owner(Owner<'a>),
    Line(Line<'a>),
    /// The function that made the blocks, and their size.
    Blocks(Space, &'a str, u64),
}

impl<'a> Likeness<'a> {
    fn of(part: &Part<'a>) -> [Self; 3] {
        let (Line(space, places), high) = (&part.line, part.history.course.high);
        let (Place::Line(.., function) | Place::Address(function, _) | Place::Function(function)) =
            places[places.len() - 1];
        [
            Self::Owner(part.owner.clone()),
            Self::Line(part.line.clone()),
            Self::Blocks(*space, function, high.bytes / high.blocks.max(1)),
        ]
    }
}

struct Judge<'a> {
    run: &'a Histories,
    parts: Vec<Part<'a>>,
    /// The parts that have lost a fifth or more of what they once had.
    shrunk: HashMap<Likeness<'a>, Vec<usize>>,
}

pub fn holders(
    run: &Histories,
    sections: &[Section],
    stacks: &Stacks,
    holders: &Holders,
    policy: &Policy,
) -> Vec<GrowingHolder> {
    let judge = Judge::new(run, parts::all(run, stacks, holders, policy));
    let parts = &judge.parts;
    let (mut suppressor, mut leaks) = (Suppressor::new(policy), HashMap::new());
    for section in sections {
        for record in section
            .records
            .iter()
            .filter(|it| it.kind >= Kind::Indirect)
        {
            let keys = record
                .parts
                .iter()
                .map(|it| (section.space, it.stack.key()));
            leaks.extend(keys.map(|key| (key, record)));
        }
    }
    let leak = |part: &Part<'_>| {
        let is_lost = matches!(part.owner, Owner::Nothing(_));
        is_lost.then(|| leaks.get(&(part.line.0, part.stack.key())))?
    };
    let suppressions: Vec<Option<Arc<Suppression>>> = Vec::from_iter(parts.iter().map(|part| {
        let of_leak = leak(part).and_then(|record| record.suppressed.clone());
        of_leak.or_else(|| suppressor.of(part.stack))
    }));

    let risen = (0..parts.len()).filter(|&index| parts[index].history.course.steps > 0);
    let mut found = Vec::new();
    // What is only a note must not decide whether the rest of its holder grows.
    let is_note = |index: usize| !policy.judges(parts[index].line.0);
    for members in groups(risen, |it| {
        (&parts[it].owner, suppressions[it].is_some(), is_note(it))
    }) {
        for (fate, judged, companions) in judge.holder(&members) {
            let all = Vec::from_iter(judged.iter().chain(&companions).copied());
            let sites = all.iter().enumerate().map(|(position, &index)| {
                let part = &parts[index];
                GrowingSite {
                    suppressed: suppressions[index].clone(),
                    leak: leak(part).map(|record| record.kind),
                    is_judged: position < judged.len(),
                    ..GrowingSite::of_part(part, fate, policy)
                }
            });
            let (root, fate) = match &parts[members[0]].owner {
                Owner::Root(root) => (Some(root.clone()), fate),
                Owner::Nothing(_) => (None, Fate::Lost),
                Owner::Unknown(_) => (None, fate),
            };
            let mut holder = GrowingHolder::new(root, fate, sites.collect(), policy);
            holder.timelines = judge.timelines(&all);
            found.extend((!python::is_noise(&holder)).then_some(holder));
        }
    }
    found
}

impl<'a> Judge<'a> {
    fn new(run: &'a Histories, parts: Vec<Part<'a>>) -> Self {
        let mut shrunk: HashMap<_, Vec<_>> = HashMap::new();
        for (index, part) in parts.iter().enumerate() {
            if part.series.at(u64::MAX) < part.series.most(0, u64::MAX) * 0.8 {
                for likeness in Likeness::of(part) {
                    shrunk.entry(likeness).or_default().push(index);
                }
            }
        }
        Self { run, parts, shrunk }
    }

    /// For each fate, the parts that grow, and the others that gained meanwhile.
    fn holder(&self, members: &[usize]) -> Vec<(Fate, Vec<usize>, Vec<usize>)> {
        let mut growing: BTreeMap<Fate, Vec<usize>> = BTreeMap::new();
        let mut round = |groups: Vec<Vec<usize>>| {
            let mut rest = Vec::new();
            for group in groups {
                match self
                    .fate(&group)
                    .filter(|&fate| !self.is_outvoted(&group, fate, members))
                {
                    Some(fate) => growing.entry(fate).or_default().extend(group),
                    None => rest.extend(group),
                }
            }
            rest
        };
        let part = |index: usize| &self.parts[index];
        let stacks = groups(members.iter().copied(), |it| {
            (part(it).line.0, part(it).stack.key())
        });
        let rest = round(stacks);
        let mut rest = round(groups(rest, |it| &part(it).line));
        let remainder = self.without_fixed(&rest);
        if round(vec![remainder.clone()]).is_empty() {
            let taken = HashSet::<usize>::from_iter(remainder);
            rest.retain(|index| !taken.contains(index));
        }
        let with_companions = growing.into_iter().map(|(fate, judged)| {
            let climb = self.climb(&judged);
            let lines = HashSet::<_>::from_iter(judged.iter().map(|&it| &part(it).line));
            let kind = |it: usize| part(it).line.kind_of_block(part(it).history.course.high);
            let kinds = HashSet::<_>::from_iter(judged.iter().map(|&it| kind(it)));
            let is_companion = |&mut index: &mut usize| {
                let History { course, site, .. } = part(index).history;
                let is_freed = weight(site.live) < weight(course.high) / 2.0;
                let is_late = course.steps > 1 && course.last_step.allocs >= climb.time_at(1, 3);
                let is_alike = lines.contains(&part(index).line) || kinds.contains(&kind(index));
                is_freed == (fate == Fate::Freed) && (is_late || is_alike)
            };
            (fate, judged, rest.extract_if(.., is_companion).collect())
        });
        with_companions.collect()
    }

    /// Leaves out what was complete early and is larger than all that came later, such as a buffer.
    fn without_fixed(&self, members: &[usize]) -> Vec<usize> {
        let course = |index: usize| &self.parts[index].history.course;
        let early = self.climb(members).time_at(1, 4);
        let is_early = |index: usize| course(index).last_step.allocs <= early;
        let later = members.iter().filter(|&&it| !is_early(it));
        let later: f64 = later.map(|&it| weight(course(it).high)).sum();
        let is_fixed = |index: usize| is_early(index) && weight(course(index).high) > later / 2.0;
        members
            .iter()
            .copied()
            .filter(|&it| !is_fixed(it))
            .collect()
    }

    fn climb(&self, members: &[usize]) -> Climb {
        let parts = || members.iter().map(|&index| &self.parts[index]);
        let courses = || parts().map(|part| &part.history.course);
        let latest = courses().max_by_key(|course| course.last_step);
        let levels = parts().map(|part| weight(part.history.site.live) * part.share);
        Climb {
            series: Series::sum(parts().map(|part| &part.series)),
            steps: courses().fold(0, |sum, course| sum.saturating_add(course.steps)),
            first_step: courses().map(|it| it.first_step).min().unwrap_or_default(),
            last_step: latest.map(|course| course.last_step).unwrap_or_default(),
            last_steps: latest.filter(|it| it.steps >= LEAST_STEPS).map(|course| {
                let last = [course.last_step.allocs, weight(course.high) as u64];
                [course.previous_step, last]
            }),
            level: levels.sum(),
            is_mixed: parts().any(|part| part.line != self.parts[members[0]].line),
            is_on_host: parts().all(|part| part.line.0 == Space::Host),
        }
    }

    fn fate(&self, members: &[usize]) -> Option<Fate> {
        let steps = members
            .iter()
            .map(|&it| self.parts[it].history.course.steps);
        (steps.fold(0, u64::saturating_add) >= LEAST_STEPS).then_some(())?;
        let climb = self.climb(members);
        climb
            .judge(self.run)
            .filter(|_| !self.replaces_others(members, &climb))
    }

    /// When a bounded cache is filled from many lines, the latest lines seem to grow. Together with
    /// those that they replaced, they are no larger than before.
    fn replaces_others(&self, members: &[usize], climb: &Climb) -> bool {
        let (start, late) = (climb.first_step.allocs, climb.time_at(2, 3));
        let end = climb.last_step.allocs.saturating_sub(1);
        let gain_since = |time| climb.series.at(end) - climb.series.least(time, end);
        let likenesses = members.iter().flat_map(|&it| Likeness::of(&self.parts[it]));
        let likenesses = HashSet::<_>::from_iter(likenesses);
        let alike = likenesses.iter().filter_map(|it| self.shrunk.get(it));
        let mut alike = BTreeSet::from_iter(alike.flatten());
        members.iter().for_each(|member| _ = alike.remove(member));
        // What is far larger was not replaced by this.
        let limit = gain_since(start) * 4.0;
        let alike = alike.into_iter().map(|&index| &self.parts[index].series);
        let alike = Vec::from_iter(alike.filter(|series| {
            let most = series.most(0, end);
            most <= limit && series.at(end) < most * 0.8
        }));
        if alike.is_empty() {
            return false;
        }
        let all = Series::sum(alike.into_iter().chain([&climb.series]));
        let top = all.at(end).max(all.at(climb.last_step.allocs));
        top - all.most(0, late) <= gain_since(late) / 2.0
    }

    /// A container's array takes a step only now and then, so it is not soon seen to have stopped. The
    /// elements that grew along with it know better.
    fn is_outvoted(&self, group: &[usize], fate: Fate, holder: &[usize]) -> bool {
        let array = self.climb(group);
        let (middle, end) = (array.time_at(1, 2), array.last_step.allocs);
        let usual = end.saturating_sub(array.first_step.allocs) / array.steps.max(1);
        let last = array
            .last_steps
            .map_or(0, |[before, _]| end.saturating_sub(before[0]));
        let pause = usual.max(last);
        holder.iter().any(|&index| {
            let Part {
                history, series, ..
            } = &self.parts[index];
            history.course.steps / 4 >= array.steps
                && history
                    .course
                    .last_step
                    .allocs
                    .saturating_add(pause.saturating_mul(3))
                    >= end
                && series.at(middle) > 0.0
                && series.most(middle, end) >= series.at(middle) * 1.25
                && series.least(middle, end) >= series.at(middle) * 0.9
                && self.climb(&[index]).judge(self.run) != Some(fate)
        })
    }

    fn timelines(&self, members: &[usize]) -> BTreeMap<Space, Vec<(u64, u64)>> {
        const POINTS: usize = 96;
        let start = self.climb(members).first_step.allocs.saturating_sub(1);
        let of_space = |members: Vec<usize>| {
            let space = self.parts[members[0]].line.0;
            let highs = members.iter().map(|&it| self.parts[it].history.course.high);
            let high = highs.fold(Default::default(), Amount::plus);
            let scale = high.weight(space) as f64 / weight(high).max(1.0);
            let series = self.climb(&members).series;
            let end = self.run.until.allocs;
            let times = (0..=POINTS).map(|point| between(start, end, point, POINTS));
            let mut points =
                Vec::from_iter(times.map(|it| (it, (series.at(it) * scale).round() as u64)));
            points.dedup();
            (space, points)
        };
        let spaces = groups(members.iter().copied(), |it| self.parts[it].line.0);
        spaces.into_iter().map(of_space).collect()
    }
}
