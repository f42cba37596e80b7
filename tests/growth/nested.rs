//! The diagnostics reach the user's own line, however many frames the C++ library puts before it.

use super::{find, items, json, passes};
use crate::support::*;

const NESTED: &str = "growth/nested.cpp";

#[test]
fn sites_and_causes_have_the_users_line_without_optimisation() {
    let scratch = Scratch::new();
    scratch.compile(NESTED, &["-O0"]);
    let run = |dump: &str, arguments: &[&str]| {
        let mut command = scratch.preloaded("./nested");
        command.envs([("LEAKSHIM_GROWTH", "1"), ("LEAKSHIM_EXPLAIN", "1")]);
        command.env("LEAKSHIM_OUT", dump).args(arguments);
        command.finish().assert_success();
    };
    run("dump.json", &[]);
    run("fixed.json", &["fixed"]);
    let report = json(&scratch, &[]);
    let in_table = "hash node -> vector of std::string -> string (101 bytes";
    let in_deque = "deque of std::string -> string (101 bytes";
    for (name, path) in [
        ("names", in_table),
        ("titles", in_table),
        ("backlog", in_deque),
    ] {
        let site = find(&report["growth"]["growing"], "stack", &marked(NESTED, name));
        let [holder] = items(&site["held_by"]) else {
            panic!("{site:#}");
        };
        let found = holder["path"].as_str().unwrap();
        assert!(
            found.starts_with(&format!("static {name} -> {path}")),
            "{found}"
        );
    }
    let lost = find(
        &report["growth"]["growing"],
        "stack",
        &marked(NESTED, "buffers"),
    );
    assert_eq!(lost["unheld"]["blocks"], 20);

    // The vector's own enlargement names the container, and is not blamed for the loss.
    for (marker, is_outgrown) in [("clear", false), ("pending", true)] {
        let mut holders = items(&report["causes"]).iter().map(|it| &it["holders"][0]);
        let holder = holders.find(|it| passes(&it["freed_at"], &marked(NESTED, marker)));
        assert_eq!(holder.expect(marker)["outgrown"], is_outgrown);
    }
    assert_eq!(scratch.dump_named("fixed.json").host.lost(), total(0, 0));

    let merged = scratch.cli(&["summarize", "."]).finish().assert_success();
    let (_, section) = merged.stdout.split_once("GROWTH SUMMARY:").unwrap();
    assert!(
        section.contains("Seen in 2 of 2 processes") && !section.contains("GROWTH SUMMARY:"),
        "{section}"
    );
}
