//! Picks out the cycles of pointers that are likely to be cycles of ownership.
//!
//! Most cycles among lost blocks are harmless: a doubly linked list, or a tree with parent pointers,
//! is lost for some other reason.

use super::labels::{self, Role};
use crate::symbolize::{Stack, StackKey, Stacks};
use leakshim_schema::Dump;
use std::collections::HashMap;

pub struct Cycle {
    /// The stacks of its objects, without the storage of their containers.
    pub members: Vec<Stack>,
    /// At least one is held by a `std::shared_ptr`.
    pub is_shared: bool,
}

/// By the stack of the definitely lost block.
pub(super) fn collect(dump: &Dump, stacks: &Stacks) -> HashMap<StackKey, Cycle> {
    let cycles = dump.cycles.iter().filter_map(|cycle| {
        let all = cycle.members.iter().map(|&index| stacks.get(index));
        let roles = Vec::from_iter(all.map(|stack| (stack, labels::role(stack))));
        let is_shared = roles.iter().any(|(_, role)| *role == Role::Shared);
        let objects = roles.iter().filter(|(_, role)| *role != Role::Storage);
        let members = Vec::from_iter(objects.map(|&(stack, _)| stack.clone()));
        // A `std::list` at the start of an object makes a ring of that object and its nodes.
        let has_several = members.len() > 1 || members.len() == roles.len() && cycle.blocks > 1;
        let is_owning = is_shared || cycle.links == cycle.blocks && has_several;
        let leader = roles.first()?.0.key();
        is_owning.then_some((leader, Cycle { members, is_shared }))
    });
    cycles.collect()
}
