//! What counts as growth, the timeline and the peak, and the gate's verdict on them.

use super::{items, json};
use crate::support::*;
use leakshim_schema::{Growth, Space};

const PATTERNS: &str = "growth/patterns.cpp";

fn growth(scratch: &Scratch, pattern: &str, rounds: u32, seed: u32) -> Growth {
    let mut command = scratch.preloaded("./patterns");
    command.args([pattern, &rounds.to_string(), &seed.to_string()]);
    command
        .env("LEAKSHIM_GROWTH", "1")
        .finish()
        .assert_success();
    scratch.dump().growth.expect("growth was recorded")
}

/// What became of each holder that grew.
fn fates(scratch: &Scratch, pattern: &str, rounds: u32, seed: u32) -> Vec<String> {
    growth(scratch, pattern, rounds, seed);
    let report = json(scratch, &[]);
    let holders = items(&report["growth"]["holders"]).iter();
    holders
        .map(|it| it["fate"].as_str().unwrap().to_owned())
        .collect()
}

#[test]
fn growth_of_any_shape_is_told_from_what_levels_off() {
    let growing = "steady slow bursts noisy under-teeth after-warm-up late doubling reallocated \
        after-long-start short-loop-after-long-start steady-by-threads";
    let level = "nothing ring uneven-ring random-slots long-ring warm-up pool filling-cache teeth \
        three-teeth two-teeth varying-load largest-so-far early-doubling last-burst released \
        locale pool-then-compute pool-then-short-loop ring-by-threads";
    let scratch = Scratch::new();
    scratch.compile(PATTERNS, &[]);
    for (patterns, should_grow) in [(growing, true), (level, false)] {
        for pattern in patterns.split_whitespace() {
            for (seed, rounds) in [(1, 777), (2, 1300), (3, 5000)] {
                let mut found = fates(&scratch, pattern, rounds, seed);
                found.retain(|fate| fate == "kept");
                assert_eq!(
                    found.len(),
                    usize::from(should_grow),
                    "{pattern} {rounds} {seed}"
                );
            }
        }
    }
    for (pattern, fate) in [
        ("waiting-for-requests", "kept"),
        ("pool-then-waiting", "kept"),
        ("pool-then-compute", "used"),
        ("released", "freed"),
    ] {
        assert_eq!(fates(&scratch, pattern, 1000, 0), [fate], "{pattern}");
    }
}

#[test]
fn the_timeline_is_bounded_and_the_peak_is_exact() {
    let scratch = Scratch::new();
    scratch.compile(PATTERNS, &[]);
    let growth = growth(&scratch, "released", 100_000, 1);
    assert!((50..=100).contains(&growth.samples.len()));
    let curve: Vec<_> = growth
        .samples
        .iter()
        .map(|state| state.total(Space::Host).bytes)
        .collect();
    assert!(curve.is_sorted(), "{curve:?}");

    let peak = &growth.peaks[&Space::Host];
    assert_eq!(
        (peak.sites[0].live.bytes, peak.sites[0].live.blocks),
        (99_998 * 100, 99_998)
    );
    assert!(peak.total(Space::Host).bytes >= *curve.last().unwrap());
    assert!(growth.is_before_exit && growth.last.total(Space::Host).bytes < 200_000);
    assert_eq!(growth.last.at.allocs, scratch.dump().host.allocs);
}

#[test]
fn the_gate_fails_on_growth_only_when_asked_and_knows_it_in_a_baseline() {
    let scratch = Scratch::new();
    scratch.compile(PATTERNS, &[]);
    let gate = |options: &[&str], pattern| {
        let arguments = [
            &["gate"],
            options,
            &["--", "./patterns", pattern, "500", "1"],
        ]
        .concat();
        scratch.cli(&arguments).finish()
    };
    gate(&["--fail-on-growth"], "ring").assert_code(0);
    assert!(
        gate(&["--growth"], "steady")
            .assert_code(0)
            .stderr
            .contains("note: ")
    );
    let log = gate(&["--fail-on-growth"], "steady").assert_code(1).stderr;
    let line = marked(PATTERNS, "queue").number;
    assert!(
        log.contains(&format!(
            "patterns.cpp:{line}: error: static queue keeps growing, by 10"
        )),
        "{log}"
    );
    assert!(log.contains("Held by static queue -> "), "{log}");

    gate(&["--fail-on-growth", "--write-baseline=known"], "steady").assert_code(0);
    gate(&["--fail-on-growth", "--baseline=known"], "steady").assert_code(0);
    gate(&["--fail-on-growth", "--baseline=known"], "doubling").assert_code(1);
    scratch.write("wanted.supp", "leak:adjust\n");
    gate(
        &["--fail-on-growth", "--suppressions=wanted.supp"],
        "steady",
    )
    .assert_code(0);

    // A dump that cannot show growth does not show that there is none.
    scratch.check("./patterns", &["steady", "500", "1"]);
    scratch
        .cli(&["gate", "--fail-on-growth", "dump.json"])
        .finish()
        .assert_code(2);
}
