//! What holds a device block, and what the end of a context leaves to be seen.

use super::{PLAIN, Stage, assert_stack_after, sized};
use crate::support::{Finish, Kind, Totals, total};
use serde_json::Value;

#[test]
fn what_lies_between_a_modules_segments_is_not_the_modules() {
    // This gives the executable a gap. The loader of glibc 2.28 has one too.
    let flags = ["-lcuda", "-Wl,-z,max-page-size=0x200000"];
    let (dump, _) = Stage::with("verdicts.cpp", |_| {}, &flags).play("between_segments");
    let (device, pinned) = (dump.device.unwrap(), dump.pinned.unwrap());
    let gaps = device.allocs;
    assert!(gaps > 0);
    assert_eq!(device.total(Kind::Reachable), total(1000 * gaps, gaps));
    assert_eq!(pinned.total(Kind::Definite), total(700 * gaps, gaps));
}

#[test]
fn device_blocks_get_the_four_verdicts() {
    let stage = Stage::new("verdicts.cpp");
    let (dump, report) = stage.play("four_kinds");
    let device = report.section("DEVICE");
    for (marker, kind, bytes) in [
        ("reachable", Kind::Reachable, 1000),
        ("possible", Kind::Possible, 2000),
        ("indirect", Kind::Indirect, 3000),
        ("definite", Kind::Definite, 4000),
        ("through-host", Kind::Reachable, 5000),
        ("second-device", Kind::Definite, 6000),
    ] {
        assert_eq!(
            device.total_at(&stage.line(marker), kind),
            total(bytes, 1),
            "{marker}"
        );
    }
    assert_eq!(sized(&dump.device, 6000).device, Some(1));
    report.assert_contains(
        "4,000 bytes in 1 blocks are definitely lost in loss record 4 of 6 (device 0)\n",
    );
    assert_stack_after(&report, "Held only by a lost block", &stage.line("owner"));
    assert_eq!(
        stage.scratch.summarize(&[]).section("DEVICE").records.len(),
        6
    );

    let json = stage
        .scratch
        .cli(&["summarize", "--format=json", "dump.json"])
        .finish();
    let json: Value = serde_json::from_str(&json.stdout).unwrap();
    let record = &json["processes"][0]["device"]["records"][2];
    assert_eq!(
        (&record["resource"], &record["context"]),
        (&"plain".into(), &1.into())
    );
    assert_eq!(record["owner"][0]["function"], "malloc");

    let (_, twin) = stage.play("all_freed");
    twin.assert_contains("total device usage: 2 allocs, 2 frees, 3,000 bytes allocated");
    twin.assert_contains("ERROR SUMMARY: 0 errors");
    assert_eq!(twin.section("HANDLE").unfreed(), total(0, 0));
}

#[test]
fn a_tagged_address_holds_a_block_but_the_low_bits_of_a_double_do_not() {
    let (dump, _) = Stage::new("verdicts.cpp").play("tagged_addresses");
    assert_eq!(sized(&dump.device, 1000).kind, Kind::Possible);
    assert_eq!(sized(&dump.device, 2000).kind, Kind::Definite);
}

#[test]
fn a_register_that_libc_has_saved_holds_a_block() {
    let (dump, _) = Stage::new("verdicts.cpp").play("registers_that_libc_has_saved");
    assert_eq!(dump.device.unwrap().total(Kind::Reachable), total(4000, 4));
}

#[test]
fn no_driver_hook_needs_the_loaders_lock() {
    let (dump, _) = Stage::new("verdicts.cpp").play("loaders_lock_is_held");
    assert_eq!(sized(&dump.device, 1000).kind, Kind::Reachable);
    assert_eq!(sized(&dump.device, 2000).kind, Kind::Definite);
}

#[test]
fn threads_hold_blocks_and_race_safely() {
    let stage = Stage::new("verdicts.cpp");
    let (dump, _) = stage.play("threads");
    assert_eq!(sized(&dump.device, 1000).kind, Kind::Reachable);
    assert_eq!(sized(&dump.device, 2000).kind, Kind::Definite);

    let (dump, report) = stage.play("contention");
    report.assert_contains("total device usage: 20,000 allocs, 20,000 frees");
    assert_eq!(dump.errors, []);
    let mut children = stage.scratch.files();
    children.retain(|name| name.starts_with("dump.") && name != "dump.json");
    assert_eq!(children.len(), 5);
    assert!(
        children
            .iter()
            .all(|name| stage.scratch.dump_named(name).device.is_none())
    );
}

