//! Bytes and blocks by kind, the same way from a dump and from a text report.

use leakshim_schema::{Heap, Kind};
use std::iter::Sum;

#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
pub struct Total {
    pub bytes: u64,
    pub blocks: u64,
}

pub const fn total(bytes: u64, blocks: u64) -> Total {
    Total { bytes, blocks }
}

impl Sum for Total {
    fn sum<I: Iterator<Item = Self>>(parts: I) -> Self {
        parts.fold(Self::default(), |sum, part| {
            total(sum.bytes + part.bytes, sum.blocks + part.blocks)
        })
    }
}

pub trait Totals {
    /// One line of the leak summary. Definitely lost bytes are the direct ones only.
    fn total(&self, kind: Kind) -> Total;

    /// Definitely, indirectly and possibly lost together.
    fn lost(&self) -> Total {
        let kinds = [Kind::Definite, Kind::Indirect, Kind::Possible];
        kinds.into_iter().map(|kind| self.total(kind)).sum()
    }

    /// All four kinds together.
    fn unfreed(&self) -> Total {
        [self.lost(), self.total(Kind::Reachable)].into_iter().sum()
    }
}

impl Totals for Heap {
    fn total(&self, kind: Kind) -> Total {
        let records = self.records.iter().filter(|record| record.kind == kind);
        records
            .map(|record| total(record.bytes, record.blocks))
            .sum()
    }
}
