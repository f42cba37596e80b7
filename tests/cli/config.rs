//! `leakshim.toml`: where it is found, what outranks it, and how its mistakes are reported.

use super::{assert_has, assert_lacks, sample_text};
use crate::support::{CLI, Finish, Outcome, Scratch};
use std::fs;
use std::io::Write;

const NAME: &str = "leakshim.toml";

/// A folder with this `leakshim.toml`, the sample dump, and an empty folder `build`.
fn project(contents: impl AsRef<[u8]>) -> Scratch {
    let scratch = Scratch::new();
    scratch.write(NAME, contents);
    scratch.write("dump.json", sample_text());
    fs::create_dir(scratch.join("build")).unwrap();
    scratch
}

/// Runs a bash command in which `$CLI` is `report-cli`.
fn shell(scratch: &Scratch, line: &str) -> Outcome {
    let mut command = scratch.command("bash");
    command.env("CLI", CLI).env_remove("GITHUB_ACTIONS");
    command.args(["-c", line]).finish()
}

/// Requires `$CLI WITH_FILE` to do what `$CLI PLAIN` does without the file, and the latter to differ
/// from `$CLI OTHER`, so that the options are known to matter.
#[track_caller]
fn assert_acts_as(scratch: &Scratch, with_file: &str, plain: &str, other: &str) {
    let result = |words: &str, extra: &str| {
        let line = format!("$CLI {words} {extra} dump.json 2>&1; echo status $?");
        shell(scratch, &line).stdout
    };
    let expected = result(plain, "--no-config");
    assert_eq!(result(with_file, ""), expected);
    assert_ne!(result(other, "--no-config"), expected);
    assert_lacks(&expected, "status 2");
}

#[test]
fn each_type_of_value_means_what_its_option_does() {
    for (line, command, option) in [
        ("quiet = true", "summarize", "-q"),
        ("show-error-list = true", "summarize", "-s"),
        ("num-callers = 0x1", "summarize", "--num-callers=1"),
        ("format = 'json'", "summarize", "--format=json"),
        (
            "show-leak-kinds = []",
            "summarize",
            "--show-leak-kinds=none",
        ),
        (
            "show-leak-kinds = ['indirect', 'reachable']",
            "summarize",
            "--show-leak-kinds=indirect,reachable",
        ),
        ("max-bytes = '4M'", "gate", "--max-bytes=4M"),
        (
            "fail-on = ['crash']\nmax-findings = 1",
            "gate",
            "--fail-on=crash --max-findings=1",
        ),
        ("max-host-bytes = 4_194_304", "gate", "--max-bytes=4M"),
    ] {
        let plain = format!("{command} {option}");
        assert_acts_as(&project(line), command, &plain, command);
    }
}

#[test]
fn a_table_outranks_the_top_level_and_the_command_line_outranks_both() {
    let scratch = project(
        "quiet = true\nformat = 'json'\nleak-check = 'summary'\nmax-bytes = '4M'\n\
         [gate]\nquiet = false\nformat = 'text'\n",
    );
    // The gate refuses --leak-check=summary, so that key must not reach it.
    assert_acts_as(&scratch, "gate", "gate --max-bytes=4M", "gate");
    assert_acts_as(
        &scratch,
        "gate --max-bytes=0",
        "gate",
        "gate --max-bytes=4M",
    );
    let (text, quiet) = ("summarize --format=text --leak-check=full", "summarize -q");
    assert_acts_as(&scratch, text, quiet, "summarize");
    assert_acts_as(&scratch, &format!("{text} --no-quiet"), "summarize", quiet);
    let diff = shell(&scratch, "$CLI diff dump.json dump.json").assert_success();
    assert_has(&diff.stdout, "\"leakshim_diff\"");
}

#[test]
fn a_variable_outranks_the_file_and_a_flag_outranks_the_variable() {
    let scratch = project("depth = 7");
    let depth = |variable: &str, flag: &str| {
        let line = format!("{variable} $CLI run {flag} printenv LEAKSHIM_DEPTH");
        shell(&scratch, &line).assert_success().stdout
    };
    assert_eq!(depth("", ""), "7\n");
    assert_eq!(depth("LEAKSHIM_DEPTH=8", ""), "8\n");
    assert_eq!(depth("LEAKSHIM_DEPTH=8", "--depth=9"), "9\n");
}

