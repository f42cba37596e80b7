//! The GC handler.

use super::Stage;
use crate::support::Finish;

#[test]
fn a_program_that_would_run_out_finishes_once_it_has_a_handler() {
    const SMALL: (&str, &str) = ("STAND_IN_CUDA_MEMORY", "10M");
    let stage = Stage::new("collector.cpp");
    let mut without = stage.scratch.preloaded(&stage.program);
    let outcome = without.arg("exhausts_the_device").envs([SMALL]).finish();
    assert!(outcome.assert_code(99).stderr.contains("cuMemAlloc"));
    stage.play_with("exhausts_the_device", &[SMALL, ("COLLECTS", "1")]);
    assert_eq!(stage.scratch.dump().device.unwrap().allocs, 100);
    // What the handler frees must not stay in the quarantine.
    let poisoned = [
        SMALL,
        ("COLLECTS", "1"),
        ("LEAKSHIM_POISON", "1"),
        ("LEAKSHIM_GUARD", "both"),
    ];
    stage.play_with("exhausts_the_device", &poisoned);
    stage.play("exhausts_the_host");
}

#[test]
fn the_handler_runs_only_at_safe_points_and_the_soft_maximum_follows_the_heap() {
    let stage = Stage::new("collector.cpp");
    for scene in [
        "device_soft_max",
        "never_from_malloc",
        "waits_for_a_capture",
    ] {
        stage.play(scene);
    }
}
