//! Names from real binaries, however their debug information is kept, and never wrong ones.

use super::{assert_has, assert_lacks};
use crate::support::{Finish, Kind, Outcome, Scratch, marked};
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::time::SystemTime;

const SOURCE: &str = "cli/names.cpp";
const MAKE: &str = "void shapes::make<int>(int)";

/// A folder with the program `names` and its dump.
fn checked(flags: &[&str]) -> Scratch {
    let scratch = Scratch::new();
    scratch.check(scratch.compile(SOURCE, flags), &[]);
    scratch
}

#[track_caller]
fn shell(scratch: &Scratch, script: &str) {
    scratch
        .command("sh")
        .args(["-ec", script])
        .finish()
        .assert_success();
}

#[track_caller]
fn assert_named_in_full(scratch: &Scratch, options: &[&str]) {
    let report = scratch.summarize(options);
    let record = report.host.largest(Kind::Definite);
    assert_eq!(
        record.functions(),
        ["malloc", "inlined", MAKE, "main"],
        "{}",
        report.text
    );
    let lines: Vec<_> = record.frames[1..]
        .iter()
        .map(|frame| frame.line.clone())
        .collect();
    assert_eq!(
        lines,
        ["inlined", "make", "main"].map(|marker| Some(marked(SOURCE, marker)))
    );
}

fn summarize(scratch: &Scratch, options: &[&str]) -> Outcome {
    let mut command = scratch.cli(&["summarize", "dump.json"]);
    command.args(options).finish().assert_success()
}

#[track_caller]
fn assert_offsets_only(scratch: &Scratch, cause: &str) {
    let outcome = summarize(scratch, &[]);
    assert_eq!(
        outcome.stderr.matches(cause).count(),
        1,
        "{}",
        outcome.stderr
    );
    assert_has(&outcome.stdout, "/names+0x");
    assert_lacks(&outcome.stdout, "names.cpp");
    assert_lacks(&outcome.stdout, "shapes");
}

fn build_id(scratch: &Scratch) -> String {
    let mut modules = scratch.dump().modules.into_iter();
    modules
        .find(|module| module.path.ends_with("/names"))
        .unwrap()
        .build_id
        .unwrap()
}

#[test]
fn every_way_of_building_gives_names_lines_and_inlined_frames() {
    for flags in [
        "-O0",
        "-gdwarf-4",
        "-gz",
        "-gsplit-dwarf",
        "-flto",
        "-no-pie",
        "-Wl,--build-id=none",
    ] {
        assert_named_in_full(&checked(&[flags]), &[]);
    }
}

#[test]
fn inlined_frames_do_not_count_as_callers() {
    let report = checked(&[]).summarize(&["--num-callers=2"]);
    assert_eq!(
        report.host.largest(Kind::Definite).functions(),
        ["malloc", "inlined", MAKE]
    );
}

#[test]
fn a_stripped_function_does_not_take_its_neighbours_name() {
    let scratch = checked(&["-s", "-Wl,--export-dynamic-symbol=exported"]);
    let report = scratch.summarize(&[]);
    assert_eq!(
        report.host.records[0].functions()[..3],
        ["malloc", "exported", "???"]
    );
    assert_eq!(
        report.host.largest(Kind::Definite).functions()[..3],
        ["malloc", "???", "???"]
    );
    report.assert_contains("(below main)");
    assert_eq!(summarize(&scratch, &[]).stderr, "");
}

#[test]
fn a_debuglink_is_followed_and_its_checksum_checked() {
    let scratch = Scratch::new();
    let program = scratch.compile(SOURCE, &["-Wl,--build-id=none"]);
    shell(
        &scratch,
        "mkdir .debug; objcopy --only-keep-debug names .debug/names.dbg
         objcopy --strip-all --add-gnu-debuglink=.debug/names.dbg names",
    );
    scratch.check(program, &[]);
    assert_named_in_full(&scratch, &[]);
    shell(&scratch, "echo changed >> .debug/names.dbg");
    assert_lacks(&scratch.summarize(&[]).text, "names.cpp");
}

#[test]
fn a_debug_file_is_found_by_build_id_even_without_its_binary() {
    let scratch = checked(&[]);
    let id = build_id(&scratch);
    let folder = format!("root/usr/lib/debug/.build-id/{}", &id[..2]);
    let keep = "objcopy --only-keep-debug --compress-debug-sections";
    shell(
        &scratch,
        &format!(
            "mkdir -p {folder}; {keep} names {folder}/{}.debug; strip names",
            &id[2..]
        ),
    );
    assert_lacks(&scratch.summarize(&[]).text, "names.cpp");
    assert_named_in_full(&scratch, &["--debug-dir=root/usr/lib/debug"]);
    fs::remove_file(scratch.join("names")).unwrap();
    assert_named_in_full(&scratch, &["--sysroot=root"]);
}

#[test]
fn a_missing_binary_gives_offsets_until_it_is_found() {
    let scratch = checked(&[]);
    shell(
        &scratch,
        r#"mkdir -p "root$(pwd -P)" kept; cp names kept; mv names "root$(pwd -P)""#,
    );
    assert_offsets_only(&scratch, "names is missing");
    assert_named_in_full(&scratch, &["--sysroot=root"]);
    assert_named_in_full(&scratch, &["--debug-dir=kept"]);
    // Nothing is opened for a record that is not shown.
    assert_eq!(summarize(&scratch, &["--show-leak-kinds=none"]).stderr, "");

    shell(&scratch, "mkfifo names");
    assert_offsets_only(&scratch, "names cannot be read");
}

#[test]
fn a_rebuilt_binary_gives_offsets() {
    let scratch = checked(&[]);
    scratch.compile(SOURCE, &["-O0"]);
    assert_offsets_only(&scratch, "build id differs");

    let scratch = checked(&["-Wl,--build-id=none"]);
    let program = fs::File::open(scratch.join("names")).unwrap();
    program.set_modified(SystemTime::now()).unwrap();
    assert_offsets_only(&scratch, "size or time differs");
}

#[test]
fn debuginfod_is_asked_only_on_request() {
    let scratch = checked(&[]);
    shell(&scratch, "mkdir bin; mv names fetched");
    let script = format!(
        "#!/bin/sh\n: > asked\n[ \"$*\" = 'debuginfo {}' ] && echo fetched\n",
        build_id(&scratch)
    );
    scratch.write("script", script);
    // A copy by another process: a file that a thread here has open for writing cannot be run.
    shell(&scratch, "cp script bin/debuginfod-find");
    fs::set_permissions(
        scratch.join("bin/debuginfod-find"),
        PermissionsExt::from_mode(0o755),
    )
    .unwrap();
    let summarize = |options: &[&str]| {
        let mut command = scratch.cli(&["summarize", "dump.json"]);
        command
            .args(options)
            .env("PATH", scratch.join("bin"))
            .finish()
            .assert_success()
            .stdout
    };
    assert_lacks(&summarize(&[]), MAKE);
    assert!(!scratch.join("asked").exists());
    assert_has(&summarize(&["--debuginfod"]), MAKE);
}
