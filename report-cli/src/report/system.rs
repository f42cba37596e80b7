//! What only the records of threads and descriptors have: the stacks that the threads keep, and what
//! the descriptors are open on.

use super::{Part, Space};
use crate::symbolize::{Stack, StackKey, Stacks};
use leakshim_schema::{Descriptor, Dump, Opener};
use std::collections::{HashMap, HashSet};

/// The memory of some threads' stacks, in bytes.
#[derive(Clone, Copy, Default, serde::Serialize)]
pub struct StackCost {
    pub reserved: u64,
    pub resident: u64,
}

/// Each is kept by the whole stack of the call that made it.
pub struct Details {
    thread_stacks: HashMap<StackKey, StackCost>,
    descriptors: HashMap<StackKey, Vec<Descriptor>>,
}

impl StackCost {
    fn plus(self, other: Self) -> Self {
        Self {
            reserved: self.reserved.saturating_add(other.reserved),
            resident: self.resident.saturating_add(other.resident),
        }
    }
}

impl Details {
    pub(super) fn new(dump: &Dump, stacks: &Stacks) -> Self {
        let mut thread_stacks = HashMap::<_, StackCost>::new();
        for it in &dump.thread_stacks {
            let (reserved, resident) = (it.reserved, it.resident);
            let sum = thread_stacks.entry(stacks.get(it.stack).key()).or_default();
            *sum = sum.plus(StackCost { reserved, resident });
        }
        let mut descriptors = HashMap::<_, Vec<_>>::new();
        for descriptor in &dump.open_descriptors {
            if let Opener::Program(stack) = descriptor.opener {
                let alike = descriptors.entry(stacks.get(stack).key()).or_default();
                alike.push(descriptor.clone());
            }
        }
        Self {
            thread_stacks,
            descriptors,
        }
    }

    /// `None` unless these are parts of records of threads, whose stacks glibc has mapped.
    pub fn stack_cost<'a>(
        &self,
        space: Space,
        parts: impl IntoIterator<Item = &'a Part>,
    ) -> Option<StackCost> {
        (space == Space::Threads).then_some(())?;
        let costs = keys(parts)
            .into_iter()
            .filter_map(|key| self.thread_stacks.get(&key));
        costs.copied().reduce(StackCost::plus)
    }

    /// In order. There are none unless these are parts of records of descriptors.
    pub fn descriptors<'a>(
        &self,
        space: Space,
        parts: impl IntoIterator<Item = &'a Part>,
    ) -> Vec<&Descriptor> {
        if space != Space::Descriptors {
            return Vec::new();
        }
        let all = keys(parts)
            .into_iter()
            .filter_map(|key| self.descriptors.get(&key));
        let mut all = Vec::from_iter(all.flatten());
        all.sort_by_key(|descriptor| descriptor.number);
        all
    }
}

fn keys<'a>(parts: impl IntoIterator<Item = &'a Part>) -> HashSet<StackKey> {
    parts
        .into_iter()
        .map(|part| Stack::key(&part.stack))
        .collect()
}
