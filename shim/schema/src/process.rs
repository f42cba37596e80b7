//! Which process was checked, and at what moment.

use crate::{Space, is_default};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
pub struct Process {
    pub pid: u32,
    pub ppid: u32,
    pub host: String,
    pub executable: String,
    /// The arguments as they were at start-up, the program's name first.
    pub command: Vec<String>,
    pub started_unix_ms: u64,
    /// The process was forked and has not called exec, so it inherited its parent's heap.
    #[serde(default, skip_serializing_if = "is_default")]
    pub forked: bool,
    /// The MPI or Slurm rank.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rank: Option<u32>,
}

/// What led to the check.
#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Ending {
    /// `exit` or one of its kin, with the status.
    Exit(i32),
    /// The default action of this signal.
    Signal(i32),
    /// The process was checked and went on running.
    Running(Snapshot),
}

#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
pub struct Snapshot {
    /// Counts the snapshots of one process, from 1.
    pub number: u32,
    pub reason: Reason,
}

#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Reason {
    /// `LEAKSHIM_SIGNAL`, which is this one.
    Signal(i32),
    /// The live bytes passed `LEAKSHIM_SOFT_MAX`, which had by then risen to `limit`.
    SoftMax { space: Space, limit: u64 },
    /// The program asked for it, under this name, which may be empty.
    Request(String),
}

impl Default for Ending {
    fn default() -> Self {
        Self::Exit(0)
    }
}
