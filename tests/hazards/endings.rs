use super::{PLANTED, Stage, assert_loses};
use leakshim_schema::Ending::{Exit, Signal};

#[test]
fn every_ending_gets_a_dump_and_keeps_its_status() {
    let stage = Stage::new("endings.c");
    for (scene, ending) in [
        ("exit_from_thread", Exit(7)),
        ("exit_from_two_threads", Exit(7)),
        ("exit_from_many_threads", Exit(7)),
        ("exit_after_vfork_child_exits", Exit(6)),
        ("exit_from_handler", Exit(8)),
        ("exit_inside_libc", Exit(3)),
        ("c_exit", Exit(4)),
        ("quickly", Exit(5)),
        ("exit_on_own_signal_stack", Exit(9)),
        ("exit_on_unset_signal_stack", Exit(9)),
        ("aborts", Signal(6)),
        ("aborts_after_handler", Signal(6)),
        ("faults", Signal(11)),
        ("traps", Signal(4)),
        ("realtime_signal", Signal(37)),
        ("one_shot_handler", Signal(15)),
        ("restored_default", Signal(2)),
        ("broken_pipe", Signal(13)),
        ("signal_during_sigsuspend", Signal(1)),
        ("stack_overflow", Signal(11)),
        ("stack_overflow_in_thread", Signal(11)),
    ] {
        assert_eq!(stage.finds_planted(scene).ending, ending, "{scene}");
    }
}

#[test]
fn a_fatal_signal_may_land_anywhere_in_the_allocator() {
    let stage = Stage::new("endings.c");
    for _ in 0..15 {
        stage.finds_planted("timer_while_allocating");
    }
}

#[test]
fn a_check_is_complete_although_its_thread_holds_up_a_fork() {
    let stage = Stage::new("endings.c");
    stage.finds_planted("killed_during_fork");
    stage.finds_planted("exit_from_handler_during_fork");
    let scene = "snapshot_during_fork";
    let last = stage.compare(scene, &[("LEAKSHIM_SIGNAL", "USR2")]);
    let snapshot = format!("dump.{}.snapshot-001.json", last.process.pid);
    assert_loses(&stage.scratch.dump_named(snapshot), PLANTED, scene);
    assert_loses(&last, PLANTED, scene);
}

#[test]
fn the_program_sees_only_its_own_signal_actions() {
    Stage::new("endings.c").finds_planted("looks_at_actions");
}
