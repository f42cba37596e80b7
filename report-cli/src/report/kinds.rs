//! Memcheck's four leak kinds, and sets of them as options and suppressions write them.

use leakshim_schema::Kind;

/// In the order of `LEAK SUMMARY`.
pub const KINDS: [Kind; 4] = [
    Kind::Definite,
    Kind::Indirect,
    Kind::Possible,
    Kind::Reachable,
];

/// The kind as options and suppressions spell it.
pub fn kind_name(kind: Kind) -> &'static str {
    match kind {
        Kind::Definite => "definite",
        Kind::Indirect => "indirect",
        Kind::Possible => "possible",
        Kind::Reachable => "reachable",
    }
}

/// A set of kinds, written `definite,possible`, `all` or `none`.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub struct Kinds(u8);

impl Kinds {
    pub const ALL: Self = Self::of(&KINDS);
    pub const DEFAULT: Self = Self::of(&[Kind::Definite, Kind::Possible]);

    pub const fn of(kinds: &[Kind]) -> Self {
        match kinds {
            [] => Self(0),
            [first, rest @ ..] => Self(1 << *first as u8 | Self::of(rest).0),
        }
    }

    pub fn contains(self, kind: Kind) -> bool {
        self.0 & 1 << kind as u8 != 0
    }
}

impl std::str::FromStr for Kinds {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let kind = |name: &str| {
            KINDS
                .into_iter()
                .find(|&kind| kind_name(kind) == name.trim())
        };
        match text {
            "all" => Ok(Self::ALL),
            "none" => Ok(Self::of(&[])),
            _ => match text.split(',').map(kind).collect::<Option<Vec<_>>>() {
                Some(kinds) => Ok(Self::of(&kinds)),
                None => Err(
                    "expected all, none, or a list of definite, indirect, possible and reachable",
                ),
            },
        }
    }
}
