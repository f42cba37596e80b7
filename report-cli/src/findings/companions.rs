//! Finds the lost block that a descriptor or a thread went with.
//!
//! Say `connect_to` allocates a struct, opens a socket into it and returns it, and its caller drops
//! the struct. No pointer leads to the socket. But it was opened during the very call that is
//! blamed for the block, and there is one for each block.

use super::site::Site;
use crate::report::Policy;
use crate::report::attribution::Place;
use leakshim_schema::Kind;
use std::collections::HashMap;

/// For the sites of one process.
pub struct Companions<'a> {
    /// How many blocks each line has lost.
    blocks: HashMap<Place<'a>, u64>,
    /// How many descriptors or threads were made, by one line, during the call at another.
    counts: HashMap<[Place<'a>; 2], u64>,
}

fn is_untraced(site: &Site<'_>) -> bool {
    site.is(Kind::Definite)
        && site
            .space()
            .is_some_and(|it| it.info().unreleased.is_some())
}

impl<'a> Companions<'a> {
    pub fn among(sites: &[Site<'a>], policy: &Policy) -> Self {
        let mut found = Self {
            blocks: HashMap::new(),
            counts: HashMap::new(),
        };
        if !sites.iter().any(is_untraced) {
            return found;
        }
        for site in sites
            .iter()
            .filter(|it| it.is(Kind::Definite) && !is_untraced(it))
        {
            let made = site.attribution(policy);
            *found
                .blocks
                .entry(made.frame(made.owner).into())
                .or_default() += site.amount().blocks;
        }
        for site in sites.iter().filter(|site| is_untraced(site)) {
            if let Some(lines) = found.lines(site) {
                *found.counts.entry(lines).or_default() += site.amount().blocks;
            }
        }
        found
    }

    /// The line that made it, and the innermost of its stack that has lost a block.
    fn lines(&self, site: &Site<'a>) -> Option<[Place<'a>; 2]> {
        let mut lines = site
            .stack()
            .frames_to_main()
            .skip(1)
            .map(Place::from)
            .peekable();
        Some([
            *lines.peek()?,
            lines.find(|line| self.blocks.contains_key(line))?,
        ])
    }

    /// The line that is blamed for the blocks that this site's resources went with.
    pub fn line_of(&self, site: &Site<'a>) -> Option<Place<'a>> {
        let lines @ [_, blamed] = is_untraced(site).then(|| self.lines(site))??;
        self.counts[&lines]
            .is_multiple_of(self.blocks[&blamed])
            .then_some(blamed)
    }
}
