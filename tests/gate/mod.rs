//! `report-cli gate` and `scripts/leak-gate.sh`: verdicts, unchecked processes, baselines, formats.

mod baselines;
mod findings;
mod formats;
mod merging;
mod processes;
mod real_valgrind;
mod users;
mod verdicts;

use crate::cli::{assert_has, assert_lacks};
use crate::support::{CLI, Finish, Outcome, Scratch, repository};
use serde_json::Value;
use std::process::Command;

/// A folder with the program `leaks`.
fn with_leaks() -> Scratch {
    let scratch = Scratch::new();
    scratch.compile("gate/leaks.c", &[]);
    scratch
}

/// `leak-gate.sh`, outside any CI server and with its temporary files in the test's folder.
fn script(scratch: &Scratch) -> Command {
    let mut command = scratch.command(repository().join("scripts/leak-gate.sh"));
    command
        .env("LEAKSHIM_CLI", CLI)
        .env("TMPDIR", scratch.path());
    outside_ci(command)
}

fn outside_ci(mut command: Command) -> Command {
    for name in ["GITHUB_ACTIONS", "GITHUB_WORKSPACE", "CI_PROJECT_DIR"] {
        command.env_remove(name);
    }
    command
}

/// Runs `leak-gate.sh` with the words of `line`, and gives the verdict's text.
#[track_caller]
fn gate(scratch: &Scratch, line: &str, status: i32) -> String {
    let outcome = script(scratch).args(line.split(' ')).finish();
    outcome.assert_code(status).stderr
}

/// Runs `report-cli` with the words of `line`.
#[track_caller]
fn cli(scratch: &Scratch, line: &str, status: i32) -> Outcome {
    let command = scratch.cli(&Vec::from_iter(line.split(' ')));
    outside_ci(command).finish().assert_code(status)
}

/// A dump with every section and two errors. None of its binaries exists.
fn sample() -> Value {
    let text = std::fs::read(repository().join("tests/samples/dump-v1.json")).unwrap();
    serde_json::from_slice(&text).unwrap()
}
