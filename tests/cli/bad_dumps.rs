//! Files that are not sound dumps, and sound dumps that an editor has touched.

use super::{assert_has, assert_lacks, diagnostics_sample, sample, sample_text, summarize};
use crate::support::{Finish, Outcome, Scratch};
use serde_json::{Value, json};
use std::fs::{self, File};
use std::process::Stdio;

#[track_caller]
fn assert_refused(outcome: Outcome, file: &str, cause: &str) {
    let outcome = outcome.assert_code(2);
    assert_has(&outcome.stderr, &format!("report-cli: {file}: "));
    assert_has(&outcome.stderr, cause);
    assert!(
        outcome.stderr.lines().count() == 1 && outcome.stderr.len() < 400,
        "{}",
        outcome.stderr
    );
    assert_eq!(outcome.stdout, "");
}

fn edited(pointer: &str, value: Value) -> String {
    let mut dump = sample();
    *dump.pointer_mut(pointer).unwrap() = value;
    dump.to_string()
}

#[test]
fn each_kind_of_bad_dump_is_named() {
    let nested = "[".repeat(100_000) + &"]".repeat(100_000);
    for (contents, cause) in [
        (String::new(), "empty"),
        (" \r\n".into(), "empty"),
        (sample_text()[..900].into(), "cut short"),
        (sample_text()[..5].into(), "cut short"),
        ("\x7fELF".into(), "not a leakshim dump"),
        ("[1, 2]".into(), "not a leakshim dump"),
        (r#"{"name": "package"}"#.into(), "not a leakshim dump"),
        ("{ not JSON }".into(), "not a leakshim dump"),
        (edited("/leakshim_dump", json!(3)), "version 3"),
        (
            r#"{"host": "anything", "leakshim_dump": 9}"#.into(),
            "version 9",
        ),
        (
            sample_text().replacen('{', &format!("{{\"x\": {nested},"), 1),
            "nested",
        ),
        (sample_text() + "}", "trailing"),
        (
            edited("/frames/1/0", json!(3)),
            "module index 3 is out of range",
        ),
        (
            edited("/stacks/0/frames/1", json!(6)),
            "frame index 6 is out of range",
        ),
        (
            edited("/handles/records/0/stack", json!(8)),
            "stack index 8 is out of range",
        ),
        (
            edited("/errors/0/allocated_at", json!(99)),
            "stack index 99 is out of range",
        ),
        (
            edited("/host/records/0/indirect_bytes", json!(u64::MAX)),
            "overflow",
        ),
        (edited("/errors/0/count", json!(u64::MAX)), "overflow"),
        (edited("/host/records/0/bytes", json!(-1)), "damaged"),
        (
            edited("/host/records/0/kind", json!("x\n".repeat(9999))),
            "damaged",
        ),
        (
            edited("/modules/1/build_id", json!("../../x")),
            "not hexadecimal",
        ),
    ] {
        assert_refused(summarize(contents, &[]), "dump.json", cause);
    }
}

#[test]
fn what_is_no_dump_file_is_refused_without_waiting() {
    let scratch = Scratch::new();
    fs::create_dir(scratch.join("folder")).unwrap();
    scratch
        .command("mkfifo")
        .arg("pipe")
        .finish()
        .assert_success();
    File::create(scratch.join("huge"))
        .unwrap()
        .set_len((1 << 30) + 1)
        .unwrap();
    for (file, cause) in [
        ("absent", "No such file"),
        ("folder", "no leakshim dump in this directory"),
        ("pipe", "not a regular file"),
        ("huge", "1 GiB"),
    ] {
        assert_refused(scratch.cli(&["summarize", file]).finish(), file, cause);
    }
}

#[test]
fn no_single_changed_value_makes_it_panic() {
    fn leaves(value: &Value, pointer: String, found: &mut Vec<String>) {
        match value {
            Value::Object(map) => map
                .iter()
                .for_each(|(k, v)| leaves(v, format!("{pointer}/{k}"), found)),
            Value::Array(list) => (0..)
                .zip(list)
                .for_each(|(i, v)| leaves(v, format!("{pointer}/{i}"), found)),
            _ => {}
        }
        found.push(pointer);
    }
    let (scratch, mut pointers) = (Scratch::new(), Vec::new());
    leaves(&sample(), String::new(), &mut pointers);
    let values = [
        json!(0),
        json!(u32::MAX),
        json!(u64::MAX),
        json!(""),
        json!([]),
    ];
    for (i, pointer) in pointers.iter().enumerate() {
        for (j, value) in values.iter().enumerate() {
            scratch.write(format!("dump.{i}.{j}.json"), edited(pointer, value.clone()));
        }
    }
    let (whole, mut pointers) = (diagnostics_sample(), Vec::new());
    leaves(&whole, String::new(), &mut pointers);
    for (i, pointer) in pointers.iter().enumerate() {
        let mut dump = whole.clone();
        // Otherwise they would pass for snapshots of one process.
        dump["process"]["pid"] = i.into();
        *dump.pointer_mut(pointer).unwrap() = json!(u64::MAX);
        scratch.write(format!("dump.{i}.json"), dump.to_string());
    }
    for format in ["--format=text", "--format=json"] {
        let outcome = scratch
            .cli(&["summarize", format, "."])
            .finish()
            .assert_code(2);
        assert_has(&outcome.stdout, "definitely lost");
    }
}

#[test]
fn an_edited_dump_reads_the_same() {
    let expected = summarize(sample_text(), &[]).assert_success().stdout;
    let marked = format!("\u{feff}{}", sample_text().replace('\n', "\r\n"));
    for contents in [
        // `Value` sorts the keys.
        serde_json::to_vec_pretty(&sample()).unwrap(),
        sample_text().replace("  ", "\t").trim_end().into(),
        sample_text()
            .replacen('{', r#"{"added_later": [{"x": "]\"["}],"#, 1)
            .into(),
        marked.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        marked.encode_utf16().flat_map(u16::to_be_bytes).collect(),
        marked
            .encode_utf16()
            .flat_map(u16::to_le_bytes)
            .chain(*b"\n")
            .collect(),
        marked.into(),
    ] {
        assert_eq!(summarize(contents, &[]).assert_success().stdout, expected);
    }
}

#[test]
fn a_folder_means_its_dumps_and_a_damaged_one_is_not_passed_over() {
    let scratch = Scratch::new();
    scratch.write("dump.json", sample_text());
    scratch.write("renamed", sample_text().replace("4242", "77"));
    scratch.write("compile_commands.json", "[]");
    scratch.write("notes.txt", "");
    let outcome = scratch
        .cli(&["summarize", ".", "dump.json"])
        .finish()
        .assert_success();
    assert_has(&outcome.stdout, "from 2 processes");
    assert_lacks(&outcome.stderr, "compile_commands");

    scratch.write("dump.9.json", "");
    let outcome = scratch.cli(&["summarize", "."]).finish().assert_code(2);
    assert_has(&outcome.stdout, "from 2 processes");
    assert_has(&outcome.stderr, "dump.9.json: the file is empty");
}

#[test]
fn a_broken_pipe_ends_quietly_and_a_full_disk_does_not() {
    let scratch = Scratch::new();
    let mut dump = sample();
    dump["modules"]
        .as_array_mut()
        .unwrap()
        .iter_mut()
        .for_each(|module| module["path"] = json!("no-file"));
    scratch.write("dump.json", dump.to_string());
    for format in ["--format=text", "--format=json"] {
        let run = |out: Stdio| {
            scratch
                .cli(&["summarize", format, "dump.json"])
                .stdout(out)
                .output()
                .unwrap()
        };
        let (_, closed) = std::io::pipe().unwrap();
        let output = run(closed.into());
        assert_eq!((output.status.code(), output.stderr), (Some(0), vec![]));

        let output = run(File::options()
            .write(true)
            .open("/dev/full")
            .unwrap()
            .into());
        assert_eq!(output.status.code(), Some(2));
        assert_has(&String::from_utf8_lossy(&output.stderr), "No space left");
    }
}
