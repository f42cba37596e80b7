//! test-gemm: a library whose leaks arise only in its static destructors, or involve the device.

use crate::support::{CLI, Finish, Kind, LIBRARY, Report, Scratch, Totals, marked, total};
use std::env;
use std::path::Path;

/// Runs the README's two lines as written, with the library and `report-cli` on their paths.
fn report_of(program: &str) -> Report {
    let scratch = Scratch::new();
    scratch.add_gemm();
    let folder = |file| Path::new(file).parent().unwrap();
    let path = format!("{}:{}", folder(CLI).display(), env::var("PATH").unwrap());
    let shell = |line: &str| {
        let mut command = scratch.command("sh");
        command.args(["-c", line]).env("PATH", &path);
        command.env("LD_LIBRARY_PATH", folder(LIBRARY));
        command.finish().assert_success()
    };
    let run = shell(&format!("LD_PRELOAD=libleakshim.so ./{program}"));
    assert_eq!(run.stdout, "30 products are right\n");
    assert_eq!(run.stderr, "");
    Report::parse(&shell("report-cli summarize dump.json").stdout)
}

#[test]
fn host_leaks_are_shown_at_their_lines() {
    let host = report_of("test-gemm").host;
    let lost = |file, marker| host.total_at(&marked(file, marker), Kind::Definite);
    assert_eq!(lost("gemm/predictor.cpp", "weights"), total(305_728, 7));
    assert_eq!(lost("gemm/predictor.cpp", "biases"), total(2_500, 7));
    assert_eq!(lost("gemm/gemm.cpp", "trial"), total(16, 1));
    // Static destructors free these.
    assert_eq!(lost("gemm/predictor.cpp", "layer"), total(0, 0));
    assert_eq!(lost("gemm/gemm.cpp", "kernel"), total(0, 0));
}

#[test]
fn device_leaks_are_shown_at_their_lines() {
    let report = report_of("test-gemm");
    let (device, line) = (report.section("DEVICE"), |marker| {
        marked("gemm/gemm.cpp", marker)
    });
    assert_eq!(
        device.total_at(&line("workspace"), Kind::Definite),
        total(65_536, 1)
    );
    assert_eq!(
        device.total_at(&line("trial-buffer"), Kind::Indirect),
        total(8_192, 1)
    );
    assert_eq!(device.unfreed(), total(73_728, 2));
    report.assert_contains("total device usage: 92 allocs, 90 frees");
    report.assert_contains("total handle usage: 61 created, 61 destroyed");
}

#[test]
fn the_fixed_twin_is_clean() {
    let report = report_of("test-gemm-fixed");
    assert_eq!(report.host.unfreed(), total(0, 0), "{}", report.text);
    assert_eq!(report.section("DEVICE").unfreed(), total(0, 0));
    report.assert_contains("ERROR SUMMARY: 0 errors from 0 contexts");
}
