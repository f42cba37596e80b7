//! What changed between two checks, site by site.

use super::{Amount, LossRecord, Policy, Report, Space};
use crate::symbolize::CallSite;
use leakshim_schema::Kind;
use std::collections::{BTreeMap, HashMap, HashSet};
use std::rc::Rc;

/// What one side has of a site or a section, by kind.
#[derive(Default)]
pub struct Side(pub BTreeMap<Kind, Amount>);

impl Side {
    fn sum(&self, counts: impl Fn(Kind) -> bool) -> Amount {
        let mut sum = Amount::default();
        for (_, &amount) in self.0.iter().filter(|&(&kind, _)| counts(kind)) {
            sum += amount;
        }
        sum
    }

    pub fn total(&self) -> Amount {
        self.sum(|_| true)
    }

    /// Which block of a lost cycle is the definite one depends on addresses, so both kinds count.
    pub fn lost(&self) -> Amount {
        self.sum(|kind| matches!(kind, Kind::Definite | Kind::Indirect))
    }
}

pub struct Change<'a> {
    /// The site's largest record, on the new side if it has one there.
    pub record: &'a LossRecord,
    /// The report that has that record.
    pub report: &'a Report,
    /// The old, then the new.
    pub sides: [Side; 2],
}

impl Change<'_> {
    /// In bytes, then in blocks.
    pub fn gain(&self) -> (i128, i128) {
        gain(&self.sides)
    }
}

pub fn gain(sides: &[Side; 2]) -> (i128, i128) {
    let [old, new] = sides.each_ref().map(Side::total);
    let minus = |new: u64, old: u64| i128::from(new) - i128::from(old);
    (minus(new.bytes, old.bytes), minus(new.blocks, old.blocks))
}

#[derive(Default)]
pub struct Difference<'a> {
    pub totals: [Side; 2],
    /// The largest gain first, and the largest drop last.
    pub changes: Vec<Change<'a>>,
}

/// A call, in a form that is equal on both sides.
#[derive(Eq, Hash, PartialEq)]
enum Call {
    /// The same file ran both times.
    At(Option<usize>, u64),
    /// A function in a binary that was rebuilt, where lines and addresses have moved.
    In(Option<Rc<str>>, Option<String>),
    /// The same, with no name to go by.
    Within(String),
}

/// Compares the sums of two sets of reports, leaving out what is suppressed.
pub fn compare<'a>(sides: [&'a [Report]; 2], policy: &Policy) -> BTreeMap<Space, Difference<'a>> {
    let replaced = replaced_objects(sides);
    let compared = policy.compared_frames(policy.leak_resolution);
    let mut differences = BTreeMap::<Space, Difference<'a>>::new();
    let mut places = HashMap::new();
    for (side, reports) in sides.into_iter().enumerate() {
        let sections = |report: &'a Report| report.sections.iter().map(move |it| (report, it));
        for (report, section) in reports.iter().flat_map(sections) {
            let Difference { totals, changes } = differences.entry(section.space).or_default();
            for record in &section.records {
                let is_chosen = policy
                    .show_leak_kinds
                    .is_none_or(|kinds| kinds.contains(record.kind));
                if record.suppressed.is_some() || !is_chosen {
                    continue;
                }
                let stack = record.stack.cut(compared);
                let calls: Vec<_> = stack
                    .callers()
                    .iter()
                    .chain(stack.python_sites())
                    .flat_map(|site| calls(site, &replaced))
                    .collect();
                let key = (
                    section.space,
                    record.device,
                    stack.function().to_owned(),
                    calls,
                );
                let place = *places.entry(key).or_insert_with(|| {
                    changes.push(Change {
                        record,
                        report,
                        sides: Default::default(),
                    });
                    changes.len() - 1
                });
                (changes[place].record, changes[place].report) = (record, report);
                for sums in [&mut totals[side], &mut changes[place].sides[side]] {
                    *sums.0.entry(record.kind).or_default() += record.direct;
                }
            }
        }
    }
    for Difference { changes, .. } in differences.values_mut() {
        changes.retain(
            |Change {
                 sides: [old, new], ..
             }| old.total() != new.total() || old.lost() != new.lost(),
        );
        changes.sort_by_key(|change| std::cmp::Reverse(change.gain()));
    }
    differences
}

/// The binaries that were rebuilt between the two sides: those that only one side has. If only one
/// side has extra binaries, it merely loaded more libraries, and none counts as rebuilt.
fn replaced_objects(sides: [&[Report]; 2]) -> HashSet<usize> {
    let [old, new] = sides.map(|reports| {
        let sections = reports.iter().flat_map(|report| &report.sections);
        let records = sections.flat_map(|section| &section.records);
        let sites = records.flat_map(|record| record.stack.callers());
        sites
            .filter_map(|site| site.key().0)
            .collect::<HashSet<_>>()
    });
    if old.is_subset(&new) || new.is_subset(&old) {
        return HashSet::new();
    }
    &old ^ &new
}

fn calls(site: &CallSite, replaced: &HashSet<usize>) -> Vec<Call> {
    let Some(object) = site
        .object
        .as_ref()
        .filter(|object| replaced.contains(&object.id))
    else {
        let (object, offset) = site.key();
        return vec![Call::At(object, offset)];
    };
    let calls = site.frames().map(|frame| match &frame.symbol.function {
        None => Call::Within(object.file_name().to_owned()),
        name => Call::In(name.clone(), frame.symbol.file().map(str::to_owned)),
    });
    calls.collect()
}
