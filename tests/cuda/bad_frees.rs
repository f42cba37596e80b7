//! `Invalid device free`, and the argument about missing deletes that leads to one.

use super::{Stage, assert_stack_after};
use crate::support::{Kind, Totals, total};
use leakshim_schema::{BadFree, Fault, Resource};

#[test]
fn each_refused_free_is_explained() {
    let stage = Stage::new("bad_frees.cpp");
    let wrong = [Resource::Pinned, Resource::Plain].map(BadFree::WrongFunction);
    for (scene, problems, unfreed, text) in [
        (
            "interior",
            &[BadFree::Interior(256)][..],
            0,
            "is 256 bytes inside a block of size 1,000 alloc'd",
        ),
        (
            "wrong_function",
            &wrong,
            1,
            "Invalid device free: pinned memory is released by cuMemFreeHost",
        ),
        ("unknown", &[BadFree::Unknown], 0, "ERROR SUMMARY: 1 errors"),
        (
            "after_reset",
            &[BadFree::Reclaimed],
            0,
            "a block of size 1,000 reclaimed",
        ),
        (
            "twice",
            &[BadFree::AlreadyFreed],
            0,
            "ERROR SUMMARY: 3 errors from 1 contexts",
        ),
    ] {
        let (dump, report) = stage.play(scene);
        let faults: Vec<Fault> = dump.errors.into_iter().map(|error| error.fault).collect();
        let expected: Vec<Fault> = problems
            .iter()
            .copied()
            .map(Fault::InvalidDeviceFree)
            .collect();
        assert_eq!(faults, expected, "{scene}");
        assert_eq!(
            report.section("DEVICE").unfreed().blocks,
            unfreed,
            "{scene}"
        );
        report.assert_contains(text);
    }
    let report = stage.scratch.summarize(&[]);
    assert_stack_after(&report, "Invalid device free", &stage.line("second-free"));
    assert_stack_after(&report, "size 1,000 free'd", &stage.line("first-free"));
    assert_stack_after(
        &report,
        "Block was alloc'd at",
        &stage.line("twice-allocated"),
    );
}

#[test]
fn freed_buffers_with_lost_wrappers_and_the_two_fixes() {
    let build = |flag| Stage::with("tensors.cpp", |_| {}, &[flag, "-lcuda"]);
    let all_freed = "total device usage: 250 allocs, 250 frees";

    let stage = build("-DLEAKING");
    let (_, report) = stage.play("");
    report.assert_contains(all_freed);
    let lost = |marker, kind| report.host.total_at(&stage.line(marker), kind);
    assert_eq!(lost("layers", Kind::Definite), total(2000, 50));
    assert_eq!(lost("shape", Kind::Indirect), total(4000, 250));
    assert_eq!(report.host.lost(), total(10_000, 550));

    let stage = build("-DNAIVE_FIX");
    let (_, report) = stage.play("");
    assert_eq!(report.host.unfreed(), total(0, 0));
    report.assert_contains("ERROR SUMMARY: 250 errors from 1 contexts");
    assert_stack_after(&report, "Invalid device free", &stage.line("destructor"));
    assert_stack_after(&report, "size 1,024 free'd", &stage.line("release"));
    assert_stack_after(&report, "Block was alloc'd at", &stage.line("data"));

    let (_, report) = build("-DFIXED").play("");
    report.assert_contains(all_freed);
    report.assert_contains("ERROR SUMMARY: 0 errors");
}
