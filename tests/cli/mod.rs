//! `report-cli`: its formats, symbols and suppressions, bad dumps, `run`, `diff` and `valgrind`.

mod bad_dumps;
mod bounds;
mod config;
mod diff;
mod mismatches;
mod pictures;
mod records;
mod run;
mod samples;
mod suppressions;
mod symbols;
mod valgrind;

use crate::support::{Finish, Outcome, Scratch, repository};
use serde_json::Value;

/// A dump in format version 1 with every section. None of its binaries exists.
fn sample_text() -> String {
    std::fs::read_to_string(repository().join("tests/samples/dump-v1.json")).unwrap()
}

fn sample() -> Value {
    serde_json::from_str(&sample_text()).unwrap()
}

/// A snapshot in the same version, with the optional parts that [`sample`] lacks.
fn diagnostics_sample() -> Value {
    let path = repository().join("tests/samples/dump-v1-diagnostics.json");
    serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap()
}

/// `report-cli summarize OPTIONS dump.json` on a file with these contents.
fn summarize(contents: impl AsRef<[u8]>, options: &[&str]) -> Outcome {
    let scratch = Scratch::new();
    scratch.write("dump.json", contents);
    scratch
        .cli(&[&["summarize"], options, &["dump.json"]].concat())
        .finish()
}

#[track_caller]
pub fn assert_has(text: &str, part: &str) {
    assert!(text.contains(part), "no `{part}` in:\n{text}");
}

#[track_caller]
pub fn assert_lacks(text: &str, part: &str) {
    assert!(!text.contains(part), "`{part}` in:\n{text}");
}
