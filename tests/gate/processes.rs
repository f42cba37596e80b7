//! Every process that the command starts is judged, or else named as unchecked.

use super::{assert_has, assert_lacks, gate, script, with_leaks};
use crate::support::{Finish, Scratch};

const WAYS: [&str; 17] = [
    "execv",
    "execve",
    "execvp",
    "execvpe",
    "execveat",
    "fexecve",
    "execl",
    "execlp",
    "execle",
    "vfork",
    "_Fork",
    "daemon",
    "no-descriptors",
    "posix_spawn",
    "posix_spawnp",
    "system",
    "popen",
];

fn with_starter() -> Scratch {
    let scratch = with_leaks();
    scratch.compile("gate/starter.c", &[]);
    scratch
}

#[track_caller]
fn shell(scratch: &Scratch, options: &str, line: &str, status: i32) -> String {
    scratch.write("script", line);
    gate(scratch, &format!("{options} -- sh script"), status)
}

#[test]
fn a_descendant_is_judged_however_it_was_started() {
    let scratch = with_starter();
    for way in WAYS {
        gate(&scratch, &format!("-- ./starter {way} ./leaks exit=0"), 0);
        let text = gate(&scratch, &format!("-- ./starter {way} ./leaks first=40"), 1);
        assert_has(&text, "FAILED: 1 finding");
    }
}

#[test]
fn many_unchecked_processes_are_counted_and_not_all_listed() {
    let scratch = with_starter();
    scratch.compile_as("gate/leaks.c", "static", &["-static"]);
    let line = "for i in $(seq 23); do ./static exit=0; done";
    for (option, listed) in [("-q", 20), ("--max-findings=0", 23)] {
        let text = shell(&scratch, option, line, 2);
        assert_eq!(text.matches("NOT CHECKED: ./static").count(), listed);
        assert_eq!(text.contains("NOT CHECKED: 3 more"), listed == 20);
        assert_has(&text, "; 23 not checked");
    }
}

#[test]
fn a_static_descendant_is_named_however_it_was_started() {
    let scratch = with_starter();
    scratch.compile_as("gate/leaks.c", "static", &["-static"]);
    let starter = std::fs::read(scratch.join("starter")).unwrap();
    let lacks_execveat = memchr::memmem::find(&starter, b"execveat@").is_none();
    for way in WAYS {
        let text = gate(&scratch, &format!("-- ./starter {way} ./static first=1"), 2);
        assert_has(&text, "NOT CHECKED: ./static first=1");
        assert_has(&text, "; 1 not checked");
        // A descriptor names no file to examine, and before glibc 2.34 `execveat` is `fexecve` too.
        if way != "fexecve" && !(way == "execveat" && lacks_execveat) {
            assert_has(&text, "statically linked");
        }
        gate(
            &scratch,
            &format!("--allow-unchecked=static -- ./starter {way} ./static"),
            0,
        );
    }
    let text = gate(&scratch, "-- ./starter execl ./static first=1", 2);
    assert_has(&text, &format!("./static{} (pid", " first=1".repeat(6)));
}

#[test]
fn a_descendant_that_loses_the_environment_is_named() {
    let scratch = with_starter();
    for way in ["execv", "vfork", "posix_spawn", "system", "popen"] {
        let mut command = script(&scratch);
        command
            .env("BARE", "1")
            .args(["--wait=0.1", "--", "./starter", way, "./leaks"]);
        let text = command.finish().assert_code(2).stderr;
        assert_has(&text, "./leaks");
        assert_has(&text, "lost LD_PRELOAD");
    }
    for line in [
        "env -i ./leaks",
        "env -u LD_PRELOAD ./leaks",
        "LD_PRELOAD=/absent.so ./leaks",
    ] {
        assert_has(&shell(&scratch, "-q", line, 2), "NOT CHECKED: ./leaks");
    }
    assert_has(
        &gate(&scratch, "-- env -i ./leaks", 2),
        "NOT CHECKED: ./leaks",
    );
}

#[test]
fn a_descendant_that_keeps_the_shim_is_found_wherever_its_dump_goes() {
    let scratch = with_leaks();
    for setting in [
        "-u LEAKSHIM_MARKS",
        "-u LEAKSHIM_OUT",
        "LEAKSHIM_OUT=other.json",
    ] {
        shell(&scratch, "-q", &format!("env {setting} ./leaks"), 0);
        shell(&scratch, "-q", &format!("env {setting} ./leaks first=1"), 1);
    }
    shell(&scratch, "-q", "LEAKSHIM_OUT=/dev/null ./leaks", 2);
    shell(&scratch, "-q", "LEAKSHIM_OUT=/absent/dump.json ./leaks", 2);
}

