//! `report-cli run` and `report-cli library`.

use super::{assert_has, assert_lacks, sample_text};
use crate::support::{CLI, Finish, Kind, LIBRARY, Report, Scratch, Totals, marked, total};
use nix::sys::signal::Signal;
use std::fs::{self, File};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;

const LEAK: &str = "cli/leak.c";

/// A folder with the program `leak`.
fn with_program() -> Scratch {
    let scratch = Scratch::new();
    scratch.compile(LEAK, &[]);
    scratch
}

/// Keeps the cache and the temporary dumps inside the test's folder.
fn confined(scratch: &Scratch, mut command: Command) -> Command {
    fs::create_dir_all(scratch.join("tmp")).unwrap();
    command
        .env("XDG_CACHE_HOME", scratch.join("cache"))
        .env("TMPDIR", scratch.join("tmp"));
    command
}

fn run(scratch: &Scratch, arguments: &[&str]) -> Command {
    confined(scratch, scratch.cli(&[&["run"], arguments].concat()))
}

fn is_empty(folder: &Path) -> bool {
    folder.read_dir().unwrap().next().is_none()
}

#[test]
fn the_report_goes_to_stderr_and_nothing_is_left_behind() {
    let scratch = with_program();
    let outcome = run(&scratch, &["./leak", "leak", "3"])
        .finish()
        .assert_code(3);
    assert_eq!(outcome.stdout, "ran\n");
    let report = Report::parse(&outcome.stderr);
    assert_eq!(
        report.host.total_at(&marked(LEAK, "lost"), Kind::Definite),
        total(40, 1)
    );
    assert_eq!(scratch.files(), ["cache", "leak", "tmp"]);
    assert!(is_empty(&scratch.join("tmp")));

    let twin = run(&scratch, &["--", "./leak"]).finish().assert_success();
    assert_has(&twin.stderr, "All heap blocks were freed");
}

#[test]
fn the_error_code_replaces_the_status_only_after_errors() {
    let scratch = with_program();
    for (arguments, code) in [
        (&["./leak", "leak", "3"][..], 9),
        (&["./leak", "clean", "3"], 3),
        (&["--errors-for-leak-kinds=none", "./leak", "leak"], 0),
        (&["sh", "-c", "./leak leak; true"], 9),
    ] {
        run(&scratch, &["--error-exitcode=9"])
            .args(arguments)
            .finish()
            .assert_code(code);
    }
}

#[test]
fn input_and_arguments_reach_the_command() {
    let scratch = Scratch::new();
    let input = File::open(scratch.write("input", "typed\n")).unwrap();
    let mut command = run(
        &scratch,
        &[
            "sh",
            "-c",
            r#"cat; echo "$@""#,
            "sh",
            "--help",
            "-q",
            "--",
            "--out=x",
        ],
    );
    assert_eq!(
        command.stdin(input).finish().assert_success().stdout,
        "typed\n--help -q -- --out=x\n"
    );
}

#[test]
fn a_closed_stream_stays_closed_for_the_command() {
    let scratch = Scratch::new();
    for number in 0..3 {
        let script = format!("$0 run test -e /proc/self/fd/{number} {number}>&-");
        let mut command = confined(&scratch, scratch.command("sh"));
        command.args(["-c", &script, CLI]).finish().assert_code(1);
    }
}

#[test]
fn settings_are_checked_and_passed_on() {
    let scratch = Scratch::new();
    let script = "echo $LEAKSHIM_DEPTH $LEAKSHIM_UNWIND $LEAKSHIM_QUARANTINE ${LD_PRELOAD##*/}";
    let mut command = run(
        &scratch,
        &[
            "--num-callers=80",
            "--unwind=verify",
            "--quarantine=1M",
            "sh",
            "-c",
            script,
        ],
    );
    let outcome = command
        .env("LD_PRELOAD", "libm.so.6")
        .finish()
        .assert_success();
    assert_eq!(outcome.stdout, "80 verify 1M libleakshim.so:libm.so.6\n");
    assert_has(&outcome.stderr, "UNWIND SUMMARY: 0 disagreements");

    for (flag, cause) in [
        ("--depth=0", "from 1 to 500"),
        ("--out=%x", "%q{VARIABLE}"),
        ("--out=absent/dump.json", "no directory"),
        ("--out=absent/", "no directory"),
        ("--log-file=%q{LEAKSHIM_UNSET}", "not set"),
        ("--unknown", "--unknown"),
    ] {
        let outcome = run(&scratch, &[flag, "echo", "ran"])
            .finish()
            .assert_code(2);
        assert_has(&outcome.stderr, cause);
        assert_eq!(outcome.stdout, "");
    }
    let outcome = run(&scratch, &["true"])
        .env("LEAKSHIM_UNWIND", "slow")
        .finish()
        .assert_code(2);
    assert_has(
        &outcome.stderr,
        "LEAKSHIM_UNWIND must be fast, reference or verify",
    );
}

