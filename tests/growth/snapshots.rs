//! `--signal`: checks after which the program goes on, and must notice nothing.

use super::snapshots;
use crate::support::*;
use leakshim_schema::{Ending, Reason, Snapshot};

/// The snapshots, each of which must be complete and find nothing lost, as must the last dump.
#[track_caller]
fn signalled(mode: &str, settings: &[(&str, &str)]) -> Vec<Dump> {
    let scratch = Scratch::new();
    let mut command = scratch.preloaded(scratch.compile("growth/signalled.c", &[]));
    command.arg(mode).env("LEAKSHIM_SIGNAL", "USR2");
    let outcome = command
        .envs(settings.iter().copied())
        .finish()
        .assert_success();
    assert_eq!(outcome.stderr, "");
    let (dumps, last) = (snapshots(&scratch), scratch.dump());
    assert_eq!(last.ending, Ending::Exit(0));
    for dump in dumps.iter().chain([&last]) {
        assert!(dump.incomplete.is_empty(), "{:?}", dump.incomplete);
        assert_eq!(dump.host.lost(), total(0, 0), "{:?}", dump.ending);
    }
    dumps
}

#[test]
fn no_wait_is_cut_short_and_no_other_signal_is_missed() {
    let dumps = signalled("wait", &[]);
    assert_eq!(dumps.len(), 8);
    for (dump, number) in dumps.iter().zip(1..) {
        let reason = Reason::Signal(libc::SIGUSR2);
        assert_eq!(dump.ending, Ending::Running(Snapshot { number, reason }));
    }
}

#[test]
fn a_signal_may_land_in_malloc_in_a_lock_or_in_fork() {
    assert_eq!(signalled("churn", &[]).len(), 40);
    let all = [("LEAKSHIM_GROWTH", "1"), ("LEAKSHIM_EXPLAIN", "1")];
    assert_eq!(signalled("churn", &all).len(), 40);
}

#[test]
fn the_program_keeps_its_own_action_for_the_signal() {
    assert_eq!(signalled("handle", &[]).len(), 3);
}

#[test]
fn the_last_check_takes_its_turn_among_snapshots() {
    assert!(signalled("end", &[]).len() >= 3);
}
