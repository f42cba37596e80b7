//! The faults that were seen while the program ran, grouped into Memcheck's contexts.

use super::mismatch;
use super::policy::{Policy, Resolution};
use super::suppress::Suppression;
use crate::symbolize::{Stack, Stacks};
use leakshim_schema::{Dump, Fault};
use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::Arc;

/// All occurrences of one fault at one place. The figures and stacks are the first one's.
#[derive(Clone)]
pub struct Error {
    pub fault: Fault,
    pub count: u64,
    pub address: u64,
    pub size: u64,
    pub stack: Stack,
    pub allocated_at: Option<Stack>,
    /// The entry that matched.
    pub suppressed: Option<Arc<Suppression>>,
}

impl Error {
    /// The line that introduces the error in every format.
    pub fn headline(&self) -> String {
        const MISMATCH: &str = "Mismatched free() / delete / delete []";
        match self.fault {
            Fault::MismatchedFree => MISMATCH.to_owned(),
            Fault::MismatchedSize(size) => format!("{MISMATCH} with the wrong size, {size}"),
        }
    }
}

pub(super) fn collect(dump: &Dump, stacks: &Stacks, policy: &Policy) -> Vec<Error> {
    let compared = policy.compared_frames(Resolution::Med);
    let shown = |index| stacks.get(index).cut(policy.num_callers.into());
    let mut errors: Vec<Error> = Vec::new();
    let mut places: HashMap<_, usize> = HashMap::new();
    let mut matcher = policy.suppressions.matcher(policy.num_callers);
    for error in &dump.errors {
        if mismatch::is_false_alarm(error, stacks) {
            continue;
        }
        let place = stacks.get(error.stack).cut(compared).key();
        match places.entry((std::mem::discriminant(&error.fault), place)) {
            Entry::Occupied(place) => errors[*place.get()].count += error.count,
            Entry::Vacant(place) => {
                place.insert(errors.len());
                errors.push(Error {
                    fault: error.fault.clone(),
                    count: error.count,
                    address: error.address,
                    size: error.size,
                    stack: shown(error.stack),
                    allocated_at: error.allocated_at.map(shown),
                    suppressed: matcher.error(&error.fault, &shown(error.stack)),
                });
            }
        }
    }
    errors
}
