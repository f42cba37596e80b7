//! Checks that the program asks for, and the figures that it gets back. May be entered anywhere.

use super::check::{self, Requester};
use crate::python::frames;
use leakshim_schema::{Dump, Ending, Kind, Origin, Reason, Space};
use std::cell::Cell;

/// `leakshim_amount`.
#[derive(Clone, Copy, Default)]
#[repr(C)]
struct Amount {
    bytes: u64,
    blocks: u64,
}

/// `leakshim_verdicts`.
#[derive(Clone, Copy, Default)]
#[repr(C)]
struct Verdicts {
    definite: Amount,
    indirect: Amount,
    possible: Amount,
    reachable: Amount,
}

/// `leakshim_totals`. No suppression is applied, as that takes symbols.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Totals([Verdicts; Space::IN_C_API.len()]);

#[derive(Clone, Copy)]
pub struct Outcome {
    pub totals: Totals,
    pub is_complete: bool,
}

impl Outcome {
    fn of(dump: &Dump) -> Self {
        let mut totals = Totals::default();
        for (space, verdicts) in Space::IN_C_API.into_iter().zip(&mut totals.0) {
            let records = dump.heap(space).into_iter().flat_map(|heap| &heap.records);
            for record in records.filter(|record| record.cuda.origin != Some(Origin::Driver)) {
                let sum = match record.kind {
                    Kind::Definite => &mut verdicts.definite,
                    Kind::Indirect => &mut verdicts.indirect,
                    Kind::Possible => &mut verdicts.possible,
                    Kind::Reachable => &mut verdicts.reachable,
                };
                sum.bytes += record.bytes;
                sum.blocks += record.blocks;
            }
        }
        let is_complete = dump.incomplete.is_empty();
        Self {
            totals,
            is_complete,
        }
    }

    pub fn has_lost(&self, space: Space) -> bool {
        let verdicts = &self.totals.0[space as usize];
        verdicts.definite.blocks + verdicts.indirect.blocks > 0
    }
}

/// Checks, and writes nothing.
pub fn count() -> Option<Outcome> {
    frames::wipe_dead_frames();
    let outcome = Cell::new(None);
    let checked = check::with_threads_stopped(Requester::Hook, &|world| {
        let dump = check::describe(&world, Ending::default(), Requester::Hook);
        outcome.set(Some(Outcome::of(&dump)));
    });
    checked.ok().and(outcome.get())
}

/// Checks, and writes a snapshot. Its reason holds memory of the shared heap, so the caller must
/// have asked `lock::may_record`.
pub fn snapshot(name: &[u8]) -> Option<Outcome> {
    frames::wipe_dead_frames();
    let reason = Reason::Request(String::from_utf8_lossy(name).into_owned());
    let outcome = Cell::new(None);
    let read = |dump: &Dump| outcome.set(Some(Outcome::of(dump)));
    let written = check::snapshot(&reason, Requester::Hook, &read);
    written.ok().and(outcome.get())
}
