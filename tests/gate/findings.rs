//! One finding for each cause, at the line that is at fault, in output of bounded size.

use super::{assert_has, assert_lacks, cli, gate, sample};
use crate::support::{Scratch, source};
use serde_json::{Value, json};
use std::fs;

fn findings(scratch: &Scratch, line: &str) -> Vec<Value> {
    let text = cli(scratch, &format!("gate --format=json {line}"), 1).stdout;
    let verdict: Value = serde_json::from_str(&text).unwrap();
    verdict["findings"].as_array().unwrap().clone()
}

/// Checks the lines that head the findings, and gives the findings in that order.
#[track_caller]
fn assert_heads_the_marked_lines(program: &str, flags: &[&str]) -> Vec<Value> {
    let scratch = Scratch::new();
    scratch.compile_as(program, "app", &[flags, &["-w"]].concat());
    let mut found = findings(&scratch, "-- ./app");
    found.sort_by_key(|finding| finding["line"].as_u64());
    let text = fs::read_to_string(source(program)).unwrap();
    let marked = (1..)
        .zip(text.lines())
        .filter(|(_, line)| line.ends_with("// at fault"));
    assert_eq!(
        Vec::from_iter(
            found
                .iter()
                .map(|finding| finding["line"].as_u64().unwrap())
        ),
        Vec::from_iter(marked.map(|(number, _)| number)),
        "{flags:?}"
    );
    found
}

#[test]
fn each_fault_in_c_heads_one_finding() {
    let hardened = [
        "-O3",
        "-fstack-protector-all",
        "-fno-plt",
        "-D_FORTIFY_SOURCE=2",
    ];
    for flags in [&["-O0"][..], &["-O1"], &["-O2"], &["-Os"], &hardened] {
        assert_heads_the_marked_lines("gate/causes.c", flags);
    }
}

#[test]
fn each_fault_in_cxx_heads_one_finding_that_says_what_it_is() {
    const MISSING: &str = "missing_virtual_destructor";
    for level in ["-O0", "-O2"] {
        let found = assert_heads_the_marked_lines("gate/causes.cpp", &[level]);
        let diagnoses = found
            .iter()
            .map(|it| it["diagnosis"].as_str().unwrap_or_default());
        let expected = ["", "", "", MISSING, MISSING, "", "", "", "cycle"];
        assert_eq!(Vec::from_iter(diagnoses), expected, "{level}");
    }
}

/// The sample dump, with a lost block from each of `count` call sites, the last the largest.
fn with_sites(count: u64, depth: u64) -> Scratch {
    let (scratch, mut dump) = (Scratch::new(), sample());
    let frames = (0..count + depth).map(|site| json!([1, 0x10_0000 + 16 * site]));
    let stack = |site| Vec::from_iter([0].into_iter().chain(site + 1..=site + depth));
    let record = |site| json!({"stack": site, "kind": "definite", "bytes": site + 1, "blocks": 1});
    dump["frames"] = [json!([0, 4096])].into_iter().chain(frames).collect();
    dump["stacks"] = (0..count)
        .map(|site| json!({"function": "malloc", "frames": stack(site)}))
        .collect();
    dump["host"]["records"] = (0..count).map(record).collect();
    for key in ["device", "pinned", "handles", "errors"] {
        dump.as_object_mut().unwrap().remove(key);
    }
    scratch.write("dump.json", dump.to_string());
    scratch
}

#[test]
fn the_text_has_the_largest_and_says_what_it_left_out() {
    let scratch = with_sites(30, 1);
    let text = cli(&scratch, "gate dump.json", 1).stdout;
    assert_has(text.lines().next().unwrap(), "error: 30 bytes");
    assert_eq!(text.matches(": error: ").count(), 20);
    assert_has(
        &text,
        "not shown: 10 smaller leaks; --max-findings=0 shows all",
    );
    assert_has(&text, "FAILED: 30 findings");
    assert_eq!(
        cli(&scratch, "summarize --format=brief dump.json", 0).stdout,
        text
    );
    let text = cli(&scratch, "gate --max-findings=0 dump.json", 1).stdout;
    assert_eq!(text.matches(": error: ").count(), 30);
    assert_lacks(&text, "not shown");
    assert_eq!(findings(&scratch, "dump.json").len(), 30);
}

#[test]
fn sarif_stays_within_githubs_limits() {
    // The first has too many results, and the second too many bytes.
    for (count, depth) in [(5100, 1), (2500, 30)] {
        let scratch = with_sites(count, depth);
        cli(&scratch, "gate --sarif=a.sarif dump.json", 1);
        let text = scratch.read("a.sarif");
        let run = &serde_json::from_str::<Value>(&text).unwrap()["runs"][0];
        let results = run["results"].as_array().unwrap();
        assert!(text.len() < 10_000_000 && (1000..=5000).contains(&results.len()));
        assert_eq!(results[0]["properties"]["bytes"], count);
        let left_out = count - results.len() as u64;
        assert_has(&text, &format!("{left_out} smaller findings were left out"));
    }
}

#[test]
fn junit_has_a_case_for_each_test() {
    let scratch = super::with_leaks();
    scratch.write(
        "suite",
        "./leaks --gtest_filter=A.keeps\n./leaks first=8 '--gtest_filter=A.<drops>'\n\
         ./leaks first=9 --gtest_filter=B.drops",
    );
    let text = gate(&scratch, "--junit=a.xml -- sh suite", 1);
    assert_has(&text, "In 2 tests: A.<drops>, B.drops");
    let xml = scratch.read("a.xml");
    let document = roxmltree::Document::parse(&xml).unwrap();
    let cases = document
        .descendants()
        .filter(|node| node.has_tag_name("testcase"));
    let cases = cases.map(|case| {
        let failure = case
            .first_element_child()
            .and_then(|it| it.attribute("message"));
        (
            case.attribute("name").unwrap(),
            failure.map(|message| &message[..7]),
        )
    });
    let expected = [
        ("A.<drops>", Some("8 bytes")),
        ("A.keeps", None),
        ("B.drops", Some("9 bytes")),
    ];
    assert_eq!(Vec::from_iter(cases), expected);
}
