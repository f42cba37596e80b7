//! Blocks inside pools: the program's own, and a mock of PyTorch's CUDA cache.

mod own;
mod torch;

use crate::support::{Finish, Kind, Scratch, Total, Totals};
use std::path::Path;

/// What is definitely, indirectly and possibly lost, and what is reachable.
fn by_kind(found: &impl Totals) -> [Total; 4] {
    use Kind::*;
    [Definite, Indirect, Possible, Reachable].map(|kind| found.total(kind))
}

/// What the gate prints for a scene, under `--fail-on-growth`.
#[track_caller]
fn gate(scratch: &Scratch, program: &Path, scene: &str, findings: usize) -> String {
    let mut command = scratch.cli(&["gate", "--fail-on-growth", "--"]);
    let outcome = command.arg(program).arg(scene).finish();
    let outcome = outcome.assert_code((findings > 0).into());
    let text = outcome.stdout + &outcome.stderr;
    let verdict = format!("leakshim: FAILED: {findings} finding");
    assert!(findings == 0 || text.contains(&verdict), "{text}");
    text
}
