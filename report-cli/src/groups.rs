//! Groups things by a key.

use std::collections::HashMap;
use std::hash::Hash;

/// In the order of each group's first member, so that the result never depends on a hash.
pub fn groups<K: Eq + Hash>(
    members: impl IntoIterator<Item = usize>,
    key: impl Fn(usize) -> K,
) -> Vec<Vec<usize>> {
    let (mut groups, mut places) = (Vec::<Vec<usize>>::new(), HashMap::new());
    for member in members {
        let place = *places.entry(key(member)).or_insert(groups.len());
        groups.resize_with(groups.len().max(place + 1), Vec::new);
        groups[place].push(member);
    }
    groups
}
