//! What the shim and the `valgrind` stand-in say to each other about Valgrind's client requests.
//!
//! Suppressions take symbols, and the log is `report-cli`'s, so the shim cannot answer everything
//! alone. For each such request it connects to a socket and sends a [`Question`] as a line of JSON.
//! A dump follows, unless the request is to print. The answer is [`Counts`], in JSON too.

use crate::{Amount, Kind, Process};
use serde::{Deserialize, Serialize};

/// The path of the socket.
pub const SOCKET: &str = "LEAKSHIM_REQUESTS_SOCKET";
/// If it is set, only the child of this process and its forks are answered. Valgrind runs the
/// programs that they start natively, unless it traces children.
pub const PARENT: &str = "LEAKSHIM_REQUESTS_PARENT";

/// How the first frame's name begins in the stack of a block that a request announced.
pub const FRAME_PREFIX: &str = "VALGRIND_";

#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Question {
    pub process: Process,
    pub request: Request,
}

#[derive(Clone, Debug, Deserialize, Eq, PartialEq, Serialize)]
pub enum Request {
    Print(String),
    CountErrors,
    /// Without a selection, only the summary is wanted.
    CheckLeaks(Option<Selection>),
}

/// The loss records that a check shows and counts as errors, by how they compare with the last check.
#[derive(Clone, Copy, Debug, Deserialize, Eq, PartialEq, Serialize)]
pub enum Selection {
    All,
    Increased,
    Changed,
    New,
}

impl Selection {
    /// `before` and `now` are one record's figures.
    pub fn includes(self, before: Figures, now: Figures) -> bool {
        match self {
            Self::All => now.direct.blocks > 0,
            Self::Increased => {
                now.direct.bytes > before.direct.bytes
                    || now.direct.blocks > before.direct.blocks
                    || now.indirect_bytes > before.indirect_bytes
            }
            Self::Changed => now != before,
            Self::New => before.direct.blocks == 0 && now.direct.blocks > 0,
        }
    }
}

/// What a loss record has.
#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
pub struct Figures {
    pub direct: Amount,
    pub indirect_bytes: u64,
}

/// The host's blocks as `VALGRIND_COUNT_LEAKS` divides them, and the errors.
#[derive(Clone, Copy, Debug, Default, Deserialize, Serialize)]
pub struct Counts {
    /// Definitely or indirectly.
    pub lost: Amount,
    pub possible: Amount,
    pub reachable: Amount,
    pub suppressed: Amount,
    /// The errors that this check has added: its loss records, and its being incomplete.
    pub leak_errors: u64,
    /// All that the process has had of other kinds, such as invalid frees.
    pub other_errors: u64,
}

impl Counts {
    pub fn add(&mut self, kind: Kind, amount: Amount) {
        match kind {
            Kind::Definite | Kind::Indirect => self.lost += amount,
            Kind::Possible => self.possible += amount,
            Kind::Reachable => self.reachable += amount,
        }
    }
}
