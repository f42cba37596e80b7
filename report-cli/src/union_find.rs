//! Sorts items into sets: two that have a key in common are in the same set.

use std::collections::HashMap;
use std::hash::Hash;

pub struct UnionFind<K> {
    /// An item's parent is never later than the item.
    parents: Vec<usize>,
    first_with: HashMap<K, usize>,
}

impl<K: Eq + Hash> UnionFind<K> {
    /// The items are numbered from 0.
    pub fn new(count: usize) -> Self {
        Self {
            parents: (0..count).collect(),
            first_with: HashMap::new(),
        }
    }

    pub fn join(&mut self, item: usize, key: K) {
        let other = *self.first_with.entry(key).or_insert(item);
        let [one, other] = [item, other].map(|item| self.root(item));
        self.parents[one.max(other)] = one.min(other);
    }

    fn root(&mut self, mut item: usize) -> usize {
        while self.parents[item] != item {
            self.parents[item] = self.parents[self.parents[item]];
            item = self.parents[item];
        }
        item
    }

    /// For each item, the first item of its set.
    pub fn numbers(mut self) -> Vec<usize> {
        (0..self.parents.len())
            .map(|item| self.root(item))
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use super::UnionFind;

    #[test]
    fn an_item_with_two_keys_joins_both_their_sets() {
        let mut sets = UnionFind::new(5);
        for (item, key) in [(0, 'a'), (1, 'b'), (2, 'c'), (3, 'b'), (4, 'b'), (4, 'a')] {
            sets.join(item, key);
        }
        assert_eq!(sets.numbers(), [0, 0, 2, 0, 0]);
    }
}
