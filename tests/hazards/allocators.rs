use super::{PLANTED, Stage, assert_loses};
use crate::support::{LIBRARY, Scratch};

#[test]
fn the_edges_behave_as_glibcs() {
    let stage = Stage::new("allocator.c");
    stage.finds_planted("edges busy");
    stage.finds_planted("edges");
    assert_loses(
        &stage.compare("perturbed", &[("MALLOC_PERTURB_", "165")]),
        PLANTED,
        "perturbed",
    );
}

#[test]
fn a_c_program_can_load_any_kind_of_cxx_plugin() {
    let stage = Stage::new("allocator.c");
    let source = "hazards/operators_plugin.cpp";
    stage.scratch.compile_library(source, "libstandard.so", &[]);
    stage
        .scratch
        .compile_library(source, "libown.so", &["-DOWN_OPERATORS"]);
    for scene in [
        "plugin_with_standard_operators",
        "plugin_with_own_operators",
        "deep_bound_plugin",
    ] {
        stage.finds_planted(scene);
        stage
            .scratch
            .summarize(&[])
            .assert_contains("ERROR SUMMARY: 1 errors");
    }
    let dump = stage.compare("other_namespace", &[]);
    assert!(
        dump.incomplete[0].contains("dlmopen"),
        "{:?}",
        dump.incomplete
    );
}

#[test]
fn malloc_and_free_found_by_handle_or_version_are_tracked() {
    let stage = Stage::new("allocator.c");
    stage.finds_planted("allocator_by_handle");
    stage.finds_planted("allocator_by_version");
}

/// Each scene must succeed under a replacement allocator, and lose only what it plants.
fn check_under_other_allocator(defines: &[&str], scenes: &[&str]) {
    let stage = Stage::new("allocator.c");
    let source = "hazards/other_allocator.c";
    let flags = [&["-fno-builtin", "-Wl,-Bsymbolic"], defines].concat();
    let other = stage
        .scratch
        .compile_library(source, "libmalloc.so", &flags);
    let preload = format!("{LIBRARY} {}", other.display());
    for scene in scenes {
        let run = stage.run(scene, &[("LD_PRELOAD", &preload)]);
        let (pid, dump) = (run.assert_success().pid, stage.scratch.dump());
        assert_eq!(dump.process.pid, pid, "{scene}");
        assert_loses(&dump, PLANTED, scene);
    }
}

#[test]
fn another_allocators_own_pointers_hold_nothing() {
    let scenes = [
        "newest_of_main_thread",
        "newest_of_live_thread",
        "newest_of_finished_main_thread",
    ];
    check_under_other_allocator(&[], &scenes);
}

#[test]
fn realloc_brings_no_stale_pointer_out_of_another_allocators_slack() {
    check_under_other_allocator(&["-DMEASURES"], &["grows_over_slack"]);
}

#[test]
fn realloc_keeps_the_content_under_an_allocator_that_cannot_measure_blocks() {
    check_under_other_allocator(&[], &["grows_over_slack"]);
}

#[test]
fn malloc_inside_the_executable_is_reported_unless_it_forwards() {
    let scratch = Scratch::new();
    let program = scratch.compile("hazards/own_malloc.c", &["-DFORWARDS"]);
    assert_loses(&scratch.check(&program, &[]), PLANTED, "forwarding");
    let program = scratch.compile("hazards/own_malloc.c", &[]);
    let dump = Stage { scratch, program }.compare("", &[]);
    assert!(
        dump.incomplete
            .iter()
            .any(|reason| reason.contains("malloc is defined in"))
    );
}