#[test]
fn an_exec_that_fails_leaves_nothing_unchecked() {
    let scratch = with_starter();
    for way in WAYS.into_iter().chain(["bad-pointers"]) {
        gate(&scratch, &format!("-- ./starter {way} ./absent"), 0);
    }
}

#[test]
fn a_descendant_that_is_killed_outright_is_named() {
    let scratch = with_starter();
    for way in WAYS {
        let text = gate(&scratch, &format!("-- ./starter {way} ./leaks signal=9"), 2);
        assert_has(&text, "NOT CHECKED: ./leaks signal=9");
        assert_has(&text, "killed outright");
    }
    // The child is often dead before it has run at all.
    for _ in 0..10 {
        assert_has(
            &gate(&scratch, "-- ./starter killed none", 2),
            "; 1 not checked",
        );
    }
}

#[test]
fn only_the_named_programs_are_allowed() {
    let scratch = with_leaks();
    let line = "./leaks signal=9; true";
    for pattern in ["leaks", "./leaks", "*/leaks", "le?ks", "*signal=9"] {
        let text = shell(&scratch, &format!("--allow-unchecked={pattern}"), line, 0);
        assert_has(&text, "allowed unchecked: ./leaks signal=9");
    }
    for pattern in ["leak", "sh", "signal=9", ""] {
        shell(&scratch, &format!("--allow-unchecked={pattern}"), line, 2);
    }
    let line = "./leaks signal=9; ./leaks first=1";
    shell(&scratch, "--allow-unchecked=leaks", line, 1);
}

#[test]
fn an_ignored_program_is_left_out_and_its_children_are_not() {
    let scratch = with_leaks();
    let line = "./leaks first=1; ./leaks signal=9; true";
    shell(&scratch, "--ignore-program=leaks", line, 0);
    shell(&scratch, "--ignore-program=sh", "./leaks first=1; true", 1);
    let text = shell(&scratch, "--ignore-program=*", line, 2);
    assert_has(&text, "No process was checked");
}

#[test]
fn a_descendant_that_dies_of_a_signal_is_judged_by_its_dump() {
    let scratch = with_leaks();
    shell(&scratch, "-q", "./leaks signal=13 | cat; true", 0);
    let text = shell(&scratch, "-q", "./leaks first=40 signal=13 | cat; true", 1);
    assert_lacks(&text, "NOT CHECKED");
}

#[test]
fn a_descendant_that_outlives_the_command_is_awaited_and_then_named() {
    let scratch = with_leaks();
    let late = "(while kill -0 $$ 2>&-; do :; done; ./leaks first=40) &";
    assert_has(
        &shell(&scratch, "--wait=100", late, 1),
        "40 bytes in 1 blocks",
    );

    // It ends when the gate has removed its marks.
    let lasting = "(while [ -d \"$LEAKSHIM_MARKS\" ]; do :; done) &";
    assert_has(&shell(&scratch, "--wait=0.2", lasting, 2), "still running");
    shell(&scratch, "--wait=1000 --allow-unchecked=sh", lasting, 0);
}

#[test]
fn a_dump_that_a_later_holder_of_the_pid_replaced_is_missed() {
    let scratch = with_leaks();
    // A mark's name has its time third. This copy is of an earlier process with the same pid.
    let line = r#"./leaks; cd "$LEAKSHIM_MARKS"; for mark in *.dumped; do
        cp -P $mark $(echo $mark | sed 's/[0-9][0-9]*/1/3'); done"#;
    let text = shell(&scratch, "--out=dump.json", line, 2);
    assert_has(&text, "Another process's dump replaced its own");
}

#[test]
fn the_loss_of_marks_is_noticed() {
    let scratch = with_leaks();
    let line = "./leaks signal=9; rm \"$LEAKSHIM_MARKS\"/*";
    assert_has(
        &shell(&scratch, "-q", line, 2),
        "was emptied during the run",
    );
}

#[test]
fn long_and_odd_arguments_fit_in_a_mark() {
    let scratch = with_starter();
    let long = format!("reachable=1\x1f\u{e9}{}", "x".repeat(2000));
    for way in ["system", "vfork", "posix_spawn"] {
        gate(&scratch, &format!("-- ./starter {way} ./leaks {long}"), 0);
    }
    assert_has(
        &shell(&scratch, "-q", &format!("env -i ./leaks {long}"), 2),
        "xxx... (pid",
    );
}
