//! Wrong releases are reported, and operators that the shim cannot see raise no alarm.

use super::assert_lacks;
use crate::support::{Scratch, marked, source};

const HEADLINE: &str = "Mismatched free() / delete / delete []";

#[test]
fn true_mismatches_are_reported_with_both_stacks() {
    for flags in [&["-O0"][..], &["-O2", "-s"], &["-O2"]] {
        let scratch = Scratch::new();
        scratch.check(
            scratch.compile("cli/mismatches.cpp", &[&["-w"], flags].concat()),
            &[],
        );
        let report = scratch.summarize(&[]);
        report.assert_contains("ERROR SUMMARY: 7 errors from 5 contexts");
        report.assert_contains(&format!("{HEADLINE} with the wrong size, 8"));
        report.assert_contains("is 0 bytes inside a block of size 24 alloc'd");
        if !flags.contains(&"-s") {
            let line = marked("cli/mismatches.cpp", "array").number;
            assert_eq!(
                report
                    .text
                    .matches(&format!("main (mismatches.cpp:{line})"))
                    .count(),
                2
            );
        }
    }
}

#[test]
fn the_fixed_twin_has_none() {
    let scratch = Scratch::new();
    scratch.check(scratch.compile("cli/mismatches.cpp", &["-DFIXED"]), &[]);
    scratch
        .summarize(&[])
        .assert_contains("ERROR SUMMARY: 0 errors");
}

fn private_operators_raise_no_alarm(origin: &str) {
    const SOURCE: &str = "cli/private_operators.cpp";
    let scratch = Scratch::new();
    let hidden = format!(
        "-Wl,--version-script={}",
        source("cli/private_operators.map").display()
    );
    let builds: [&[&str]; 5] = [&["-O0"], &["-O2"], &["-g0"], &["-fno-plt"], &["-s"]];
    for build in builds {
        let flags = [&["-DPLUGIN", "-w", origin, &hidden], build].concat();
        scratch.compile_library(SOURCE, "libprivate.so", &flags);
        let program = scratch.join("private_operators");
        if !program.exists() {
            scratch.compile(SOURCE, &["-lprivate"]);
        }
        let dump = scratch.check(&program, &[]);
        assert!(
            dump.errors.len() >= 5,
            "{build:?}: the shim saw nothing to explain"
        );
        assert_lacks(
            &format!("{build:?}\n{}", scratch.summarize(&[]).text),
            HEADLINE,
        );

        scratch.check(&program, &["wrong"]);
        let report = scratch.summarize(&[]);
        assert_eq!(
            report.text.matches(HEADLINE).count(),
            1,
            "{build:?}\n{}",
            report.text
        );
        report.assert_contains(&format!(".cpp:{})", marked(SOURCE, "wrong").number));
    }
}

#[test]
fn a_static_runtimes_operators_raise_no_alarm() {
    private_operators_raise_no_alarm("-static-libstdc++");
}

#[test]
fn replaced_and_inlined_operators_raise_no_alarm() {
    private_operators_raise_no_alarm("-DREPLACED");
}