#[test]
fn the_commands_own_arguments_are_not_taken_for_options() {
    let line = "$CLI run sh -c 'echo $LEAKSHIM_DEPTH $*' sh --no-config --depth=9 --help";
    let outcome = shell(&project("depth = 7"), line).assert_success();
    assert_eq!(outcome.stdout, "7 --no-config --depth=9 --help\n");
}

#[test]
fn a_repeatable_option_adds_to_the_files_list_unless_that_is_left_out() {
    let scratch = project("suppressions = ['a.supp']\n[summarize]\nsuppressions = 'b.supp'");
    scratch.write("a.supp", "leak:from_the_top\n");
    scratch.write("b.supp", "leak:from_the_table\n");
    let listed = |options: &str| {
        // A pipe can be read only once.
        let piped = "--suppressions=<(echo leak:from_a_pipe)";
        let line = format!("$CLI summarize -s {options} {piped} dump.json");
        let report = shell(&scratch, &line).assert_success().stdout;
        ["from_the_top", "from_the_table", "from_a_pipe"].map(|name| report.contains(name))
    };
    assert_eq!(listed(""), [true, true, true]);
    assert_eq!(listed("--no-suppressions"), [false, false, true]);
}

#[test]
fn the_nearest_file_is_used_and_its_paths_start_at_its_folder() {
    let scratch = project("this one is never read");
    fs::create_dir_all(scratch.join("100%p/deep/er")).unwrap();
    scratch.write(
        "100%p/leakshim.toml",
        "baseline = 'leaks.txt'\n[run]\nlog-file = '%q{LOG}.log'\nout = 'kept.json'",
    );
    let below = |line: &str| shell(&scratch, &format!("cd 100%p/deep/er; {line}"));
    let dump = "../../../dump.json";
    below(&format!(
        "$CLI gate --write-baseline ../../leaks.txt {dump}"
    ))
    .assert_success();
    below(&format!("$CLI gate {dump}")).assert_success();
    below(&format!("$CLI gate --no-baseline {dump}")).assert_code(1);
    // This option conflicts with --baseline.
    below(&format!(
        "$CLI gate --upgrade-baseline ../../leaks.txt {dump}"
    ))
    .assert_success();
    below("LOG=near $CLI run true && LOG=$PWD/far $CLI run true").assert_success();
    assert_has(&scratch.read("100%p/near.log"), "ERROR SUMMARY");
    assert_has(&scratch.read("100%p/deep/er/far.log"), "ERROR SUMMARY");
    scratch.dump_named("100%p/kept.json");
}

#[test]
fn another_file_can_be_named() {
    let scratch = project("not TOML");
    scratch.write("build/ci.toml", "quiet = true\nsuppressions = 'ci.supp'");
    scratch.write("build/ci.supp", "");
    let named = "summarize --config build/ci.toml";
    assert_acts_as(&scratch, named, "summarize -q", "summarize");
    let missing = shell(&scratch, "$CLI summarize --config=gone.toml dump.json");
    assert_has(&missing.assert_code(2).stderr, "gone.toml: No such file");
}

#[test]
fn help_and_the_valgrind_stand_in_work_despite_a_broken_file() {
    let scratch = project("not TOML");
    for words in ["--version", "help gate", "run -h", "valgrind true"] {
        shell(&scratch, &format!("$CLI {words}")).assert_success();
    }
    let help = shell(&scratch, "$CLI gate --help").assert_success().stdout;
    assert_has(&help, "--no-config");
    assert_has(&help, "SARIF 2.1.0");
}

/// Requires the gate to stop before its command, with one short line, and returns that line.
#[track_caller]
fn refusal(scratch: &Scratch) -> String {
    let outcome = shell(scratch, "$CLI gate -- touch ran").assert_code(2);
    assert!(!scratch.join("ran").exists());
    assert_eq!(outcome.stderr.lines().count(), 1, "{}", outcome.stderr);
    assert!(outcome.stderr.len() < 300, "{}", outcome.stderr);
    outcome.stderr
}

