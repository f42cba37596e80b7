//! Visitors and the error handler.

use super::Stage;
use crate::support::{Totals, total};

#[test]
fn visitors_see_each_allocation_and_free_until_they_are_removed() {
    let stage = Stage::new("callbacks.cpp");
    assert_eq!(
        stage.play_with("events", &[]).stdout,
        "-0:1000 +0:1002 -0:1002 +0:1003 -0:1003 +0:1004 -0:1004 +1:1005 -1:1005 "
    );
    stage.play("visitors_come_and_go");
    assert_eq!(stage.scratch.summarize(&[]).host.lost(), total(0, 0));
}

#[test]
fn an_error_handler_may_replace_the_reporting() {
    const TOLD: &str = "3 Mismatched free: 10\n4 Invalid device free: 20\n\
                        1 Out of memory: 1152921504606846976\n\
                        2 Negative size, most likely from an overflow: -8\n";
    let stage = Stage::new("callbacks.cpp");
    let outcome = stage.play_with("errors_taken", &[]);
    assert_eq!((&*outcome.stdout, &*outcome.stderr), (TOLD, ""));
    assert_eq!(stage.scratch.dump().errors, []);
    let report = stage.scratch.summarize(&[]);
    report.assert_contains("handler took over, and that are not listed: 2");

    let outcome = stage.play_with("errors_passed_on", &[]);
    assert_eq!(outcome.stdout, TOLD);
    assert_eq!(
        outcome.stderr,
        "leakshim: Out of memory: cannot allocate 1152921504606846976 bytes\n\
         leakshim: Negative size, most likely from an overflow: cannot allocate -8 bytes\n"
    );
    assert_eq!(stage.scratch.dump().errors.len(), 2);
}
