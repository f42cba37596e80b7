//! The verdict leads with the user's own line in every format, and hostile names stay text.

use super::{assert_has, assert_lacks, cli, gate, sample, script};
use crate::support::{Finish, Scratch, marked, source};
use serde_json::{Value, json};
use std::fs;

/// A checkout with `src/NAME`, built out of tree into `build/app`.
fn checkout(program: &str, name: &str, flags: &[&str]) -> Scratch {
    let scratch = Scratch::new();
    for folder in [".git", "src", "build"] {
        fs::create_dir(scratch.join(folder)).unwrap();
    }
    fs::copy(source(program), scratch.join("src").join(name)).unwrap();
    scratch.compile_as(scratch.join("build/../src").join(name), "build/app", flags);
    scratch
}

fn sarif_run(text: &str) -> Value {
    let mut log: Value = serde_json::from_str(text).unwrap();
    assert_eq!(log["version"], "2.1.0");
    log["runs"][0].take()
}

#[test]
fn every_format_leads_with_the_users_line_in_the_repository() {
    let line = marked("gate/containers.cpp", "released").number;
    for flags in [&["-O0"][..], &["-O2", "-ffile-prefix-map=/=/elsewhere/"]] {
        let scratch = checkout("gate/containers.cpp", "model.cpp", flags);
        let mut command = script(&scratch);
        command
            .current_dir(scratch.join("build"))
            .env("GITHUB_ACTIONS", "true");
        command.args([
            "--sarif=../out/a.sarif",
            "--junit=../out/a.xml",
            "--",
            "./app",
        ]);
        let outcome = command.finish().assert_code(1);

        let lead =
            format!("src/model.cpp:{line}: error: 800 bytes in 1 blocks are definitely lost");
        assert_has(&outcome.stderr, &format!("\n{lead}"));
        assert_has(
            &outcome.stderr,
            "calling operator new through std::make_unique\n",
        );
        assert_has(
            &outcome.stdout,
            &format!("\n::error file=src/model.cpp,line={line},title="),
        );
        assert_has(
            &scratch.read("out/a.xml"),
            &format!(r#"file="src/model.cpp" line="{line}""#),
        );
        assert_has(
            &scratch.read("out/a.xml"),
            r#"tests="2" failures="2" errors="0""#,
        );
        let result = &sarif_run(&scratch.read("out/a.sarif"))["results"][1];
        assert_eq!(result["ruleId"], "host-definite");
        let expected = json!({
            "artifactLocation": {"uri": "src/model.cpp", "uriBaseId": "%SRCROOT%"},
            "region": {"startLine": line},
        });
        assert_eq!(result["locations"][0]["physicalLocation"], expected);
    }
}

#[test]
fn a_frame_in_libc_is_not_the_lead() {
    let scratch = checkout("gate/leaks.c", "a.c", &[]);
    let line = marked("gate/leaks.c", "copied").number;
    let text = gate(&scratch, "-- build/app copied=0", 1);
    assert!(
        text.starts_with(&format!("src/a.c:{line}: error: 5 bytes")),
        "{text}"
    );
    assert!(gate(&scratch, "--source-root=src -- build/app copied=0", 1).starts_with("a.c:"));

    let arguments = ["--format=json", "--", "build/app", "copied=0"];
    let outcome = script(&scratch).args(arguments).finish().assert_code(1);
    let verdict: Value = serde_json::from_str(&outcome.stdout).unwrap();
    let finding = &verdict["findings"][0];
    assert_eq!(
        (&verdict["outcome"], &finding["bytes"]),
        (&json!("failed"), &json!(5))
    );
    assert_eq!(
        (&finding["file"], &finding["line"]),
        (&json!("src/a.c"), &json!(line))
    );
}

#[test]
fn rusts_own_library_is_not_the_lead() {
    let scratch = Scratch::new();
    let text = "fn main() { std::mem::forget(std::hint::black_box(Vec::from_iter(0..100_u64))); }";
    scratch.write("app.rs", text);
    scratch
        .command("rustc")
        .args(["--edition=2021", "-g", "app.rs"])
        .finish()
        .assert_success();
    let text = gate(&scratch, "-- ./app", 1);
    assert_has(&text, "in app::main\n     1 | fn main()");
    assert_has(&text, "at app::main (app.rs:1), calling malloc through");
    assert_has(&text, " library frames\n");
}

#[test]
fn files_tell_of_a_pass_of_known_leaks_and_of_unchecked_processes() {
    let scratch = checkout("gate/leaks.c", "a.c", &[]);
    let files = |line: &str, status| {
        gate(
            &scratch,
            &format!("--sarif=a.sarif --junit=a.xml {line}"),
            status,
        );
        (sarif_run(&scratch.read("a.sarif")), scratch.read("a.xml"))
    };
    let (run, junit) = files("-- build/app", 0);
    assert_eq!(run["results"], json!([]));
    assert_has(&junit, r#"tests="1" failures="0" errors="0""#);

    let (run, junit) = files("--write-baseline=known -- build/app first=1", 0);
    assert_eq!(run["results"][0]["baselineState"], "unchanged");
    assert_has(&junit, r#"failures="0" errors="0" skipped="1""#);

    let (run, junit) = files("-- env -i build/app", 2);
    assert_eq!(run["invocations"][0]["executionSuccessful"], false);
    assert_has(&junit, r#"failures="0" errors="1""#);

    gate(&scratch, "--sarif=src/a.c/a.sarif -- build/app", 2);
}

#[test]
fn a_pid_in_the_pages_name_gives_each_process_its_page() {
    let scratch = super::with_leaks();
    scratch.write("twice", "./leaks; ./leaks; true");
    gate(&scratch, "--format=html --log-file=%p.html -- sh twice", 0);
    assert_eq!(
        scratch
            .files()
            .iter()
            .filter(|name| name.ends_with(".html"))
            .count(),
        3
    );
}

#[test]
fn summarize_has_the_same_formats() {
    let scratch = Scratch::new();
    scratch.write("dump.json", sample().to_string());
    let run = sarif_run(&cli(&scratch, "summarize --format=sarif dump.json", 0).stdout);
    let rules = run["results"]
        .as_array()
        .unwrap()
        .iter()
        .map(|it| it["ruleId"].as_str().unwrap());
    // The host's definitely lost block comes from the device blocks' line, and is in their finding.
    let expected = "device-definite host-possible handles-definite mismatched-free mismatched-size";
    assert_eq!(Vec::from_iter(rules).join(" "), expected);
    assert_has(
        &cli(&scratch, "summarize --format=junit dump.json", 0).stdout,
        r#"failures="5""#,
    );
}

#[test]
fn hostile_names_stay_text() {
    const HOSTILE: &str = "::warning::x\n::notice::]]><b a=\"&\x1b[2J##[error][l](u){0},%0A (\r";
    let scratch = checkout("gate/leaks.c", "a.c", &[]);
    let quoted: String = HOSTILE
        .bytes()
        .map(|byte| format!("\\{byte:03o}"))
        .collect();
    let text = format!(
        "#include \"case.h\"\n#line 1 \"{quoted}.c\"\n\
         FRAME void victim(void) {{ opaque(malloc(8)); }}\nint main() {{ run(victim); }}"
    );
    scratch.compile_as(scratch.write("a.c", text), "app", &["-g0"]);
    scratch.compile_as(scratch.join("a.c"), "with-lines", &[]);
    let mut rename = scratch.command("objcopy");
    rename
        .arg(format!("--redefine-sym=victim={HOSTILE}"))
        .args(["app", HOSTILE]);
    rename.finish().assert_success();
    scratch.write("script", "\"./$1\"; ./with-lines; env -i true \"$1\"");

    let run = |options: &[&str], status| {
        let mut command = script(&scratch);
        command
            .env("GITHUB_ACTIONS", "true")
            .args(["--sarif=a.sarif", "--junit=a.xml"]);
        command
            .args(options)
            .args(["--", "sh", "script", HOSTILE])
            .finish()
            .assert_code(status)
    };
    let outcome = run(&[], 2);
    assert_eq!(outcome.stdout.trim().lines().count(), 3);
    assert!(
        outcome
            .stdout
            .trim()
            .lines()
            .all(|line| line.starts_with("::error "))
    );
    assert_has(&outcome.stdout, "file=%3A%3Awarning%3A%3Ax\\n");
    assert!(
        outcome
            .stderr
            .lines()
            .all(|line| !line.trim_start().starts_with("::"))
    );
    let junit = scratch.read("a.xml");
    for text in [&outcome.stdout, &outcome.stderr, &junit] {
        assert_has(text, "\\x1b[2J");
        assert!(!text.contains(['\x1b', '\r']), "{text}");
    }
    assert_lacks(&(outcome.stdout + &outcome.stderr), "##[");
    assert_lacks(&junit, "<b");
    assert_lacks(&junit, "]]>");
    let sarif = sarif_run(&scratch.read("a.sarif"))["results"].to_string();
    assert_has(&sarif, r#""uri":"%3A%3Awarning%3A%3Ax%0A"#);
    assert_has(&sarif, r"\\[l\\](u){{0}}");

    run(&["--allow-unchecked=true", "--write-baseline=known"], 0);
    assert_has(
        &run(&["--allow-unchecked=true", "--baseline=known"], 0).stderr,
        "2 in the baseline",
    );
}
