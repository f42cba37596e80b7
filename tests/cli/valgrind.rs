//! `report-cli` called as `valgrind`, and Valgrind's XML.

use crate::support::{CLI, Finish, Kind, Outcome, Report, Scratch, Totals, repository, total};
use roxmltree::{Document, Node};
use std::fs::{Permissions, set_permissions};
use std::io::read_to_string;
use std::net::TcpListener;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::process::Command;

/// A folder with the link and a home, and these programs.
fn installed(programs: &[&str]) -> Scratch {
    let scratch = Scratch::new();
    symlink(CLI, scratch.join("valgrind")).unwrap();
    std::fs::create_dir(scratch.join("home")).unwrap();
    for program in programs {
        scratch.compile(format!("suppress/{program}"), &["-w"]);
    }
    scratch
}

fn at_home(scratch: &Scratch, program: &str) -> Command {
    let mut command = scratch.command(program);
    command
        .env("HOME", scratch.join("home"))
        .env_remove("VALGRIND_OPTS");
    command
}

fn valgrind(scratch: &Scratch, words: &str) -> Outcome {
    at_home(scratch, "./valgrind")
        .args(words.split_whitespace())
        .finish()
}

fn texts<'a>(document: &'a Document<'_>, tag: &str) -> Vec<&'a str> {
    let nodes = document.descendants().filter(|node| node.has_tag_name(tag));
    nodes.map(|node| node.text().unwrap_or_default()).collect()
}

#[test]
fn has_valgrinds_defaults_and_says_what_it_does_not_check() {
    let scratch = installed(&["leaks.cpp"]);
    let options = "--error-exitcode=9 --show-mismatched-frees=no --track-origins=yes --vgdb=no";
    let summary = valgrind(&scratch, &format!("{options} --time-stamp=yes ./leaks"));
    let summary = Report::parse(&summary.assert_success().stderr);
    assert!(summary.host.records.is_empty());
    assert_eq!(summary.host.total(Kind::Definite), total(110, 4));
    summary.assert_contains("does not check reads and writes");
    summary.assert_contains("--time-stamp=yes has no effect");

    let more =
        "--memcheck:leak-check=yes --drd:anything=1 --show-reachable=yes --error-markers=B,E";
    let full = valgrind(&scratch, &format!("{options} {more} -- ./leaks --unknown"));
    let full = Report::parse(&full.assert_code(9).stderr);
    assert_eq!(full.host.records.len(), 7);
    assert_eq!(
        ["== B\n", "== E\n"].map(|marker| full.text.matches(marker).count()),
        [7, 7]
    );

    scratch.compile_as("suppress/leaks.cpp", "fixed", &["-w", "-DFIXED"]);
    let quiet = valgrind(&scratch, "-q --leak-check=full --error-exitcode=9 ./fixed");
    assert_eq!(quiet.assert_success().stderr, "");
    assert_eq!(scratch.files(), ["fixed", "home", "leaks", "valgrind"]);
}

#[test]
fn answers_probes_and_refuses_what_it_cannot_do() {
    let scratch = installed(&[]);
    assert_eq!(
        valgrind(&scratch, "--version").assert_success().stdout,
        "valgrind-3.19.0\n"
    );
    let help = valgrind(&scratch, "--tool=memcheck --help").assert_success();
    assert!(help.stdout.contains("does not check reads"));
    let by_subcommand = scratch.cli(&["valgrind", "--help"]).finish();
    assert_eq!(by_subcommand.stdout, help.stdout);

    scratch.write("bad.supp", "{\nname\nMemcheck:Leak\nmalloc\n}\n");
    for (options, complaint) in [
        ("--tool=helgrind --help", "failed to start tool 'helgrind'"),
        (
            "--massif-out-file=x --tool=massif",
            "failed to start tool 'massif'",
        ),
        ("--novel=yes", "--novel=yes: Unknown option"),
        ("--leak-check=most", "expected one of no, summary, full"),
        ("--num-callers=0", "from 1 to 500"),
        ("--xml=yes", "needs --xml-file"),
        ("--log-file=absent/log", "Cannot create log file"),
        ("--log-file=absent/%p", "there is no directory"),
        ("--log-file=%q{LEAKSHIM_UNSET}", "LEAKSHIM_UNSET is not set"),
        ("--log-fd=987", "cannot use descriptor 987"),
        (
            "--suppressions=bad.supp",
            "FATAL: in suppressions file \"bad.supp\" near line 4:",
        ),
        (
            "--suppressions=absent",
            "FATAL: can't open suppressions file \"absent\"",
        ),
    ] {
        let stderr = valgrind(&scratch, &format!("{options} touch ran"))
            .assert_code(1)
            .stderr;
        assert!(stderr.contains(complaint), "{stderr}");
        assert!(!scratch.join("ran").exists());
    }
    valgrind(&scratch, "-q").assert_code(1);
    valgrind(&scratch, "./absent").assert_code(127);
}

