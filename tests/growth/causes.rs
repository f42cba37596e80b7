//! `--explain`: the free that lost each block.

use super::{items, json, passes};
use crate::support::*;

const CAUSES: &str = "growth/causes.cpp";

fn explain(scratch: &Scratch, arguments: &[&str]) -> Dump {
    let mut command = scratch.preloaded("./causes");
    command.envs([("LEAKSHIM_EXPLAIN", "1"), ("LEAKSHIM_QUARANTINE", "0")]);
    // The program needs an address to be used again at once.
    command.env("LEAKSHIM_ALLOCATOR", "system");
    command.args(arguments).finish().assert_success();
    scratch.dump()
}

#[test]
fn each_free_that_lost_blocks_is_one_finding() {
    let scratch = Scratch::new();
    for level in ["-O0", "-O2"] {
        scratch.compile(CAUSES, &[level]);
        assert_eq!(
            explain(&scratch, &[]).host.total(Kind::Definite),
            total(1475, 9)
        );
        let report = json(&scratch, &[]);
        let causes = items(&report["causes"]);
        let lost_at = |marker| {
            let is_there = |cause: &&serde_json::Value| {
                passes(&cause["holders"][0]["freed_at"], &marked(CAUSES, marker))
            };
            let records = items(&causes.iter().find(is_there).expect(marker)["records"]);
            records
                .iter()
                .map(|record| record["bytes"].as_u64().unwrap())
                .sum::<u64>()
        };
        // The last two share a wrapper of `free`. The block at a reused address has no cause.
        assert_eq!(
            ["base", "pair-freed", "table-freed"].map(lost_at),
            [976, 22, 33]
        );
        assert_eq!(causes.len(), 3);

        let text = scratch.summarize(&[]);
        assert_eq!(text.host.records.len(), 4, "{}", text.text);
        assert_eq!(text.host.largest(Kind::Definite).direct, total(976, 6));
        text.assert_contains("The last known pointers were in 16-byte blocks allocated");
        text.assert_contains("ERROR SUMMARY: 9 errors");
    }
    let verdict = scratch.cli(&["gate", "dump.json"]).finish().assert_code(1);
    assert!(
        verdict.stdout.contains("which were freed"),
        "{}",
        verdict.stdout
    );

    let fixed = explain(&scratch, &["fixed"]);
    assert!(fixed.losses.is_empty() && fixed.host.lost() == total(0, 0));
}
