//! Checks on request, ignoring, and figures.

use super::Stage;
use crate::support::{Kind, Totals, marked, total};

#[test]
fn a_check_gives_totals_and_a_snapshot_writes_them() {
    let stage = Stage::new("checks.cpp");
    let pid = stage.play("totals").process.pid;
    let name = format!("dump.{pid}.snapshot-001-after_loss.json");
    let device = stage.scratch.dump_named(name).device.unwrap();
    assert_eq!(device.lost(), total(2000, 1));
    assert_eq!(device.total(Kind::Reachable), total(1000, 1));
    stage.play("other_releases");
    stage.play_with("unchecked", &[]);
}

#[test]
fn stale_words_neither_hide_a_calls_leak_nor_shift_the_blame() {
    let mut stage = Stage::new("checks.cpp");
    stage.play("calls");
    stage.program = stage.scratch.compile("api/checks.cpp", &["-O0", "-lcuda"]);
    stage.play("calls");
}

#[test]
fn blocks_of_every_space_can_be_ignored() {
    let stage = Stage::new("checks.cpp");
    stage.play("ignoring");
    let report = stage.scratch.summarize(&[]);
    assert_eq!(report.host.lost(), total(9, 1));
    let dump = stage.scratch.dump();
    let [device, pinned, handles] = [dump.device, dump.pinned, dump.handles].map(Option::unwrap);
    assert_eq!(device.lost(), total(7, 1));
    assert_eq!(device.total(Kind::Reachable), total(1000, 4));
    assert_eq!([pinned.lost(), handles.lost()], [total(0, 0); 2]);
}

#[test]
fn usage_is_right_however_late_it_is_first_asked_for() {
    let stage = Stage::new("checks.cpp");
    stage.play("late_usage");
    stage.play("device_usage");
    let [during, after] = ["usage_with_threads", "usage_after_threads"].map(|scene| {
        stage
            .play_with(scene, &[])
            .stdout
            .trim()
            .parse::<u64>()
            .unwrap()
    });
    // Each of the three threads may have been in the middle of a call.
    assert!(during.abs_diff(after) <= 3 * 64, "{during} and {after}");
}

#[test]
fn guards_are_checked_on_request_and_damage_is_reported_once() {
    let stage = Stage::new("checks.cpp");
    for guards in ["1", "both"] {
        stage.play_with("guards", &[("LEAKSHIM_GUARD", guards)]);
        let errors = stage.scratch.dump().errors;
        assert_eq!(errors.iter().map(|error| error.count).sum::<u64>(), 1);
        let report = stage.scratch.summarize(&[]);
        report.assert_contains("Device buffer overrun");
        let line = marked("api/checks.cpp", "footer");
        report.assert_contains(&format!("({}:{})", line.file, line.number));
    }
}