#[test]
fn a_mistake_is_named_with_its_file_line_and_cause() {
    let long = format!("{} = 1", "x".repeat(100_000));
    let deep = format!("suppressions = {}", "[".repeat(100_000));
    for (lines, cause) in [
        ("baseline = leaks.txt", "in `baseline = leaks.txt`"),
        ("suppressions = ['a.supp'", "unclosed array"),
        ("quiet =\u{a0}true", "replace U+00A0 with a plain space"),
        ("basline = 'x'", "`basline`; did you mean `baseline`?"),
        ("\"\\u001b[2J\" = 1", "unknown key `\\x1b[2J`"),
        (&long, "unknown key `xxx"),
        (&deep, "recurs"),
        (
            "[gates]",
            "unknown table `gates`; the tables are [run], [gate]",
        ),
        ("[[gate]]", "`gate` must be a table"),
        ("[run]\nbaseline = 'x'", "an option of gate, not of run"),
        ("[diff]\ncolour = 'never'", "did you mean `color`?"),
        ("max-bytes = 1\nmax_bytes = 2", "already set on line 2"),
        (
            "write-baseline = 'x'",
            "--write-baseline on the command line",
        ),
        ("upgrade-baseline = 'x'", "on the command line"),
        ("quiet = 'true'", "must be true or false, not a string"),
        ("baseline = true", "must be a string, not a boolean"),
        ("baseline = ['a', 'b']", "must be a string, not a list"),
        ("suppressions = [1]", "not a list with a number"),
        (
            "max-bytes = -1",
            "`-1` for `max-bytes`: must be a number of bytes",
        ),
        ("num-callers = 501", "501 is not in 1..=500"),
        ("format = 'JSON'", "must be one of text, "),
        (
            "show-leak-kinds = ['lost']",
            "expected all, none, or a list",
        ),
        ("baseline = ''", "not a path"),
        ("baseline = 'gone.txt'", "gone.txt: No such file"),
        ("suppressions = ['build']", "build: not a regular file"),
        (
            "suppressions = ['leakshim.toml']",
            "`suppressions`: leakshim.toml:2: ",
        ),
        ("sysroot = 'gone'", "not a directory"),
    ] {
        let message = refusal(&project(format!("# Options\n{lines}\n")));
        let line = 1 + lines.lines().count();
        assert_has(&message, &format!("report-cli: {NAME}:{line}: "));
        assert_has(&message, cause);
    }
}

#[test]
fn a_file_means_the_same_however_it_was_saved() {
    let text = "# Größe\n[summarize]\nnum-callers = 1\n";
    let utf16 = |text: &str| Vec::from_iter(text.encode_utf16().flat_map(u16::to_le_bytes));
    for contents in [
        text.replace('\n', "\r\n").into_bytes(),
        format!("\u{feff}{text}").into_bytes(),
        utf16(&format!("\u{feff}{text}")),
        text.chars().map(|latin1| latin1 as u8).collect(),
        text.replace('-', "_").into_bytes(),
        text.to_uppercase().into_bytes(),
    ] {
        let plain = "summarize --num-callers=1";
        assert_acts_as(&project(contents), "summarize", plain, "summarize");
    }
    assert_has(&refusal(&project(utf16(text))), "save it as UTF-8");
}

#[test]
fn what_cannot_be_a_file_of_options_is_refused() {
    for (make, cause) in [
        ("truncate -s 100G", "too large"),
        ("mkfifo", "not a regular file"),
        ("ln -s /dev/zero", "not a regular file"),
        ("ln -s gone", "No such file"),
    ] {
        let scratch = Scratch::new();
        shell(&scratch, &format!("{make} {NAME}")).assert_success();
        let message = refusal(&scratch);
        assert_has(&message, &format!("{NAME}: "));
        assert_has(&message, cause);
    }
}

#[test]
fn a_strangers_file_is_ignored_with_a_warning_unless_it_is_named() {
    let scratch = project("format = 'json'");
    if std::os::unix::fs::chown(scratch.join(NAME), Some(60002), None).is_err() {
        // This is written past the test harness's capture.
        let line = "NOT TESTED, as it needs root: a stranger's leakshim.toml\n";
        return std::io::stderr().write_all(line.as_bytes()).unwrap();
    }
    let found = shell(&scratch, "cd build; $CLI summarize ../dump.json").assert_success();
    assert_has(&found.stderr, "is ignored, as it belongs to another user");
    assert_has(&found.stdout, "LEAK SUMMARY");
    let named = format!("summarize --config={NAME}");
    assert_acts_as(&scratch, &named, "summarize --format=json", "summarize");
}
