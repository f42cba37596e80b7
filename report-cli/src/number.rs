//! Numbers as reports write them.

use std::fmt::{self, Display};

/// A number with commas between its thousands, in any locale.
pub struct Commas(pub u64);

impl Display for Commas {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            small @ ..1000 => write!(out, "{small}"),
            large => write!(out, "{},{:03}", Self(large / 1000), large % 1000),
        }
    }
}
