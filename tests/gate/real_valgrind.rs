//! A program that Valgrind runs is not checked, and is named. `tests/peers/valgrind-drivers` does
//! the same with Valgrind itself.

use super::{assert_has, gate, script, with_leaks};
use crate::support::{Finish, LIBRARY, Scratch, Totals, total};

const TOOL: &str = "./memcheck-amd64-linux";
const CORE: &str = "vgpreload_core-amd64-linux.so";

fn with_launcher() -> Scratch {
    let scratch = with_leaks();
    scratch.compile("gate/launcher.c", &[]);
    scratch.compile_as("gate/launcher.c", TOOL, &["-DTOOL", "-static"]);
    scratch.compile_library(scratch.write("empty.c", "int nothing;"), CORE, &[]);
    scratch
}

#[test]
fn the_tool_starts_without_the_shim_and_is_named() {
    let scratch = with_launcher();
    let mut command = script(&scratch);
    command.args(["--", "./launcher", TOOL, "./leaks"]);
    let outcome = command
        .env("LD_PRELOAD", "libm.so.6")
        .finish()
        .assert_code(2);
    assert_eq!(outcome.stdout, "preloaded [libm.so.6] with 2 arguments\n");
    assert_has(&outcome.stderr, "It ran under Valgrind");

    scratch.write("script", format!("./launcher {TOOL} ./leaks; ./leaks $1"));
    assert_has(&gate(&scratch, "-- sh script", 2), "It ran under Valgrind");
    gate(&scratch, "--allow-unchecked=valgrind -- sh script", 0);
    gate(
        &scratch,
        "--allow-unchecked=valgrind -- sh script first=8",
        1,
    );
}

#[test]
fn a_program_that_is_only_named_like_a_tool_is_checked() {
    let scratch = with_leaks();
    std::fs::rename(scratch.join("leaks"), scratch.join(TOOL)).unwrap();
    scratch.write("script", format!("{TOOL} $1"));
    gate(&scratch, "-- sh script", 0);
    gate(&scratch, "-- sh script first=8", 1);
}

#[test]
fn a_shim_that_is_inside_valgrind_all_the_same_writes_no_dump() {
    let scratch = with_launcher();
    scratch.compile_library(scratch.join("empty.c"), "vgpreload_memcheck.so", &[]);
    let mut command = scratch.command("./leaks");
    command.env(
        "LD_PRELOAD",
        format!("./{CORE}:./vgpreload_memcheck.so:{LIBRARY}"),
    );
    let outcome = command.args(["first=8", "exit=3"]).finish().assert_code(3);
    assert_eq!(
        outcome.stderr,
        "leakshim: no dump: the program runs under Valgrind\n"
    );
    assert!(!scratch.join("dump.json").exists());
}

#[test]
fn a_profiler_keeps_a_bare_shim_whose_check_is_then_incomplete() {
    let scratch = with_launcher();
    std::fs::rename(scratch.join(TOOL), scratch.join("callgrind-amd64-linux")).unwrap();
    let mut launcher = scratch.preloaded("./launcher");
    let outcome = launcher
        .args(["./callgrind-amd64-linux", "./leaks"])
        .finish();
    assert_has(&outcome.stdout, LIBRARY);

    let mut command = scratch.command("./leaks");
    command.env("LD_PRELOAD", format!("./{CORE}:{LIBRARY}"));
    command.arg("first=8").finish().assert_success();
    let dump = scratch.dump();
    assert_eq!(dump.host.lost(), total(8, 1));
    assert_has(&dump.incomplete.concat(), "ran under Valgrind");

    let line = "-- ./launcher ./callgrind-amd64-linux ./leaks";
    assert_has(&gate(&scratch, line, 2), "It ran under Valgrind");
}
