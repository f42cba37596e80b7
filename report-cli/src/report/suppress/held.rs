//! Hides the blocks that a suppressed block holds, as LeakSanitizer does.
//!
//! A record names its owner, except in the dumps of leakshim 0.1.0. Those say only how many bytes
//! each definitely lost record holds, so there this solves a subset sum. If the suppressed records
//! hold 70 bytes and the indirectly lost records have 30, 40 and 200, then the first two are hidden.
//! If several subsets fit, none is.

use super::Suppression;
use leakshim_schema::{Kind, Record};
use std::collections::BTreeMap;
use std::sync::Arc;

/// The search for a set of records gives up after this many steps.
const MAX_STEPS: usize = 1 << 20;

/// `entries` has the `leak:` entry that hides each record. This adds those of the held records.
pub fn hide_held(records: &[Record], entries: &mut [Option<Arc<Suppression>>]) {
    if records.iter().all(|record| record.owner.is_none()) {
        return hide_by_sums(records, entries);
    }
    let owners = records.iter().zip(&*entries);
    let owners = owners.filter(|(record, _)| record.kind == Kind::Definite);
    let hidden: BTreeMap<_, _> = owners
        .filter_map(|(record, entry)| Some((record.stack, entry.clone()?)))
        .collect();
    for (record, entry) in records.iter().zip(entries) {
        let of_owner = || hidden.get(&record.owner?).cloned();
        *entry = entry.take().or_else(of_owner);
    }
}

fn hide_by_sums(records: &[Record], entries: &mut [Option<Arc<Suppression>>]) {
    let holders = records.iter().zip(&*entries);
    let (hidden, shown): (Vec<_>, Vec<_>) = holders
        .filter(|(record, _)| record.kind == Kind::Definite && record.indirect_bytes > 0)
        .partition(|(_, verdict)| verdict.is_some());
    let largest = hidden
        .iter()
        .max_by_key(|(record, _)| record.indirect_bytes);
    let Some(credited) = largest.and_then(|(_, verdict)| (*verdict).clone()) else {
        return;
    };
    let [hidden_bytes, shown_bytes] = [&hidden, &shown].map(|holders| {
        holders
            .iter()
            .map(|(record, _)| record.indirect_bytes)
            .sum()
    });

    let indirect: Vec<usize> = (0..records.len())
        .filter(|&index| records[index].kind == Kind::Indirect && records[index].bytes > 0)
        .collect();
    let sizes: Vec<u64> = indirect.iter().map(|&index| records[index].bytes).collect();
    // With more than the holders account for, some are held from another kind of memory.
    if sizes.iter().sum::<u64>() != hidden_bytes + shown_bytes {
        return;
    }
    // The smaller side is the quicker to find.
    let Some(chosen) = only_subset(&sizes, u64::min(hidden_bytes, shown_bytes)) else {
        return;
    };
    for (&index, is_chosen) in indirect.iter().zip(chosen) {
        if is_chosen == (hidden_bytes <= shown_bytes) {
            entries[index].get_or_insert_with(|| credited.clone());
        }
    }
}

/// Says which sizes add up to `target`, if exactly one subset of them does.
fn only_subset(sizes: &[u64], target: u64) -> Option<Vec<bool>> {
    #[derive(Clone, Copy)]
    struct Way {
        last: usize,
        is_only: bool,
    }
    let start = Way {
        last: 0,
        is_only: true,
    };
    let (mut ways, mut steps) = (BTreeMap::from([(0, start)]), 0);
    for (last, &size) in sizes.iter().enumerate() {
        let Some(room) = target.checked_sub(size) else {
            continue;
        };
        let longer = ways
            .range(..=room)
            .map(|(sum, way)| (sum + size, way.is_only));
        for (sum, is_only) in longer.collect::<Vec<_>>() {
            let known = ways.entry(sum).and_modify(|way| way.is_only = false);
            known.or_insert(Way { last, is_only });
            steps += 1;
        }
        if steps > MAX_STEPS {
            return None;
        }
    }
    ways.get(&target).filter(|way| way.is_only)?;
    let (mut chosen, mut sum) = (vec![false; sizes.len()], target);
    while sum > 0 {
        let last = ways[&sum].last;
        chosen[last] = true;
        sum -= sizes[last];
    }
    Some(chosen)
}

#[cfg(test)]
mod tests {
    use super::only_subset;
    use crate::test_support::seeded;
    use proptest::collection::vec;
    use proptest::prelude::*;

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn agrees_with_trying_every_subset(sizes in vec(1..20_u64, 0..8), target in 0..50_u64) {
            let subsets = (0..1 << sizes.len()).map(|bits: u32| {
                Vec::from_iter((0..sizes.len()).map(|index| bits >> index & 1 == 1))
            });
            let mut fitting = Vec::from_iter(subsets.filter(|chosen| {
                let terms = sizes.iter().zip(chosen).filter(|(_, is_chosen)| **is_chosen);
                terms.map(|(size, _)| size).sum::<u64>() == target
            }));
            let expected = fitting.pop().filter(|_| fitting.is_empty());
            prop_assert_eq!(only_subset(&sizes, target), expected);
        }
    }

    #[test]
    fn a_set_is_chosen_only_if_no_other_has_its_sum() {
        let sizes = [10, 200, 30, 40];
        assert_eq!(only_subset(&sizes, 0), Some(vec![false; 4]));
        assert_eq!(
            only_subset(&sizes, 70),
            Some(vec![false, false, true, true])
        );
        assert_eq!(only_subset(&sizes, 40), None);
        assert_eq!(only_subset(&sizes, 41), None);
    }

    #[test]
    fn a_hard_search_is_given_up() {
        let sizes: Vec<u64> = (0..60).map(|power| 1 << power).collect();
        assert_eq!(only_subset(&sizes, (1 << 59) - 1), None);
    }
}