#[test]
fn later_sources_of_options_win() {
    let scratch = installed(&["leaks.cpp"]);
    let status = |variable: &str, options: &[&str]| {
        let mut command = at_home(&scratch, "./valgrind");
        command
            .env("VALGRIND_OPTS", variable)
            .args(options)
            .arg("./leaks");
        command.finish().status.code().unwrap()
    };
    scratch.write(
        "home/.valgrindrc",
        "\u{feff}-q\t--error-exitcode=3\r\n# --novel\r\n",
    );
    assert_eq!(status("", &[]), 3);
    assert_eq!(status(" -q  --error-exitcode=4", &[]), 4);
    let local = scratch.write(".valgrindrc", "--memcheck:error-exitcode=5");
    assert_eq!(status("--error-exitcode=4", &[]), 5);
    assert_eq!(status("--error-exitcode=4", &["--error-exitcode=6"]), 6);
    assert_eq!(
        status("--error-exitcode=4", &["--command-line-only=yes"]),
        0
    );

    scratch.write(".valgrindrc", "-q\n--novel=1");
    assert!(
        valgrind(&scratch, "./leaks")
            .assert_code(1)
            .stderr
            .contains(".valgrindrc:2")
    );
    set_permissions(local, Permissions::from_mode(0o666)).unwrap();
    assert!(
        valgrind(&scratch, "./leaks")
            .assert_code(3)
            .stderr
            .contains("was not read")
    );
}

#[test]
fn reports_the_processes_that_valgrind_would() {
    let scratch = installed(&["family.c"]);
    for (options, expected) in [
        ("", [true, false]),
        ("--child-silent-after-fork=yes", [false, false]),
        ("--trace-children=yes", [true, true]),
        (
            "--trace-children=yes --child-silent-after-fork=yes",
            [false, true],
        ),
        (
            "--trace-children=yes --trace-children-skip=/a,*/fam?ly",
            [true, false],
        ),
        (
            "--trace-children=yes --trace-children-skip-by-arg=ag*",
            [true, false],
        ),
    ] {
        let outcome = valgrind(
            &scratch,
            &format!("--leak-check=full --error-exitcode=9 {options} ./family"),
        );
        let shown = [11, 22].map(|bytes| outcome.stderr.contains(&format!("== {bytes} bytes in")));
        assert_eq!(shown, expected, "{options}: {}", outcome.stderr);
        let is_explained = outcome.stderr.contains("a forked process has errors");
        assert_eq!(is_explained, expected == [false; 2], "{options}");
        outcome.assert_code(9);
    }
    let silent = "--leak-check=full --error-exitcode=9 --child-silent-after-fork=yes";
    valgrind(&scratch, &format!("{silent} env FORK_ABORTS=1 ./family")).assert_code(0);
    valgrind(&scratch, &format!("{silent} env ./family")).assert_code(9);
    valgrind(
        &scratch,
        "--trace-children=yes --xml=yes --xml-file=%p.%n.%%n ./family",
    );
    let files = scratch
        .files()
        .into_iter()
        .filter(|name| name.ends_with(".1.%n"));
    let pids = files.map(|name| {
        let text = scratch.read(&name);
        assert!(name.starts_with(texts(&Document::parse(&text).unwrap(), "pid")[0]));
    });
    assert_eq!(pids.count(), 3);
}

#[test]
fn a_traced_child_that_was_not_checked_is_an_error() {
    let scratch = installed(&["family.c"]);
    scratch.write("inner", "env -i ./family again; true");
    scratch.write("outer", "sh inner; true");
    for (options, is_named) in [
        ("", false),
        ("--trace-children=yes", true),
        ("--trace-children=yes --trace-children-skip=*/family", false),
        (
            "--trace-children=yes --trace-children-skip-by-arg=inner",
            false,
        ),
    ] {
        let outcome = valgrind(&scratch, &format!("--error-exitcode=9 {options} sh outer"));
        let log = outcome.assert_code(if is_named { 9 } else { 0 }).stderr;
        assert_eq!(log.contains("NOT CHECKED: ./family again"), is_named);
    }
}

