//! Finds the suppression that hides a leak or an error.

use super::entry::{Reported, Rule, Suppression};
use super::frames::StackComparison;
use crate::symbolize::{CallSite, Stack};
use leakshim_schema::{Fault, Kind};
use std::collections::HashMap;
use std::sync::Arc;

/// Finds the entries for the stacks of one process.
pub struct Matcher<'a> {
    /// As in Valgrind, later entries are tried first, and one that matches moves to the front.
    valgrind_entries: Vec<&'a Arc<Suppression>>,
    lsan_entries: Vec<&'a Arc<Suppression>>,
    /// The first of `lsan_entries` that matches at each address.
    by_site: HashMap<*const CallSite, Option<&'a Arc<Suppression>>>,
    longest: usize,
}

impl<'a> Matcher<'a> {
    pub(super) fn new(
        entries: impl Iterator<Item = &'a Arc<Suppression>>,
        num_callers: u16,
    ) -> Self {
        let is_valgrinds = |entry: &&Arc<Suppression>| matches!(entry.rule, Rule::Valgrind(..));
        let (mut valgrind_entries, lsan_entries): (Vec<_>, _) = entries.partition(is_valgrinds);
        valgrind_entries.reverse();
        Self {
            valgrind_entries,
            lsan_entries,
            by_site: HashMap::new(),
            longest: num_callers.into(),
        }
    }

    pub fn leak(&mut self, kind: Kind, stack: &Stack) -> Option<Arc<Suppression>> {
        self.by_valgrind_entry(Reported::Leak(kind), stack)
    }

    pub fn descriptor(&mut self, stack: &Stack) -> Option<Arc<Suppression>> {
        self.by_valgrind_entry(Reported::Descriptor, stack)
    }

    pub fn error(&mut self, fault: &Fault, stack: &Stack) -> Option<Arc<Suppression>> {
        self.by_valgrind_entry(Reported::Error(fault), stack)
    }

    fn by_valgrind_entry(
        &mut self,
        reported: Reported<'_>,
        stack: &Stack,
    ) -> Option<Arc<Suppression>> {
        let comparison = StackComparison::new(stack, self.longest);
        // An entry that names no Python frame must match as if there were none.
        let spliced = stack
            .spliced()
            .filter(|_| !self.valgrind_entries.is_empty());
        let longest = self.longest + stack.python_sites().count();
        let spliced = spliced.as_ref().map(|it| StackComparison::new(it, longest));
        let comparisons = || std::iter::once(&comparison).chain(&spliced);
        let place = self
            .valgrind_entries
            .iter()
            .position(|entry| match &entry.rule {
                Rule::Valgrind(target, pattern) => {
                    target.takes(reported) && comparisons().any(|it| it.begins_with(pattern))
                }
                Rule::Lsan(_) => false,
            })?;
        self.valgrind_entries[..=place].rotate_right(1);
        Some(self.valgrind_entries[0].credited())
    }

    /// The `leak:` entry for a whole stack, as it was recorded.
    pub fn by_lsan_entry(&mut self, stack: &Stack) -> Option<Arc<Suppression>> {
        if self.lsan_entries.is_empty() {
            return None;
        }
        let mut sites = stack.sites().iter().chain(stack.python_sites()).enumerate();
        let found = sites.find_map(|(depth, site)| {
            let occurs = |entry: &&Arc<Suppression>| match &entry.rule {
                Rule::Lsan(pattern) => pattern.occurs_at(site, depth == 0),
                Rule::Valgrind(..) => false,
            };
            let known = self.by_site.entry(std::rc::Rc::as_ptr(site));
            *known.or_insert_with(|| self.lsan_entries.iter().copied().find(occurs))
        });
        found.map(Suppression::credited)
    }
}
