//! LeakSanitizer's interface, through weak references.

use crate::support::{Dump, Finish, Kind, Scratch, Totals, total};

fn play(scene: &str) -> (Scratch, Dump) {
    let scratch = Scratch::new();
    let dump = scratch.check(scratch.compile("api/lsan.c", &["-rdynamic"]), &[scene]);
    (scratch, dump)
}

#[test]
fn an_ignored_block_and_all_that_it_holds_are_reachable() {
    let (_, dump) = play("objects");
    assert_eq!(dump.host.lost(), total(11, 1));
    let ignored = total(100 + 200 + 300 + 400 + (40 << 20), 5);
    assert_eq!(dump.host.total(Kind::Reachable), ignored);
}

#[test]
fn ignoring_ends_with_the_block() {
    assert_eq!(play("reuse").1.host.lost(), total(24_000, 1000));
}

#[test]
fn scopes_nest_and_cover_one_thread() {
    let (_, dump) = play("scopes");
    assert_eq!(dump.host.lost(), total(2 * (13 + 7), 4));
    assert_eq!(dump.host.total(Kind::Reachable), total(500 + 6 * 24, 7));
}

#[test]
fn a_region_is_a_root_while_it_is_registered() {
    let (_, dump) = play("regions");
    assert_eq!(dump.host.lost(), total(64 + 2000, 2));
    assert_eq!(dump.host.total(Kind::Reachable), total(1000, 1));
}

#[test]
fn a_recoverable_check_answers_and_keeps_a_snapshot_of_a_leak() {
    let scratch = Scratch::new();
    let mut command = scratch.preloaded(scratch.compile("api/lsan.c", &["-rdynamic"]));
    let outcome = command.arg("recoverable").finish().assert_success();
    assert_eq!(outcome.stdout, "0 1\n");
    let snapshot = scratch.dump_named(format!("dump.{}.snapshot-001-lsan.json", outcome.pid));
    assert_eq!(snapshot.host.lost(), total(13, 1));

    assert_eq!(command.env("TURNED_OFF", "1").finish().stdout, "0 0\n");
    assert_eq!(scratch.dump().host.lost(), total(13, 1));
}

#[test]
fn only_what_was_lost_at_an_early_check_is_reported() {
    let (scratch, dump) = play("early_check");
    assert_eq!(dump.host.lost(), total(13, 1));
    assert_eq!(dump.host.total(Kind::Reachable), total(600 + 700 + 800, 3));
    let report = scratch.summarize(&[]);
    report.assert_contains("the program called __lsan_do_leak_check");
}

#[test]
fn the_programs_own_suppressions_apply() {
    let report = play("suppressions").0.summarize(&[]);
    assert_eq!(report.host.lost(), total(17, 1));
    assert_eq!(report.host.suppressed, total(990, 2));
}

#[test]
fn a_real_sanitizer_still_gets_its_calls() {
    let scratch = Scratch::new();
    let program = scratch.compile("api/lsan.c", &["-rdynamic", "-fsanitize=leak"]);
    for scene in ["regions", "recoverable", "early_check"] {
        // Where ptrace is denied, both runs end with the sanitizer's own complaint.
        let [native, preloaded] =
            [scratch.command(&program), scratch.preloaded(&program)].map(|mut command| {
                let outcome = command.arg(scene).finish();
                let lines = outcome.stderr.lines();
                let summaries = lines.filter(|line| line.starts_with("SUMMARY"));
                let summaries: Vec<_> = summaries.map(String::from).collect();
                (outcome.status, outcome.stdout, summaries)
            });
        assert_eq!(preloaded, native, "{scene}");
    }
}
