//! `--resident`: the figures, against the kernel's and against a real `malloc_trim`.

use crate::support::*;
use leakshim_schema::{Resident, ResidentFigures};
use nix::unistd::{SysconfVar, sysconf};
use std::ops::RangeInclusive;

const MIB: u64 = 1 << 20;

/// What the program measured for itself, around its snapshot.
struct Truth {
    /// From before to after. The check pages in more of the shim.
    resident: RangeInclusive<u64>,
    trimmed: u64,
}

#[track_caller]
fn play(scratch: &Scratch, arguments: &[&str]) -> (Resident, Truth) {
    let mut command = scratch.preloaded(scratch.join("shapes"));
    let settings = [("LEAKSHIM_RESIDENT", "1"), ("LEAKSHIM_SIGNAL", "URG")];
    let outcome = command.args(arguments).envs(settings).finish();
    let outcome = outcome.assert_success();
    let mut numbers = outcome.stdout.split_whitespace().flat_map(str::parse);
    let [before, after, trimmed] = [(); 3].map(|()| numbers.next().unwrap());
    let resident = before - MIB / 4..=after + MIB / 4;
    let dump = scratch.dump_named(format!("dump.{}.snapshot-001.json", outcome.pid));
    assert!(dump.incomplete.is_empty(), "{:?}", dump.incomplete);
    (dump.resident.unwrap(), Truth { resident, trimmed })
}

fn compiled() -> Scratch {
    let scratch = Scratch::new();
    scratch.compile("resident/shapes.c", &[]);
    scratch
}

#[track_caller]
fn assert_near(what: &str, found: u64, expected: u64, margin: u64) {
    let is_near = found.abs_diff(expected) <= margin;
    assert!(is_near, "{what}: {found} bytes, and not {expected}");
}

#[test]
fn the_parts_add_up_and_malloc_trim_gives_back_what_was_promised() {
    let scratch = compiled();
    let page_size = sysconf(SysconfVar::PAGE_SIZE).unwrap().unwrap();
    for (scene, least_trimmed) in [
        ("pinned", 10 * MIB),
        ("pinned_in_every_page", 0),
        ("pinned_at_the_top", 10 * MIB),
        ("in_fast_bins", 8 * MIB),
        ("all_freed", 0),
        ("trimmed_already", 0),
        ("without_a_break", 8 * MIB),
        ("all_freed_without_a_break", 8 * MIB),
        ("in_many_arenas", 60 * MIB),
    ] {
        let (Resident { figures, .. }, truth) = play(&scratch, &[scene]);
        // Records pin more where pages are larger.
        let is_enough = truth.trimmed >= least_trimmed || page_size > 4096;
        assert!(is_enough, "{scene}: {}", truth.trimmed);
        assert_near(scene, figures.trimmable.unwrap(), truth.trimmed, MIB / 16);
        let all = figures.parts.total() + figures.parts.own;
        let kernels = truth.resident;
        assert!(kernels.contains(&all), "{scene}: {all}, not {kernels:?}");
        assert!(!figures.is_estimate && !figures.is_before_exit);
    }
}

#[test]
fn the_records_between_the_freed_nodes_pin_them() {
    let scratch = compiled();
    for (scene, records) in [("pinned", 240), ("pinned_at_the_top", 1)] {
        let (Resident { figures, pins }, _) = play(&scratch, &[scene]);
        assert_near(scene, figures.parts.free, 24000 * 512, MIB / 2);
        assert_eq!(pins[0].live.blocks, records);
        assert_near(scene, pins[0].pinned, figures.parts.free, MIB / 2);
    }
    let (Resident { figures, pins }, _) = play(&scratch, &["all_freed"]);
    let pinned: u64 = pins.iter().map(|pin| pin.pinned).sum();
    assert!(pinned < MIB / 16, "{figures:?}, {pins:?}");
}

#[test]
fn each_part_counts_only_the_pages_that_were_touched() {
    let scratch = compiled();
    let before = play(&scratch, &["nothing"]).0.figures.parts;
    for refused in [&[][..], &["ptrace"], &["ioctl"], &["ioctl", "pagemap"]] {
        let (found, _) = play(&scratch, &[&["a_little_of_each"], refused].concat());
        let ResidentFigures {
            parts, requested, ..
        } = found.figures;
        assert!(requested.bytes >= 24 * MIB);
        for (part, found, expected) in [
            ("live", parts.live, before.live + 12 * MIB),
            ("free", parts.free, before.free),
            ("mappings", parts.mappings, before.mappings + 6 * MIB),
            ("stacks", parts.stacks, before.stacks + 3 * MIB),
            ("files", parts.files, before.files + 9 * MIB),
        ] {
            assert_near(&format!("{part} without {refused:?}"), found, expected, MIB);
        }
    }
}
