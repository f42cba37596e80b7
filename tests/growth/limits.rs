//! `--soft-max`, and requests that fail.

use super::{find, items, json, passes, snapshots};
use crate::support::*;
use leakshim_schema::{Ending, Reason, Snapshot, Space};

const LIMITS: &str = "growth/limits.cpp";

#[test]
fn each_passing_of_the_limit_takes_a_snapshot_and_raises_it() {
    let scratch = Scratch::new();
    scratch.compile(LIMITS, &[]);
    let run = scratch
        .cli(&["run", "--soft-max=10M", "./limits"])
        .finish()
        .assert_success();
    assert_eq!(run.stderr.matches("snapshot in ").count(), 4);
    assert_eq!(run.stderr.matches("HEAP SUMMARY").count(), 1);

    let expected = [
        (10 << 20, 10),
        (14_680_064, 14),
        (20_552_089, 20),
        (28_772_924, 28),
    ];
    let dumps = snapshots(&scratch);
    assert_eq!(dumps.len(), expected.len());
    for ((dump, (limit, blocks)), number) in dumps.iter().zip(expected).zip(1..) {
        let reason = Reason::SoftMax {
            space: Space::Host,
            limit,
        };
        assert_eq!(dump.ending, Ending::Running(Snapshot { number, reason }));
        // The newest block has not even been returned yet, and is no leak.
        assert_eq!(
            dump.host.total(Kind::Reachable),
            total(blocks << 20, blocks)
        );
    }
}

#[test]
fn a_failed_request_is_shown_once_with_the_largest_sites() {
    let scratch = Scratch::new();
    scratch.compile(LIMITS, &[]);
    scratch
        .preloaded("./limits")
        .env("LEAKSHIM_SOFT_MAX", "1G")
        .finish()
        .assert_success();
    let events = &json(&scratch, &[])["pressure"];
    assert_eq!(items(events).len(), 4, "{events:#}");
    for (marker, kind, size, count) in [
        ("huge", "failed", 1_i64 << 60, 3),
        ("negative", "negative_size", -16, 1),
        ("overflow", "negative_size", -1, 1),
        ("new", "failed", 1 << 60, 1),
    ] {
        let event = find(events, "stack", &marked(LIMITS, marker));
        assert!(
            event["kind"] == kind && event["size"] == size && event["count"] == count,
            "{event:#}"
        );
        let largest = &event["state"]["largest"][0];
        assert!(
            largest["bytes"] == 30 << 20 && passes(&largest["stack"], &marked(LIMITS, "megabyte"))
        );
    }
    scratch
        .summarize(&[])
        .assert_contains("-16 bytes failed: the size is negative");
    assert!(snapshots(&scratch).is_empty());
}
