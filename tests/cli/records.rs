//! Merging, ordering, counting and the formats, on dumps whose answers are known.

use super::{assert_has, assert_lacks, sample, sample_text, summarize};
use crate::support::{Finish, Scratch, repository};
use serde_json::{Value, json};
use std::io::Read;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;

/// A process that exited with these host records. Each stack is a list of callers' addresses.
fn dump_with(stacks: &[&[u32]], records: Value) -> Value {
    let mut dump = sample();
    for key in [
        "device",
        "pinned",
        "handles",
        "errors",
        "notes",
        "verification",
    ] {
        dump.as_object_mut().unwrap().remove(key);
    }
    let stack =
        |callers: &&[u32]| json!({"function": "malloc", "frames": ([&[0], *callers].concat())});
    dump["ending"] = json!({"exit": 0});
    dump["frames"] = (0..10).map(|address| json!([null, address])).collect();
    dump["stacks"] = stacks.iter().map(stack).collect();
    dump["host"]["records"] = records;
    dump
}

fn record(stack: u32, kind: &str, bytes: u64, blocks: u64) -> Value {
    json!({"stack": stack, "kind": kind, "bytes": bytes, "blocks": blocks})
}

fn text(dump: &Value, options: &[&str]) -> String {
    summarize(dump.to_string(), options).assert_success().stdout
}

fn headlines(dump: &Value, options: &[&str]) -> Vec<String> {
    let text = text(dump, options).replace("==4242== ", "");
    text.lines()
        .filter(|line| line.contains("loss record"))
        .map(str::to_owned)
        .collect()
}

#[test]
fn a_version_1_dump_gives_the_same_report_as_ever() {
    let expected = std::fs::read_to_string(repository().join("tests/samples/dump-v1.txt")).unwrap();
    let found = summarize(sample_text(), &[]).assert_success().stdout;
    // The first line has the release's version.
    assert_eq!(found.split_once('\n').unwrap().1, expected);
}

#[test]
fn records_are_ordered_by_size_kind_and_count_and_hidden_ones_keep_their_number() {
    let mut leader = record(3, "definite", 10, 1);
    leader["indirect_bytes"] = 1000.into();
    let records = json!([
        leader,
        record(0, "definite", 64, 2),
        record(1, "definite", 64, 1),
        record(0, "possible", 64, 4),
        record(2, "indirect", 1000, 1),
        record(0, "reachable", 64, 8),
    ]);
    assert_eq!(
        headlines(&dump_with(&[&[1], &[2], &[3], &[4]], records), &[]),
        [
            "64 bytes in 4 blocks are possibly lost in loss record 2 of 6",
            "64 bytes in 1 blocks are definitely lost in loss record 3 of 6",
            "64 bytes in 2 blocks are definitely lost in loss record 4 of 6",
            "1,010 (10 direct, 1,000 indirect) bytes in 1 blocks are definitely lost in loss record 6 of 6",
        ]
    );
}

#[test]
fn records_merge_by_the_frames_that_are_compared() {
    let stacks: [&[u32]; 5] = [
        &[1, 2, 3, 4],
        &[1, 2, 3, 4],
        &[1, 2, 3, 5],
        &[1, 2, 6, 4],
        &[1, 7, 3, 4],
    ];
    let dump = dump_with(
        &stacks,
        (0..5)
            .map(|stack| record(stack, "definite", 8, 1))
            .collect(),
    );
    for (option, count) in [
        ("--leak-resolution=high", 4),
        ("--leak-resolution=med", 3),
        ("--leak-resolution=low", 1),
        ("--num-callers=3", 2),
        ("--num-callers=1", 1),
    ] {
        assert_eq!(headlines(&dump, &[option]).len(), count, "{option}");
        let report = text(&dump, &[option]);
        assert_has(&report, "definitely lost: 40 bytes in 5 blocks");
        assert_has(
            &report,
            &format!("ERROR SUMMARY: {count} errors from {count} contexts"),
        );
    }
    assert_has(
        &text(&dump, &["--num-callers=2"]),
        "by 0x1: ???\n==4242== \n",
    );
}

#[test]
fn what_is_shown_and_what_is_an_error_are_chosen_apart() {
    let kinds = ["definite", "indirect", "possible", "reachable"];
    let dump = dump_with(&[&[1]], kinds.map(|kind| record(0, kind, 8, 1)).into());
    for (options, shown, errors) in [
        (&[][..], 2, 2),
        (&["--show-leak-kinds=all"], 4, 2),
        (
            &["--show-leak-kinds=none", "--errors-for-leak-kinds=all"],
            0,
            4,
        ),
        (
            &[
                "--show-leak-kinds=indirect,reachable,definite",
                "--errors-for-leak-kinds=none",
            ],
            3,
            0,
        ),
        (
            &["--show-leak-kinds=all", "--show-leak-kinds=definite"],
            1,
            2,
        ),
        (&["--leak-check=summary"], 0, 0),
    ] {
        assert_eq!(headlines(&dump, options).len(), shown, "{options:?}");
        assert_has(
            &text(&dump, options),
            &format!("ERROR SUMMARY: {errors} errors"),
        );
    }
    let refused = summarize(dump.to_string(), &["--show-leak-kinds=lost"]).assert_code(2);
    assert_has(
        &refused.stderr,
        "definite, indirect, possible and reachable",
    );
}

#[test]
fn quiet_leaves_only_the_records() {
    let dump = dump_with(&[&[1]], json!([record(0, "definite", 8, 1)]));
    assert_eq!(
        text(&dump, &["-q"]),
        "==4242== 8 bytes in 1 blocks are definitely lost in loss record 1 of 1\n\
         ==4242==    at 0x0: malloc\n==4242==    by 0x1: ???\n==4242== \n"
    );
    assert_eq!(text(&dump_with(&[], json!([])), &["-q"]), "");
}