#[test]
fn a_command_that_cannot_start_gives_a_shells_status() {
    let scratch = Scratch::new();
    scratch.write("text", "not executable");
    assert_has(
        &run(&scratch, &["./absent"])
            .finish()
            .assert_code(127)
            .stderr,
        "./absent: command not found",
    );
    assert_has(
        &run(&scratch, &["./text"]).finish().assert_code(126).stderr,
        "./text: Permission denied",
    );
}

#[test]
fn signals_are_passed_on_and_death_by_one_is_repeated() {
    let scratch = Scratch::new();
    scratch.compile("cli/await_signal.c", &[]);
    let start = || {
        let mut running = run(&scratch, &["--error-exitcode=9", "./await_signal"]).start();
        running.await_stdout("ready");
        running
    };
    for name in ["USR1", &libc::SIGRTMIN().to_string()] {
        let running = start();
        let script = format!("kill -{name} {}", running.child.id());
        scratch
            .command("sh")
            .args(["-c", &script])
            .finish()
            .assert_success();
        running.finish().assert_code(42);
    }
    let running = start();
    running.signal(Signal::SIGTERM);
    let outcome = running.finish().assert_signal(libc::SIGTERM);
    assert_has(
        &outcome.stderr,
        "Process terminating with default action of signal 15 (SIGTERM)",
    );
    assert!(is_empty(&scratch.join("tmp")));

    let killed = run(&scratch, &["sh", "-c", "kill -KILL $$"])
        .finish()
        .assert_signal(libc::SIGKILL);
    assert_has(&killed.stderr, "NOT CHECKED");
    assert_has(&killed.stderr, "killed by signal 9 (SIGKILL)");
}

#[test]
fn the_command_inherits_the_signal_state_that_run_was_given() {
    let scratch = Scratch::new();
    for state in [
        "--default-signal",
        "--ignore-signal=HUP,PIPE,CHLD",
        "--block-signal=USR1",
    ] {
        let status = |through: &[&str]| {
            let mut command = confined(&scratch, scratch.command("env"));
            command.arg(state).args(through).args([
                "grep",
                "-E",
                "SigBlk|SigIgn",
                "/proc/self/status",
            ]);
            command.finish().assert_success().stdout
        };
        assert_eq!(status(&[CLI, "run"]), status(&[]), "{state}");
    }
}

#[test]
fn descendants_come_first_and_clean_ones_get_a_mention() {
    let scratch = with_program();
    let outcome = run(&scratch, &["sh", "-c", "./leak clean; ./leak leak; true"])
        .finish()
        .assert_success();
    let lines = outcome
        .stderr
        .lines()
        .map(|line| line.split_once("== ").unwrap().1);
    let titles: Vec<_> = lines.filter(|line| line.contains("./leak")).collect();
    assert_eq!(
        titles[..2],
        ["Nothing lost in: ./leak clean", "Command: ./leak leak"]
    );
    assert!(titles[2].starts_with("Command: sh -c"), "{titles:?}");
    assert_eq!(outcome.stderr.matches("HEAP SUMMARY").count(), 2);
}

#[test]
fn out_keeps_the_dumps_and_an_earlier_runs_are_not_read() {
    let scratch = with_program();
    // No process of this run can have so large a pid.
    scratch.write(
        "kept.5000000.json",
        sample_text().replace("4242", "5000000"),
    );
    let script = "cd tmp; ../leak leak; echo [] > ../kept.own.json";
    let outcome = run(&scratch, &["--out=kept.json", "sh", "-c", script])
        .finish()
        .assert_success();
    assert_has(&outcome.stderr, "40 bytes in 1 blocks are definitely lost");
    assert_lacks(&outcome.stderr, "==5000000==");
    assert_lacks(&outcome.stderr, "report-cli:");
    assert_eq!(scratch.dump_named("kept.json").process.command[0], "sh");

    let mut killed = run(&scratch, &["--out=kept.json", "sh", "-c", "kill -KILL $$"]);
    assert_lacks(&killed.finish().stderr, "SUMMARY");

    let mut in_folder = run(&scratch, &["./leak", "leak"]);
    let outcome = in_folder.env("LEAKSHIM_OUT", "tmp").finish();
    assert_has(&outcome.stderr, "40 bytes in 1 blocks are definitely lost");
    assert_eq!(
        scratch.dump_named("tmp/dump.json").host.lost(),
        total(40, 1)
    );

    let mut by_rank = run(
        &scratch,
        &["--out=%q{RANK}-%p", "sh", "-c", "RANK=1 ./leak leak; true"],
    );
    assert_has(
        &by_rank.env("RANK", "0").finish().stderr,
        "40 bytes in 1 blocks are definitely lost",
    );
}

