//! `report-cli diff`

use crate::support::{Finish, Scratch, repository};
use serde_json::{Value, json};

const PROGRAM: &str = "pictures/phases.c";

fn record(scratch: &Scratch, program: &str, rounds: &str, dump: &str) {
    let mut run = scratch.preloaded(program);
    run.arg(rounds)
        .env("LEAKSHIM_OUT", dump)
        .finish()
        .assert_success();
}

#[track_caller]
fn diff(scratch: &Scratch, arguments: &[&str]) -> String {
    scratch
        .cli(&["diff"])
        .args(arguments)
        .finish()
        .assert_success()
        .stdout
}

#[track_caller]
fn assert_in_order(text: &str, parts: &[&str]) {
    parts
        .iter()
        .fold(text, |rest, part| match rest.split_once(part) {
            Some((_, rest)) => rest,
            None => panic!("`{part}` is missing or misplaced in:\n{text}"),
        });
}

#[test]
fn names_what_grew_and_shrank_in_two_runs_or_two_builds() {
    let scratch = Scratch::new();
    scratch.compile(PROGRAM, &[]);
    scratch.compile_as(PROGRAM, "rebuilt", &["-O1"]);
    record(&scratch, "./phases", "10", "old.json");
    record(&scratch, "./phases", "30", "new.json");
    let text = diff(&scratch, &["old.json", "new.json"]);
    let expected = [
        "after: 6,070 (+1,380) bytes in 32 (+20) blocks",
        "Grew at 1 sites:",
        "2,100 (+1,400) bytes in 30 (+20) blocks are definitely lost",
        ": forget (phases.c:",
        "Shrank at 1 sites:",
        "(-20) bytes in",
        ": settle (phases.c:",
    ];
    assert_in_order(&text, &expected);
    assert!(!text.contains("3,000 ("), "{text}");

    record(&scratch, "./rebuilt", "30", "rebuilt.json");
    assert_in_order(&diff(&scratch, &["old.json", "rebuilt.json"]), &expected);
    assert_in_order(
        &diff(&scratch, &["new.json", "rebuilt.json"]),
        &["No site changed."],
    );

    let mut held = scratch.preloaded("./phases");
    held.arg("30")
        .envs([("LEAKSHIM_OUT", "held.json"), ("LEAKSHIM_GROWTH", "1")])
        .finish()
        .assert_success();
    assert_in_order(
        &diff(&scratch, &["old.json", "held.json"]),
        &["Shrank", "held by global shrinking"],
    );

    scratch.write("x.supp", "leak:forget");
    for option in ["--suppressions=x.supp", "--show-leak-kinds=reachable"] {
        assert!(!diff(&scratch, &[option, "old.json", "new.json"]).contains("Grew"));
    }
    let json = diff(&scratch, &["--format=json", "new.json", "old.json"]);
    let json: Value = serde_json::from_str(&json).unwrap();
    assert_eq!(
        json["sites"][1]["old"]["kinds"]["definite"],
        json!({"bytes": 2100, "blocks": 30})
    );
    assert_eq!(json["sites"][1]["new"]["bytes"], 700);
}

#[test]
fn covers_the_device_changes_of_kind_and_bad_dumps() {
    let scratch = Scratch::new();
    let sample = std::fs::read_to_string(repository().join("tests/samples/dump-v1.json")).unwrap();
    let mut dump: Value = serde_json::from_str(&sample).unwrap();
    scratch.write("old.json", sample);
    dump["device"]["records"][0]["bytes"] = json!(20_000);
    dump["pinned"]["records"][0]["kind"] = json!("definite");
    dump["handles"]["records"] = json!([]);
    dump["incomplete"] = json!(["A thread\nran on."]);
    scratch.write("new.json", dump.to_string());
    assert_in_order(
        &diff(&scratch, &["old.json", "new.json"]),
        &[
            r"CHECK INCOMPLETE: A thread\nran on.",
            "No site changed.",
            "20,000 (+3,616) bytes in 1 (+0) blocks are definitely lost (device 0)",
            "are definitely lost, and were still reachable",
            "0 (-2) handles are left",
        ],
    );
    scratch.write("cut.json", "{\"leakshim_dump\": 1");
    for [old, new] in [["old.json", "cut.json"], ["absent.json", "new.json"]] {
        let outcome = scratch.cli(&["diff", old, new]).finish().assert_code(2);
        assert!(outcome.stdout.is_empty() && outcome.stderr.contains(".json"));
    }
}
