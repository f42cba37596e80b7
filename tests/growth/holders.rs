//! The paths from roots to growing and still reachable blocks.

use super::{find, items, json};
use crate::support::*;
use serde_json::Value;

const HOLDERS: &str = "growth/holders.cpp";
const CACHED: &str = "static remember()::entries -> map node -> Entry -> 1,000 bytes, 100 times";

fn run(scratch: &Scratch, ending: &str) -> Value {
    let mut command = scratch.preloaded("./holders");
    command
        .arg(ending)
        .env("LEAKSHIM_GROWTH", "1")
        .finish()
        .assert_code(3);
    json(scratch, &["--show-leak-kinds=all"])
}

#[track_caller]
fn chief_holder<'a>(sites: &'a Value, marker: &str) -> &'a str {
    let site = find(sites, "stack", &marked(HOLDERS, marker));
    site["held_by"][0]["path"].as_str().unwrap_or("nothing")
}

#[test]
fn every_kind_of_root_is_named_with_and_without_optimisation() {
    let scratch = Scratch::new();
    for level in ["-O0", "-O2"] {
        scratch.compile(HOLDERS, &[level]);
        let report = run(&scratch, "return");
        let holder = |marker| chief_holder(&report["growth"]["growing"], marker);
        assert_eq!(holder("payload"), CACHED);
        assert_eq!(holder("chain"), "global chain -> 8 bytes, 100 times");
        assert_eq!(holder("table"), "static table -> 300 bytes, 100 times");
        assert_eq!(
            holder("recent"),
            "thread-local recent of the main thread -> list node (24 bytes, 100 times)"
        );
        assert!(
            holder("seen").starts_with("the stack of thread ")
                && holder("seen").contains("(collector)")
        );
        assert!(holder("mapped").starts_with("the mapping at 0x"));
        assert_eq!(holder("lost"), "nothing");
        assert_eq!(
            chief_holder(&report["heap"]["records"], "chain"),
            holder("chain")
        );
    }
    let text = scratch.summarize(&[]).text;
    let (_, section) = text.split_once("GROWTH SUMMARY:").unwrap();
    assert!(section.contains("Holder 1 of 6: static remember()::entries keeps growing, by 1,"));
    assert!(section.contains(CACHED) && section.matches("SUMMARY:").count() == 1);
}

#[test]
fn a_plugins_thread_local_is_not_put_down_to_libcs_list_of_destructors() {
    const PLUGIN: &str = "growth/plugin.cpp";
    let scratch = Scratch::new();
    scratch.compile_library(PLUGIN, "libplugin.so", &["-DPLUGIN"]);
    let mut command = scratch.preloaded(scratch.compile(PLUGIN, &[]));
    command
        .env("LEAKSHIM_GROWTH", "1")
        .finish()
        .assert_success();
    let report = json(&scratch, &[]);
    let site = find(
        &report["growth"]["growing"],
        "stack",
        &marked(PLUGIN, "kept"),
    );
    assert_eq!(
        site["held_by"][0]["root"],
        "thread-local data of the main thread"
    );
}

#[test]
fn growth_is_judged_before_static_destructors_however_the_program_ends() {
    let scratch = Scratch::new();
    scratch.compile(HOLDERS, &[]);
    for (ending, is_before_exit) in [("return", true), ("exit", true), ("_exit", false)] {
        let report = run(&scratch, ending);
        assert_eq!(
            chief_holder(&report["growth"]["growing"], "payload"),
            CACHED
        );
        assert_eq!(report["growth"]["is_before_exit"], is_before_exit);
        assert!(items(&report["notes"]).is_empty());
    }
    // libc's own call of `exit` passes no hook.
    let report = run(&scratch, "error");
    assert!(
        report["notes"][0]
            .as_str()
            .unwrap()
            .contains("after the static destructors")
    );
}

#[test]
fn a_stripped_program_has_the_same_stacks_with_growth_as_without() {
    let scratch = Scratch::new();
    scratch.compile(HOLDERS, &["-s"]);
    let [plain, watched] = ["0", "1"].map(|growth| {
        let mut command = scratch.preloaded("./holders");
        command
            .arg("return")
            .env("LEAKSHIM_GROWTH", growth)
            .finish()
            .assert_code(3);
        let report = json(&scratch, &[]);
        let frames = items(&report["heap"]["records"][0]["stack"]).iter();
        Vec::from_iter(frames.map(|frame| frame["offset"].clone()))
    });
    assert_eq!(plain, watched);
}

#[test]
fn a_damaged_path_is_refused_rather_than_followed() {
    let scratch = Scratch::new();
    scratch.compile(HOLDERS, &[]);
    run(&scratch, "return");
    let mut dump = scratch.dump();
    dump.holders[0].from = leakshim_schema::HeldFrom::Blocks(0);
    scratch.write("dump.json", serde_json::to_string(&dump).unwrap());
    let outcome = scratch
        .cli(&["summarize", "dump.json"])
        .finish()
        .assert_code(2);
    assert!(
        outcome.stderr.contains("holder index 0"),
        "{}",
        outcome.stderr
    );
}