#[test]
fn pinned_and_managed_memory_hold_blocks_even_after_their_context() {
    let stage = Stage::new("verdicts.cpp");
    for scene in ["shared_memory", "shared_memory_torn_down"] {
        let (dump, report) = stage.play(scene);
        assert_eq!(report.host.lost(), total(0, 0), "{}", report.text);
        assert_eq!(report.host.total(Kind::Reachable), total(333, 2));
        assert_eq!(sized(&dump.device, 1000).kind, Kind::Reachable);
        assert_eq!(sized(&dump.device, 2000).kind, Kind::Indirect);
        assert_eq!(sized(&dump.pinned, 64).kind, Kind::Definite);
        assert_eq!(
            sized(&dump.pinned, 4096).cuda.reclaimed,
            scene != "shared_memory"
        );
        assert_stack_after(
            &report,
            "Held only by a lost block",
            &stage.line("lost-pinned"),
        );
    }
    let (dump, _) = stage.play("registered");
    let kinds = [512, 4096, 700].map(|bytes| sized(&dump.pinned, bytes).kind);
    assert_eq!(kinds, [Kind::Reachable, Kind::Reachable, Kind::Definite]);
}

#[test]
fn teardown_hides_nothing() {
    let stage = Stage::new("verdicts.cpp");
    let (dump, report) = stage.play("reset");
    let at = |marker, kind| report.section("DEVICE").total_at(&stage.line(marker), kind);
    assert_eq!(at("before-reset", Kind::Definite), total(1000, 1));
    assert_eq!(at("after-reset", Kind::Reachable), total(1000, 1));
    assert!(!sized(&dump.device, 2000).cuda.reclaimed);
    report.assert_contains("(device 0) [reclaimed]");
    assert_stack_after(
        &report,
        "reclaimed when its context ended",
        &stage.line("reset"),
    );

    let (dump, report) = stage.play("contexts");
    let facts = [500, 1000, 2000].map(|bytes| sized(&dump.device, bytes));
    let facts = facts.map(|record| (record.kind, record.cuda.context, record.cuda.reclaimed));
    let expected = [
        (Kind::Definite, Some(1), false),
        (Kind::Definite, Some(2), true),
        (Kind::Reachable, Some(3), true),
    ];
    assert_eq!(facts, expected);
    report.assert_contains("(device 0) [context 2, reclaimed]");

    let (dump, _) = stage.play("too_late");
    assert_eq!((dump.device.unwrap().frees, dump.errors.len()), (1, 0));
}

#[test]
fn the_programs_thread_locals_hold_blocks_and_the_drivers_do_not() {
    let (dump, _) = Stage::new("verdicts.cpp").play("thread_locals");
    let device = dump.device.unwrap();
    assert_eq!(device.total(Kind::Reachable), total(2000, 2));
    assert_eq!(device.total(Kind::Definite), total(4000, 2));
}

#[test]
fn releases_are_counted_where_the_driver_leaves_a_contexts_state_unsaid() {
    let stage = Stage::new("verdicts.cpp");
    let silent = ("STAND_IN_CUDA_IGNORES", "cuDevicePrimaryCtxGetState");
    for (scene, bytes, is_last) in [
        ("contexts", 500, false),
        ("shared_memory_torn_down", 1000, true),
    ] {
        let dump = stage.play_on(silent, PLAIN, &[scene]);
        assert_eq!(
            sized(&dump.device, bytes).cuda.reclaimed,
            is_last,
            "{scene}"
        );
    }
}

#[test]
fn a_free_counts_if_it_fails_with_any_error_that_breaks_the_context() {
    let (dump, _) = Stage::new("verdicts.cpp").play("broken_contexts");
    assert_eq!(sized(&dump.device, 999).kind, Kind::Definite);
    let device = dump.device.unwrap();
    assert_eq!((device.frees, device.records.len()), (4, 1));
}

#[test]
fn pointers_among_numbers_outlast_their_context() {
    let (dump, report) = Stage::new("verdicts.cpp").play("numbers_torn_down");
    assert_eq!(report.host.total(Kind::Reachable), total(111, 1));
    let kinds = [1000, 2000].map(|bytes| sized(&dump.device, bytes).kind);
    assert_eq!(kinds, [Kind::Reachable, Kind::Definite]);
}
