use super::{Stage, assert_loses};
use crate::support::{Kind, Totals, total};

/// The ways in which threads come to be stopped: by ptrace, by a signal from the check's task,
/// after that task has been killed or trapped, and with no such task.
const STOPS: [&str; 5] = ["", " ptrace", " ptrace-kills", " ptrace-traps", " clone"];

#[test]
fn live_threads_hold_blocks_however_they_are_stopped() {
    let stage = Stage::new("roots.c");
    for scene in [
        "vector_register",
        "red_zone_of_leaf",
        "thread_specific_data",
        "argument_of_live_thread",
        "c11_thread",
        "provided_stack",
        "threads_still_allocating",
        "sleepers_stay_asleep",
    ] {
        for stop in STOPS {
            stage.finds_planted(&format!("{scene}{stop}"));
        }
    }
}

#[test]
fn a_finished_thread_holds_only_a_result_that_nobody_fetched() {
    let stage = Stage::new("roots.c");
    for scene in [
        "argument_of_joined_thread",
        "result_of_joined_thread",
        "result_not_yet_fetched",
        "finished_thread",
        "finished_c11_thread",
        "finished_timer_thread",
    ] {
        stage.finds_planted(scene);
    }
}

#[test]
fn the_programs_own_memory_holds_blocks_with_or_without_the_kernels_search() {
    let stage = Stage::new("roots.c");
    for scene in [
        "own_break",
        "shared_mapping",
        "truncated_file",
        "sparse_memory",
        "usable_slack",
        "coroutine_inside_stack",
    ] {
        for condition in ["", " ioctl", " clone", " busy"] {
            stage.finds_planted(&format!("{scene}{condition}"));
        }
    }
}

#[test]
fn stale_pointers_hide_nothing_on_either_path() {
    let stage = Stage::new("roots.c");
    for scene in [
        "dangling_pointer",
        "stale_in_recycled_block",
        "stale_in_large_recycled_block",
        "stale_after_shrinking",
    ] {
        stage.finds_planted(scene);
        stage.finds_planted(&format!("{scene} busy"));
    }
    let scene = "dangling_pointer_to_mapping";
    assert_loses(&stage.compare(scene, &[]), total(1 << 20, 1), scene);
}

#[test]
fn leftovers_in_libc_and_in_the_red_zone_hide_nothing() {
    let stage = Stage::new("roots.c");
    for scene in [
        "litter_under_sleep",
        "litter_under_sleep ptrace",
        "litter_under_malloc",
        "litter_under_malloc ptrace",
        "litter_under_abort",
        "litter_under_errx",
        "litter_under_handler",
        "litter_in_red_zone",
        "litter_under_leaf",
    ] {
        stage.finds_planted(scene);
    }
    let scene = "stale_in_main_arena";
    let dump = stage.compare(scene, &[("LEAKSHIM_QUARANTINE", "0")]);
    assert_loses(&dump, total(20_000, 1), scene);
}

#[test]
fn constants_that_share_a_page_with_data_hold_nothing() {
    Stage::new("roots.c").finds_planted("constant_before_data");
}

#[test]
fn the_oldest_block_of_a_lost_cycle_is_the_definite_one() {
    let stage = Stage::new("roots.c");
    for condition in ["", " busy"] {
        let scene = format!("cycle_in_recycled_memory{condition}");
        let host = stage.compare(&scene, &[]).host;
        assert_eq!(
            (host.total(Kind::Definite), host.total(Kind::Indirect)),
            (total(112, 1), total(16, 1))
        );
    }
}

#[test]
fn a_thread_that_cannot_be_stopped_makes_the_check_incomplete() {
    let stage = Stage::new("roots.c");
    stage.finds_planted("deaf_running_thread");
    let dump = stage.compare("deaf_running_thread ptrace", &[]);
    assert!(
        dump.incomplete[0].contains("could not be stopped"),
        "{:?}",
        dump.incomplete
    );
}

#[test]
fn a_kept_register_holds_a_block_by_its_last_word() {
    let dump = Stage::new("roots.c").compare("last_word_in_register", &[]);
    let found = [Kind::Definite, Kind::Possible].map(|kind| dump.host.total(kind));
    assert_eq!(found, [total(0, 0), total(24, 1)]);
}

#[test]
fn a_pointer_to_any_byte_of_a_block_finds_it() {
    let stage = Stage::new("interior.c");
    let bytes = stage.run("", &[]).assert_success().stdout.parse().unwrap();
    let host = stage.scratch.dump().host;
    let expected = total(bytes, 12_000);
    assert_eq!(
        (host.total(Kind::Possible), host.unfreed()),
        (expected, expected)
    );
}
