//! What passes, what fails, and what could not be checked.

use super::{assert_has, assert_lacks, cli, gate, sample, script, with_leaks};
use crate::support::{CLI, Finish, Scratch, marked, repository};
use serde_json::json;
use std::fs;
use std::os::unix::fs::symlink;

#[test]
fn a_leak_fails_and_its_twin_passes_and_nothing_is_left_behind() {
    let scratch = with_leaks();
    assert_has(
        &gate(&scratch, "-- ./leaks", 0),
        "PASSED: 0 findings in 1 process",
    );
    assert_eq!(gate(&scratch, "-q -- ./leaks", 0), "");
    let text = gate(&scratch, "-- ./leaks first=40", 1);
    assert_has(&text, "error: 40 bytes in 1 blocks are definitely lost");
    assert_has(
        &text,
        &format!("leaks.c:{})", marked("gate/leaks.c", "first").number),
    );
    assert_eq!(scratch.files(), ["leaks"]);
}

#[test]
fn slips_on_the_command_line_are_explained() {
    let scratch = with_leaks();
    assert_has(&cli(&scratch, "gate ./leaks", 2).stdout, "gate -- CMD");
    let text = gate(&scratch, "--source-root=absent -- ./leaks", 2);
    assert_has(&text, "not a directory");
}

#[test]
fn kinds_choose_what_fails() {
    let scratch = with_leaks();
    let text = gate(&scratch, "-- ./leaks chain=100", 1);
    assert_has(
        &text,
        "116 (16 direct, 100 indirect) bytes in 1 blocks are definitely lost",
    );
    assert_has(&text, "FAILED: 1 finding");
    let text = gate(
        &scratch,
        "--errors-for-leak-kinds=indirect -- ./leaks chain=100",
        1,
    );
    assert_has(&text, "100 bytes in 1 blocks are indirectly lost");
    for (options, act, status) in [
        ("-q", "interior=40", 0),
        ("-q", "reachable=40", 0),
        ("-q", "first=0", 1),
        ("--errors-for-leak-kinds=possible", "interior=40", 1),
        ("--errors-for-leak-kinds=all", "reachable=40", 1),
        ("--errors-for-leak-kinds=none", "first=40", 0),
        ("--leak-check=summary", "first=40", 2),
    ] {
        gate(&scratch, &format!("{options} -- ./leaks {act}"), status);
    }
    let text = gate(&scratch, "--show-leak-kinds=all -- ./leaks interior=40", 0);
    assert_has(&text, "note: 40 bytes in 1 blocks are possibly lost");
}

#[test]
fn a_budget_covers_all_processes_and_counts_each_byte_once() {
    let scratch = with_leaks();
    gate(&scratch, "--max-bytes=116 -- ./leaks chain=100", 0);
    let text = gate(&scratch, "--max-bytes=115 -- ./leaks chain=100", 1);
    assert_has(&text, "116 bytes, over the budget of 115");
    gate(&scratch, "--max-bytes=0 -- ./leaks first=0", 1);
    gate(&scratch, "--max-device-bytes=1G -- ./leaks first=1", 1);
    gate(&scratch, "--max-bytes=lots -- ./leaks", 2);
    scratch.write("twice", "./leaks first=600; ./leaks first=600");
    gate(&scratch, "--max-bytes=1K -- sh twice", 1);
    gate(&scratch, "--max-bytes=2K -- sh twice", 0);
}

#[test]
fn each_memory_has_its_own_kinds_and_budget_and_none_excuses_an_error() {
    let scratch = Scratch::new();
    let mut dump = sample();
    scratch.write("errors.json", dump.to_string());
    dump["errors"] = json!([]);
    scratch.write("dump.json", dump.to_string());
    let enough = "--max-bytes=3000 --max-device-bytes=24K --max-handles=2";
    for (options, status) in [
        ("-q", 0),
        ("--max-bytes=2999", 1),
        ("--max-device-bytes=24575", 1),
        ("--max-handles=1", 1),
        ("--errors-for-device-leak-kinds=all", 1),
        (
            "--errors-for-device-leak-kinds=all --max-pinned-bytes=4K",
            0,
        ),
        ("--errors-for-device-leak-kinds=none --max-handles=1", 0),
        ("errors.json --errors-for-leak-kinds=none", 1),
    ] {
        cli(
            &scratch,
            &format!("gate {enough} {options} dump.json"),
            status,
        );
    }
}

#[test]
fn a_device_leak_fails_and_can_be_budgeted_or_recorded() {
    let scratch = Scratch::new();
    scratch.add_driver();
    scratch.compile("gate/device.c", &["-lcuda"]);
    gate(&scratch, "-- ./device 0 0", 0);
    let line = marked("gate/device.c", "workspace").number;
    let text = gate(&scratch, "--max-bytes=1G -- ./device 4096 0", 1);
    let lead =
        format!("device.c:{line}: error: 4,096 bytes in 1 blocks are definitely lost (device 0)");
    assert_has(&text, &lead);
    gate(&scratch, "--max-device-bytes=4K -- ./device 4096 0", 0);
    gate(&scratch, "-- ./device 0 4096", 0);
    let text = gate(
        &scratch,
        "--errors-for-device-leak-kinds=all -- ./device 0 4096",
        1,
    );
    assert_has(&text, "4,096 bytes in 1 blocks are still reachable");

    gate(&scratch, "--write-baseline=known -- ./device 4096 0", 0);
    assert_has(
        &scratch.read("known"),
        "device lost: 4096 bytes in 1 blocks",
    );
    gate(&scratch, "--baseline=known -- ./device 4096 0", 0);
    gate(&scratch, "--baseline=known -- ./device 8192 0", 1);
}

