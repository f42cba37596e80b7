//! Random heaps, built in a real process, get the verdicts that a simple model gives them.

use crate::support::{Finish, Kind, Scratch};
use fastrand::Rng;
use std::collections::BTreeMap;
use std::fmt::Write;

#[derive(Clone, Copy)]
struct Pointer {
    to: usize,
    offset: u64,
}

struct Block {
    size: u64,
    freed: bool,
    words: Vec<Pointer>,
}

struct Graph {
    blocks: Vec<Block>,
    roots: Vec<Pointer>,
}

/// Each unfreed block's kind and indirect bytes, by its size.
type Verdicts = BTreeMap<u64, (Kind, u64)>;

impl Graph {
    /// Every block has a size of its own, and words that are pointers or zero, which no heuristic
    /// takes for a length.
    fn random(rng: &mut Rng) -> Self {
        let count = rng.usize(1..=60);
        let mut sizes: Vec<u64> = (0..count as u64).map(|n| 32 + 3 * n).collect();
        rng.shuffle(&mut sizes);
        sizes[rng.usize(..count)] += rng.choice([0, 5_000, 300_000]).unwrap();
        let pointers = |rng: &mut Rng, most: usize| -> Vec<Pointer> {
            let pointer = |_| {
                let to = rng.usize(..count);
                let offset = match rng.u8(..10) {
                    0 => sizes[to],
                    1..=2 => rng.u64(1..sizes[to]),
                    _ => 0,
                };
                Pointer { to, offset }
            };
            (0..most).map(pointer).collect()
        };
        let most_words = rng.usize(1..=4);
        let blocks = sizes.iter().map(|&size| {
            let words = rng.usize(..=most_words);
            Block {
                size,
                freed: rng.u8(..10) == 0,
                words: pointers(rng, words),
            }
        });
        let blocks = blocks.collect();
        let roots = rng.usize(..=6);
        let roots = pointers(rng, roots);
        Self { blocks, roots }
    }

    /// The input of `heap_graph.c`.
    fn steps(&self) -> Result<String, std::fmt::Error> {
        let mut text = String::new();
        for block in &self.blocks {
            writeln!(text, "block {}", block.size)?;
        }
        for (from, block) in self.blocks.iter().enumerate() {
            for (word, Pointer { to, offset }) in block.words.iter().enumerate() {
                writeln!(text, "link {from} {word} {to} {offset}")?;
            }
        }
        for (word, Pointer { to, offset }) in self.roots.iter().enumerate() {
            writeln!(text, "root {} {word} {to} {offset}", word % 3)?;
        }
        for (index, _) in self.blocks.iter().enumerate().filter(|(_, b)| b.freed) {
            writeln!(text, "free {index}")?;
        }
        Ok(text)
    }

    /// The blocks that these pointers lead to, by chains that `follows` accepts at every step.
    fn reached(&self, from: &[Pointer], follows: impl Fn(&Pointer) -> bool) -> Vec<usize> {
        let (mut pending, mut reached) = (from.to_vec(), Vec::new());
        while let Some(pointer) = pending.pop() {
            let block = &self.blocks[pointer.to];
            let holds = !block.freed && pointer.offset < block.size;
            if holds && follows(&pointer) && !reached.contains(&pointer.to) {
                reached.push(pointer.to);
                pending.extend(&block.words);
            }
        }
        reached
    }

    fn model(&self) -> Verdicts {
        let mut verdicts = vec![(Kind::Definite, 0); self.blocks.len()];
        for block in self.reached(&self.roots, |_| true) {
            verdicts[block].0 = Kind::Possible;
        }
        for block in self.reached(&self.roots, |pointer| pointer.offset == 0) {
            verdicts[block].0 = Kind::Reachable;
        }
        // Oldest first, a lost block takes all that it leads to and nothing has taken yet,
        // together with what those had taken themselves.
        let mut order: Vec<usize> = (0..self.blocks.len()).collect();
        order.retain(|&block| !self.blocks[block].freed);
        for &leader in &order {
            if verdicts[leader].0 != Kind::Definite {
                continue;
            }
            let untaken = |p: &Pointer| p.to != leader && verdicts[p.to].0 == Kind::Definite;
            for block in self.reached(&self.blocks[leader].words, untaken) {
                verdicts[leader].1 += self.blocks[block].size + verdicts[block].1;
                verdicts[block] = (Kind::Indirect, 0);
            }
        }
        let by_size = |&block: &usize| (self.blocks[block].size, verdicts[block]);
        order.iter().map(by_size).collect()
    }
}

#[test]
fn verdicts_match_the_model() {
    let scratch = Scratch::new();
    let program = scratch.compile("heap_graph.c", &[]);
    for seed in 0..200 {
        let graph = Graph::random(&mut Rng::with_seed(seed));
        let steps = scratch.write("steps", graph.steps().unwrap());
        let mut command = scratch.preloaded(&program);
        command.arg(steps).env("LEAKSHIM_OUT", "%p.json");
        let outcome = command.finish().assert_success();
        let dump = scratch.dump_named(format!("{}.json", outcome.pid));
        assert!(dump.incomplete.is_empty(), "{:?}", dump.incomplete);
        let records = dump.host.records.iter();
        let found: Verdicts = records
            .map(|record| (record.bytes, (record.kind, record.indirect_bytes)))
            .collect();
        assert_eq!(found, graph.model(), "seed {seed}");
    }
}
