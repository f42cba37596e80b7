//! What the resident set is made of, and the lines whose blocks pin a fragmented heap.

use super::{Amount, Policy};
use crate::symbolize::{Stack, Stacks, authorship};
use leakshim_schema::{Dump, ResidentFigures};
use std::cmp::Reverse;
use std::collections::HashMap;

/// Every heap has this much free memory to spare.
const LEAST_FREE: u64 = 1 << 20;
const MOST_LINES: usize = 5;
/// A line is named if it pins this fraction of the free memory.
const LEAST_SHARE: u64 = 50;

pub struct Resident {
    pub figures: ResidentFigures,
    /// Those that pin most, in order. Empty unless the heap is fragmented.
    pub pins: Vec<Pin>,
    /// Python's small objects came from malloc, and not from its own arenas as they usually do.
    pub has_python_objects: bool,
}

/// The blocks of one line that lie between free memory.
pub struct Pin {
    pub live: Amount,
    pub pinned: u64,
    /// Of the line's stacks, the one that pins most.
    pub stack: Stack,
}

impl Resident {
    pub(super) fn of(dump: &Dump, stacks: &Stacks, policy: &Policy) -> Option<Self> {
        let found = dump.resident.as_ref()?;
        let mut resident = Self {
            figures: found.figures,
            pins: Vec::new(),
            has_python_objects: dump.python.is_some(),
        };
        let (mut pins, mut lines) = (Vec::<Pin>::new(), HashMap::new());
        for pin in found.pins.iter().filter(|_| resident.keeps_much()) {
            let stack = stacks.get(pin.stack);
            let line = authorship::own_frames(stack).next().map(|frame| {
                let source = frame
                    .symbol
                    .file()
                    .map(str::to_owned)
                    .zip(frame.symbol.line);
                source.ok_or(frame.site.address)
            });
            let place = *lines.entry(line).or_insert(pins.len());
            match pins.get_mut(place) {
                Some(same) => {
                    same.live += pin.live;
                    same.pinned = same.pinned.saturating_add(pin.pinned);
                }
                None => pins.push(Pin {
                    live: pin.live,
                    pinned: pin.pinned,
                    stack: authorship::cut_after_own(stack, policy.num_callers),
                }),
            }
        }
        pins.retain(|pin| pin.pinned >= found.figures.parts.free / LEAST_SHARE);
        pins.sort_by_key(|pin| Reverse(pin.pinned));
        pins.truncate(MOST_LINES);
        resident.pins = pins;
        Some(resident)
    }

    /// Whether a fifth or more of the heap's resident memory is free.
    pub fn keeps_much(&self) -> bool {
        let parts = &self.figures.parts;
        parts.free >= LEAST_FREE.max(parts.live / 4)
    }
}