#[test]
fn a_double_free_on_the_device_fails_with_all_its_stacks() {
    let scratch = Scratch::new();
    scratch.add_driver();
    scratch.compile("gate/device.c", &["-lcuda", "-DFREE_TWICE"]);
    let text = gate(
        &scratch,
        "--errors-for-leak-kinds=none --sarif=a.sarif -- ./device 64 0",
        1,
    );
    assert_has(
        &text,
        "error: Invalid device free: the block was freed already",
    );
    assert_eq!(text.matches("at make_workspace (").count(), 3, "{text}");
    assert_has(&scratch.read("a.sarif"), "invalid-device-free");
}

#[test]
fn the_gemm_librarys_leak_fails_and_its_fix_passes() {
    let scratch = Scratch::new();
    scratch.add_gemm();
    let run = |program: &str, status| {
        let mut command = script(&scratch);
        command
            .env("LD_LIBRARY_PATH", scratch.path())
            .args(["--", program]);
        command.finish().assert_code(status).stderr
    };
    assert_has(&run("./test-gemm", 1), "predictor.cpp:");
    run("./test-gemm-fixed", 0);
}

#[test]
fn suppressions_apply_and_can_be_generated() {
    let scratch = with_leaks();
    let text = gate(&scratch, "--gen-suppressions=all -- ./leaks first=40", 1);
    let entry = &text[text.find("\n{\n").unwrap()..text.find("\n}\n").unwrap() + 3];
    scratch.write("known.supp", entry);
    let text = gate(
        &scratch,
        "-s --suppressions=known.supp -- ./leaks first=40",
        0,
    );
    assert_has(&text, "used_suppression:      1");
    gate(
        &scratch,
        "--suppressions=known.supp -- ./leaks second=40",
        1,
    );
}

#[test]
fn a_command_that_fails_never_passes() {
    let scratch = with_leaks();
    assert_has(
        &gate(&scratch, "-- ./leaks exit=3", 1),
        "failed with status 3",
    );
    assert_has(
        &gate(&scratch, "-- ./leaks signal=15", 1),
        "died of signal 15",
    );
    assert_has(
        &gate(&scratch, "-- ./leaks signal=9", 2),
        "killed by signal 9",
    );
    assert_has(&gate(&scratch, "-- ./absent", 2), "command not found");
    gate(&scratch, "--allow-unchecked=* -- ./leaks signal=9", 2);
    gate(&scratch, "--", 2);
}

#[test]
fn what_was_not_checked_outranks_what_was_found() {
    let scratch = Scratch::new();
    let mut dump = sample();
    scratch.write("good.json", dump.to_string());
    dump["incomplete"] = json!(["A thread could not be stopped."]);
    scratch.write("partial.json", dump.to_string());
    scratch.write("cut.json", &dump.to_string()[..300]);
    fs::create_dir(scratch.join("empty")).unwrap();
    cli(&scratch, "gate good.json", 1);
    let outcome = cli(&scratch, "gate good.json partial.json", 2);
    assert_has(
        &outcome.stdout,
        "incomplete: A thread could not be stopped.",
    );
    cli(&scratch, "gate --allow-unchecked=app partial.json", 1);
    for bad in ["cut.json", "absent.json", "empty"] {
        let outcome = cli(&scratch, &format!("gate good.json {bad}"), 2);
        assert_has(&(outcome.stdout + &outcome.stderr), bad);
    }
}

#[test]
fn an_earlier_runs_dump_is_never_read() {
    let scratch = with_leaks();
    scratch.compile_as("gate/leaks.c", "static", &["-static"]);
    gate(&scratch, "--out=dump.json -- ./leaks", 0);
    assert_has(
        &gate(&scratch, "--out=dump.json -- ./static", 2),
        "statically linked",
    );
    gate(&scratch, "--out=dump.%p.json -- ./leaks first=40", 1);
    assert_has(
        &gate(&scratch, "--out=dump.%p.json -- ./leaks", 0),
        "in 1 process",
    );
    assert_lacks(&gate(&scratch, "dump.json", 2), "PASSED");
}

#[test]
fn the_script_finds_the_cli_in_each_layout() {
    for (script_at, cli_at) in [
        ("a b/bin/leak-gate.sh", "a b/bin/report-cli"),
        (
            "repo/scripts/leak-gate.sh",
            "repo/target/release/report-cli",
        ),
        ("alone/leak-gate.sh", "on-path/report-cli"),
    ] {
        let scratch = Scratch::new();
        for path in [script_at, cli_at] {
            fs::create_dir_all(scratch.join(path).parent().unwrap()).unwrap();
        }
        let mut copy = scratch.command("cp");
        copy.arg(repository().join("scripts/leak-gate.sh"))
            .arg(script_at);
        copy.finish().assert_success();
        symlink(script_at, scratch.join("link")).unwrap();
        let mut command = scratch.command("./link");
        let path = format!("{}:/usr/bin:/bin", scratch.join("on-path").display());
        command
            .env("PATH", path)
            .env_remove("CARGO_TARGET_DIR")
            .args(["--", "true"]);
        assert_has(&command.finish().assert_code(2).stderr, "set LEAKSHIM_CLI");
        symlink(CLI, scratch.join(cli_at)).unwrap();
        assert_has(&command.finish().assert_success().stderr, "PASSED");
    }
    let mut command = script(&Scratch::new());
    command
        .current_dir("/")
        .env("LEAKSHIM_CLI", "/absent")
        .args(["--", "true"]);
    assert_has(&command.finish().assert_code(2).stderr, "not a program");
}
