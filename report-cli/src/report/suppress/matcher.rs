//! Finds the suppression that hides a leak or an error.

use super::entry::{Rule, Subject, Suppression};
use super::frames::Comparison;
use crate::symbolize::{Site, Stack};
use leakshim_schema::{Fault, Kind};
use std::collections::HashMap;
use std::sync::Arc;

/// Finds the entries for the stacks of one process.
pub struct Matcher<'a> {
    /// As in Valgrind, later entries are tried first, and one that matches moves to the front.
    prefixes: Vec<&'a Arc<Suppression>>,
    templates: Vec<&'a Arc<Suppression>>,
    /// The first template that matches at each address.
    by_site: HashMap<*const Site, Option<&'a Arc<Suppression>>>,
    longest: usize,
}

impl<'a> Matcher<'a> {
    pub(super) fn new(
        entries: impl Iterator<Item = &'a Arc<Suppression>>,
        num_callers: u16,
    ) -> Self {
        let is_prefix = |entry: &&Arc<Suppression>| matches!(entry.rule, Rule::Prefix(..));
        let (mut prefixes, templates): (Vec<_>, _) = entries.partition(is_prefix);
        prefixes.reverse();
        Self {
            prefixes,
            templates,
            by_site: HashMap::new(),
            longest: num_callers.into(),
        }
    }

    pub fn leak(&mut self, kind: Kind, stack: &Stack) -> Option<Arc<Suppression>> {
        self.by_prefix(Subject::Leak(kind), stack)
    }

    pub fn error(&mut self, fault: &Fault, stack: &Stack) -> Option<Arc<Suppression>> {
        self.by_prefix(Subject::Error(fault), stack)
    }

    fn by_prefix(&mut self, subject: Subject<'_>, stack: &Stack) -> Option<Arc<Suppression>> {
        let comparison = Comparison::new(stack, self.longest);
        let place = self.prefixes.iter().position(|entry| match &entry.rule {
            Rule::Prefix(target, pattern) => {
                target.takes(subject) && comparison.begins_with(pattern)
            }
            Rule::Anywhere(_) => false,
        })?;
        self.prefixes[..=place].rotate_right(1);
        Some(self.prefixes[0].credited())
    }

    /// The `leak:` entry for a whole stack, as it was recorded.
    pub fn anywhere(&mut self, stack: &Stack) -> Option<Arc<Suppression>> {
        if self.templates.is_empty() {
            return None;
        }
        let mut sites = stack.sites().iter().enumerate();
        let found = sites.find_map(|(depth, site)| {
            let occurs = |entry: &&Arc<Suppression>| match &entry.rule {
                Rule::Anywhere(template) => template.occurs_at(site, depth == 0),
                Rule::Prefix(..) => false,
            };
            let known = self.by_site.entry(std::rc::Rc::as_ptr(site));
            *known.or_insert_with(|| self.templates.iter().copied().find(occurs))
        });
        found.map(Suppression::credited)
    }
}