#[test]
fn a_program_that_cannot_be_checked_still_runs_and_never_passes() {
    let scratch = Scratch::new();
    for (flags, cause) in [
        (&["-static"][..], "statically linked"),
        (&["-fsanitize=address"], "AddressSanitizer"),
        (
            &["-fsanitize=address", "-static-libasan"],
            "AddressSanitizer",
        ),
        (&["-fsanitize=leak"], "LeakSanitizer"),
    ] {
        scratch.compile(LEAK, flags);
        for (option, code) in [("-q", 0), ("--error-exitcode=9", 9)] {
            // The sanitizers' own leak check needs ptrace, which containers may deny.
            let mut command = run(&scratch, &[option, "./leak"]);
            let outcome = command
                .env("LSAN_OPTIONS", "detect_leaks=0")
                .finish()
                .assert_code(code);
            assert_eq!(outcome.stdout, "ran\n");
            assert_has(&outcome.stderr, "NOT CHECKED: ./leak");
            assert_has(&outcome.stderr, cause);
            assert_lacks(&outcome.stderr, "SUMMARY");
        }
    }
    let escaped = run(&scratch, &["--error-exitcode=9", "env", "-i", "/bin/true"])
        .finish()
        .assert_code(9);
    assert_has(&escaped.stderr, "lost LD_PRELOAD");
    let discarded = run(&scratch, &["--out=/dev/null", "true"]).finish();
    assert_has(&discarded.stderr, "NOT CHECKED: true");
}

#[test]
fn a_descendant_that_cannot_be_checked_is_named_and_never_passes() {
    let scratch = with_program();
    scratch.compile_as(LEAK, "static", &["-static"]);
    for (script, shown) in [
        ("./static leak", "NOT CHECKED: ./static leak"),
        ("env -i ./leak leak", "NOT CHECKED: ./leak leak"),
        ("sh -c 'kill -KILL $$'", "killed outright"),
        ("LEAKSHIM_OUT=other.json ./leak leak", "definitely lost in"),
        ("rm $LEAKSHIM_MARKS/*", "a descendant may be unchecked"),
    ] {
        for (option, code) in [("-q", 0), ("--error-exitcode=9", 9)] {
            let mut command = run(&scratch, &[option, "sh", "-c", &format!("{script}; true")]);
            assert_has(&command.finish().assert_code(code).stderr, shown);
        }
    }
    // It ends when `run` has removed its marks.
    let lasting = "(while [ -d $LEAKSHIM_MARKS ]; do :; done) &";
    let outcome = run(&scratch, &["sh", "-c", lasting]).finish();
    assert_has(&outcome.assert_success().stderr, "still running");
}

#[test]
fn a_descendant_built_with_asan_still_runs() {
    let scratch = Scratch::new();
    scratch.compile(LEAK, &["-fsanitize=address"]);
    let mut command = run(&scratch, &["sh", "-c", "./leak clean 5; exit $?"]);
    assert_eq!(
        command
            .env("LSAN_OPTIONS", "detect_leaks=0")
            .finish()
            .assert_code(5)
            .stdout,
        "ran\n"
    );
}

#[test]
fn the_library_is_extracted_mended_and_installed() {
    let scratch = with_program();
    let path_from = |command: &mut Command| {
        command
            .finish()
            .assert_success()
            .stdout
            .trim_end()
            .to_owned()
    };
    let library = || confined(&scratch, scratch.cli(&["library"]));
    let cached = path_from(&mut library());
    assert!(
        cached.starts_with(scratch.join("cache").to_str().unwrap()),
        "{cached}"
    );
    assert!(cached.ends_with("/libleakshim.so"), "{cached}");
    fs::write(&cached, "damaged").unwrap();
    assert_eq!(path_from(&mut library()), cached);
    assert!(fs::read(&cached).unwrap() == fs::read(LIBRARY).unwrap());

    let installed = path_from(library().arg("--install=new/lib"));
    assert!(
        installed.ends_with("/new/lib/libleakshim.so"),
        "{installed}"
    );
    let mut program = scratch.command("./leak");
    program
        .env("LD_LIBRARY_PATH", "new/lib")
        .env("LD_PRELOAD", "libleakshim.so");
    program.arg("leak").finish().assert_success();
    assert_eq!(scratch.dump().host.lost(), total(40, 1));
}

#[test]
fn a_cache_that_is_unsafe_or_cannot_be_preloaded_is_passed_over() {
    let scratch = with_program();
    fs::create_dir_all(scratch.join("open/leakshim")).unwrap();
    fs::set_permissions(
        scratch.join("open/leakshim"),
        PermissionsExt::from_mode(0o777),
    )
    .unwrap();
    for cache in ["open", "with space", "with:colon", "leak/no-folder"] {
        let mut command = run(
            &scratch,
            &["sh", "-c", "echo $LD_PRELOAD; exec ./leak leak"],
        );
        command
            .env("XDG_CACHE_HOME", scratch.join(cache))
            .env("HOME", scratch.join("absent"));
        let outcome = command.finish().assert_success();
        let next_choice = match nix::unistd::geteuid().is_root() {
            true => "/tmp/leakshim-0".into(),
            false => scratch.join("tmp"),
        };
        assert!(
            outcome.stdout.starts_with(next_choice.to_str().unwrap()),
            "{}",
            outcome.stdout
        );
        assert_eq!(Report::parse(&outcome.stderr).host.lost(), total(40, 1));
    }
    assert!(!scratch.join("absent").exists());
}
