//! Puts the resident set into the dump. Safe code; runs in a check.

use super::stacks::StackTable;
use crate::scan::resident::Measurement;
use leakshim_schema::{Pin, Resident};

pub fn describe(found: &Measurement, stacks: &mut StackTable<'_>) -> Resident {
    let pins = found.pins.iter().map(|&(site, sum)| Pin {
        stack: stacks.index_of(site),
        live: sum.live,
        pinned: sum.pinned,
    });
    Resident {
        figures: found.figures,
        pins: pins.collect(),
    }
}
