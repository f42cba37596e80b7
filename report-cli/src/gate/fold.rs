//! Makes one finding of the records that differ only inside a library. One call of `MPI_Init`
//! would otherwise be a hundred findings that read alike.

use crate::report::{Generate, Merged, MergedSection, Policy, Report};
use crate::symbolize::{Stack, authorship, names};
use leakshim_schema::Kind;
use std::collections::HashMap;
use std::mem::take;

/// The reports, merged by the user's own frames.
pub fn merged<'a>(reports: &'a [&'a Report], policy: &Policy) -> Merged<'a> {
    let mut merged = Merged::new(reports);
    // A generated suppression matches one whole stack, so each stack needs its own.
    if policy.suppressions.gen_suppressions != Generate::All {
        merged.sections.iter_mut().for_each(fold);
    }
    merged
}

/// The allocator, the library function that the user called, and the stack from there on.
fn key(stack: &Stack) -> impl Eq + std::hash::Hash + use<> {
    let frames = authorship::frames(stack);
    let first = frames.iter().position(|(_, is_own)| *is_own).unwrap_or(1);
    let called = names::plain(frames[first - 1].0.symbol);
    let rest = frames[first..].iter();
    let rest = Vec::from_iter(rest.map(|(frame, _)| frame.site.key()));
    (stack.function().to_owned(), called, rest)
}

fn fold(section: &mut MergedSection) {
    let mut places = HashMap::new();
    let (records, shares) = (&mut section.total.records, &mut section.shares);
    // Records are visited largest first, so a folded finding shows the stack of its largest.
    for (record, more) in take(records).into_iter().zip(take(shares)).rev() {
        // Reachable blocks are many and seldom judged, so their frames are not named for this.
        let is_folded = record.suppressed.is_none() && record.kind != Kind::Reachable;
        let site = is_folded.then(|| {
            (
                record.kind,
                record.cuda.resource,
                record.cuda.reclaimed,
                key(&record.stack),
            )
        });
        let place = site.map(|site| *places.entry(site).or_insert(records.len()));
        match place.filter(|&place| place < records.len()) {
            Some(place) => {
                records[place].absorb(&record);
                shares[place].extend(more);
            }
            None => {
                records.push(record);
                shares.push(more);
            }
        }
    }
    for shares in shares {
        shares.sort_by_key(|share| share.process);
        shares.dedup_by(|later, first| {
            let is_same = later.process == first.process;
            if is_same {
                first.amount += later.amount;
            }
            is_same
        });
    }
}
