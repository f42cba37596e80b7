//! The opt-in diagnostics: growth, holders, causes, snapshots and the heap limit.

mod causes;
mod corpus;
mod gemm;
mod holders;
mod limits;
mod nested;
mod snapshots;
mod trends;

use crate::support::*;
use serde_json::Value;

/// The one process of the JSON report on `dump.json`.
#[track_caller]
fn json(scratch: &Scratch, options: &[&str]) -> Value {
    let arguments = [&["summarize", "--format=json"], options, &["dump.json"]].concat();
    let outcome = scratch.cli(&arguments).finish().assert_success();
    serde_json::from_str::<Value>(&outcome.stdout).unwrap()["processes"][0].take()
}

#[track_caller]
fn items(list: &Value) -> &[Value] {
    list.as_array()
        .unwrap_or_else(|| panic!("{list} is no list"))
}

fn passes(stack: &Value, line: &Line) -> bool {
    let is_there = |frame: &Value| frame["file"] == line.file && frame["line"] == line.number;
    items(stack).iter().any(is_there)
}

/// The first of `list` whose stack, under the key `stack`, passes through `line`.
#[track_caller]
fn find<'a>(list: &'a Value, stack: &str, line: &Line) -> &'a Value {
    let found = items(list).iter().find(|item| passes(&item[stack], line));
    found.unwrap_or_else(|| panic!("nothing at {line:?} in {list:#}"))
}

/// The numbered dumps in the folder, in order.
fn snapshots(scratch: &Scratch) -> Vec<Dump> {
    let names = scratch.files().into_iter();
    let names = names.filter(|name| name.contains(".snapshot-"));
    names.map(|name| scratch.dump_named(name)).collect()
}