#[test]
fn only_a_complete_check_with_nothing_left_reads_as_clean() {
    const CLEAN: &str = "All heap blocks were freed -- no leaks are possible";
    let clean = dump_with(&[&[1]], json!([]));
    assert_has(&text(&clean, &[]), CLEAN);
    assert_has(
        &text(&clean, &[]),
        "ERROR SUMMARY: 0 errors from 0 contexts (suppressed: 0 from 0)\n",
    );

    let mut incomplete = clean.clone();
    incomplete["incomplete"] = json!(["A thread could not be stopped."]);
    assert_lacks(&text(&incomplete, &[]), CLEAN);
    assert_has(&text(&incomplete, &[]), "ERROR SUMMARY: 1 errors");
    assert_has(&text(&incomplete, &["-q"]), "CHECK INCOMPLETE");
    assert_has(
        &text(&incomplete, &["-q"]),
        "A thread could not be stopped.",
    );

    let mut on_device = clean;
    on_device["device"] = on_device["host"].clone();
    on_device["device"]["records"] = json!([record(0, "reachable", 8, 1)]);
    assert_lacks(&text(&on_device, &[]), CLEAN);
    assert_eq!(headlines(&on_device, &[]).len(), 1);
}

#[test]
fn text_from_the_program_stays_text() {
    let hostile = "a\x1b[2J\n==4242== ERROR SUMMARY\r\u{9b}\u{202e}";
    let mut dump = sample();
    dump["process"]["command"] = json!([hostile]);
    dump["modules"][1]["path"] = format!("/{hostile}").into();
    dump["stacks"][0]["function"] = hostile.into();
    dump["incomplete"] = json!([hostile]);
    dump["notes"] = json!([hostile]);

    let outcome = summarize(dump.to_string(), &[]).assert_success();
    for output in [&outcome.stdout, &outcome.stderr] {
        assert_has(output, r"a\x1b[2J\n==4242== ERROR SUMMARY\r\u{9b}\u{202e}");
        assert!(
            output.chars().all(|c| c == '\n' || matches!(c, ' '..='~')),
            "{output:?}"
        );
    }
    assert_eq!(
        outcome.stdout.matches("\n==4242== ERROR SUMMARY").count(),
        1
    );
    let json: Value = serde_json::from_str(&text(&dump, &["--format=json"])).unwrap();
    assert_eq!(json["processes"][0]["command"][0], hostile);
}

#[test]
fn json_has_the_figures_of_the_text() {
    let json: Value = serde_json::from_str(&text(&sample(), &["--format", "json"])).unwrap();
    assert_eq!(json["leakshim_report"], 1);
    assert_eq!(json["warnings"].as_array().unwrap().len(), 2);
    let process = &json["processes"][0];
    assert_eq!(
        (&process["pid"], &process["complete"]),
        (&json!(4242), &json!(true))
    );
    assert_eq!(
        process["heap"]["totals"]["indirect"],
        json!({"bytes": 2000, "blocks": 2})
    );
    assert_eq!(process["device"]["records"][0]["device"], 1);
    assert_eq!(process["errors"][1]["kind"], "mismatched_size");
    assert_eq!(process["error_summary"]["errors"], 7);
    assert_eq!(process["error_summary"]["contexts"], 6);

    let record = &process["heap"]["records"][1];
    assert_eq!(
        (&record["bytes"], &record["indirect_bytes"]),
        (&json!(1000), &json!(2000))
    );
    let frame = json!({
        "address": "0x4011d6", "object": "/opt/sample/bin/app", "build_id": "aabbccddeeff",
        "offset": "0x11d6", "inlined": false,
    });
    assert_eq!(record["stack"][1], frame);
}

#[test]
fn a_log_file_takes_the_report_and_never_replaces_a_dump() {
    let scratch = Scratch::new();
    scratch.write("dump.json", sample_text());
    scratch.write("other.json", sample_text().replace("4242", "77"));
    let mut command = scratch.cli(&["summarize", "--log-file=%q{NAME}.%p.log", "."]);
    assert_eq!(
        command
            .env("NAME", "leaks")
            .finish()
            .assert_success()
            .stdout,
        ""
    );
    assert_has(&scratch.read("leaks.4242.log"), "==4242== HEAP SUMMARY");
    assert_lacks(&scratch.read("leaks.77.log"), "==4242==");

    let refused = scratch
        .cli(&["summarize", "--log-file=dump.json", "dump.json"])
        .finish()
        .assert_code(2);
    assert_has(&refused.stderr, "cannot write dump.json: it is a dump");
    assert_has(&refused.stdout, "HEAP SUMMARY");
    assert_eq!(scratch.read("dump.json"), sample_text());
}

#[test]
fn a_non_blocking_stream_gets_the_whole_report() {
    let mut dump = sample();
    dump["notes"] = json!(["long ".repeat(1 << 20)]);
    let scratch = Scratch::new();
    scratch.write("dump.json", dump.to_string());
    let (mut reader, writer) = UnixStream::pair().unwrap();
    writer.set_nonblocking(true).unwrap();
    let mut command = scratch.cli(&["summarize", "dump.json"]);
    let child = command
        .stdout(OwnedFd::from(writer))
        .stderr(std::process::Stdio::null())
        .spawn();
    drop(command);

    // The pause lets the buffer fill.
    reader.read_exact(&mut [0]).unwrap();
    std::thread::sleep(std::time::Duration::from_millis(100));
    let mut report = String::new();
    reader.read_to_string(&mut report).unwrap();
    assert!(child.unwrap().wait().unwrap().success());
    assert!(report.ends_with("(suppressed: 0 from 0)\n"));
}