#[test]
fn writes_to_files_descriptors_and_sockets() {
    let scratch = installed(&["leaks.cpp"]);
    let is_log = |text: &str| Report::parse(text).host.total(Kind::Definite) == total(110, 4);
    let is_xml = |text: &str| texts(&Document::parse(text).unwrap(), "kind").len() == 5;

    scratch.write("log", "an earlier run's");
    assert_eq!(valgrind(&scratch, "--log-file=log ./leaks").stderr, "");
    assert!(is_log(&scratch.read("log")));
    assert!(is_log(&valgrind(&scratch, "--log-fd=1 ./leaks").stdout));
    assert_eq!(valgrind(&scratch, "--log-fd=-1 ./leaks").stderr, "");
    let script = "./valgrind --xml=yes --xml-fd=7 ./leaks 7>xml";
    assert_eq!(
        at_home(&scratch, "sh").args(["-c", script]).finish().stderr,
        ""
    );
    assert!(is_xml(&scratch.read("xml")));

    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    let received = |option: &str| {
        valgrind(&scratch, &format!("{option}={address} ./leaks")).assert_success();
        read_to_string(listener.accept().unwrap().0).unwrap()
    };
    assert!(is_log(&received("--log-socket")));
    assert!(is_xml(&received("--xml=yes --xml-socket")));
}

#[test]
fn xml_follows_protocol_4() {
    let scratch = installed(&["leaks.cpp"]);
    scratch.write("x.supp", "{\n<a&b>\nMemcheck:Leak\n...\nfun:tree\n}");
    let options = "--xml=yes --xml-fd=1 --gen-suppressions=all --suppressions=x.supp";
    let text = valgrind(&scratch, &format!("{options} ./leaks a")).stdout;
    let document = Document::parse(&text).unwrap();
    let tags = |node: Node<'_, '_>| {
        let children = node.children().filter(Node::is_element);
        children
            .map(|child| child.tag_name().name())
            .collect::<Vec<_>>()
            .join(" ")
    };
    assert_eq!(
        tags(document.root_element()),
        "protocolversion protocoltool preamble pid ppid tool args status error status \
         error error error errorcounts suppcounts"
    );
    let mut errors = document
        .descendants()
        .filter(|node| node.has_tag_name("error"));
    assert_eq!(
        tags(errors.next().unwrap()),
        "unique tid kind what stack auxwhat stack suppression"
    );
    assert_eq!(
        tags(errors.next().unwrap()),
        "unique tid kind xwhat stack suppression"
    );
    assert_eq!(
        texts(&document, "kind")[..2],
        ["MismatchedFree", "Leak_DefinitelyLost"]
    );
    assert_eq!(texts(&document, "leakedbytes"), ["10", "50", "120"]);
    assert_eq!(texts(&document, "exe"), ["./valgrind", "./leaks"]);
    assert_eq!(texts(&document, "name"), ["<a&b>"]);
    assert!(texts(&document, "fn").contains(&"shapes::outer(int)"));
    assert!(texts(&document, "rawtext")[1].contains("\n   fun:inlined\n"));
}

#[test]
fn what_was_not_checked_is_an_error_in_xml() {
    let scratch = installed(&[]);
    scratch.compile("suppress/family.c", &["-w", "-static"]);
    let outcome =
        valgrind(&scratch, "--xml=yes --xml-fd=1 --error-exitcode=9 ./family").assert_code(9);
    assert!(outcome.stderr.contains("NOT CHECKED"));
    let document = Document::parse(&outcome.stdout).unwrap();
    assert!(texts(&document, "what")[0].starts_with("NOT CHECKED: ./family"));
}

#[test]
fn hostile_text_stays_text_in_xml() {
    let scratch = Scratch::new();
    let sample = std::fs::read_to_string(repository().join("tests/samples/dump-v1.json")).unwrap();
    let hostile = r#"</fn>]]><x a=\"&amp;\u0000\u001b\uffff\n"#;
    let dump = ["bin/app", "two words", "_Znam", "A sample"]
        .iter()
        .fold(sample, |dump, word| dump.replace(word, hostile));
    scratch.write(
        "dump.json",
        dump.replace(
            r#""incomplete": []"#,
            &format!(r#""incomplete": ["{hostile}"]"#),
        ),
    );
    let arguments = [
        "summarize",
        "--format=xml",
        "--gen-suppressions",
        "--show-leak-kinds=all",
        "dump.json",
    ];
    let text = scratch.cli(&arguments).finish().assert_success().stdout;
    let document = Document::parse(&text).unwrap();
    let spelled = r#"</fn>]]><x a="&amp;\x00\x1b\u{ffff}\n"#;
    assert!(texts(&document, "x").is_empty());
    for tag in ["fn", "obj", "arg", "line", "what"] {
        assert!(
            texts(&document, tag)
                .iter()
                .any(|text| text.contains(spelled)),
            "{tag}"
        );
    }
    assert!(
        texts(&document, "text")
            .iter()
            .any(|text| text.ends_with("(device 0)"))
    );
    assert_eq!(texts(&document, "signame"), ["SIGTERM"]);
}
