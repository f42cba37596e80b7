//! Dumps of every format version stay readable, in all their optional parts.

use super::{assert_has, diagnostics_sample, sample, summarize};
use crate::support::repository;
use leakshim_schema::Dump;
use serde_json::Value;

fn version_2() -> Value {
    let path = repository().join("tests/samples/dump-v2.json");
    serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap()
}

#[test]
fn no_field_of_any_version_is_passed_over() {
    for sample in [sample(), diagnostics_sample(), version_2()] {
        let dump: Dump = serde_json::from_value(sample.clone()).unwrap();
        assert_eq!(serde_json::to_value(dump).unwrap(), sample);
    }
}

#[test]
fn the_parts_of_version_2_are_reported() {
    let report = |format| summarize(version_2().to_string(), &["--format", format]).stdout;
    let text = report("text") + &report("brief");
    for part in [
        "static data at server+0x4040 keeps growing, by a stream with each of 8 steps",
        "judged from leakshim_warm_up_done(), after 20 allocations",
        "A cycle",
        "In test Server.Starts",
        "A process died of",
        "(recursion)",
        "with the wrong alignment",
        "Invalid free()",
        "Heap buffer overrun",
        "The address was reused",
        "4,000,000 free bytes are pinned by 32 bytes in 1 blocks",
        "The split is an estimate",
    ] {
        assert_has(&text, part);
    }
}

#[test]
fn the_optional_parts_of_version_1_are_reported() {
    let dump = diagnostics_sample().to_string();
    let report = |format: &str| {
        let options = ["--show-leak-kinds=all", "--format", format];
        summarize(&dump, &options).assert_success().stdout
    };
    let text = report("text") + &report("json");
    for part in [
        "Snapshot 2 of a running process, taken when device usage passed 65,536 bytes",
        "Invalid device free",
        "Device buffer overrun",
        "Device buffer underrun",
        "a sample of a reason",
        "The last known pointers were in 56-byte blocks",
        "held by thread-local data at server+0x8 of the main thread -> 48 bytes, 4 times",
        "held by thread-local data of a thread",
        "the stack of thread 5152 (worker)",
        "the mapping of /dev/shm/pool",
        "past the soft maximum of 65,536, which rose to 91,750",
        "1,125,899,906,842,624 bytes failed (the first of 3 failures here)",
        "of -5 bytes failed",
        "heap at its peak, after 1.900 s and 900 allocations: 7,000 bytes in 70 blocks",
        "growing by 4,096 bytes a step over 31 steps, 126,976 a second",
        "held by static data at server+0x4040 -> 48-byte block -> ... -> 4,096 device bytes, 30 times",
        "held by nothing that the program can reach: 8,192 bytes in 2 blocks",
    ] {
        assert_has(&text, part);
    }
    assert_has(&report("html"), "reclaimed when its context ended");
    for format in ["xml", "sarif", "junit", "massif", "folded", "html"] {
        assert_has(&report(format), "server");
    }
}
