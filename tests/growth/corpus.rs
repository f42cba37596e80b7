//! Forty small programs that were written without sight of the rules. Their labels, the folder and
//! the `holder:` lines, are model-labelled.

use super::items;
use crate::support::*;
use serde_json::Value;
use std::path::PathBuf;

/// A report that is built last looks just as a short main loop does. `docs/limits.md` says so.
const FALSE_ALARM: &str = "final_report";
/// These only compute after they have filled a table, and so briefly that the verdict is the clock's.
const TIMED: [&str; 2] = ["dictionary_trie_lookups", "packet_free_list"];

fn programs(label: &str) -> Vec<PathBuf> {
    let folder = repository()
        .join("tests/programs/growth/corpus")
        .join(label);
    let paths = folder
        .read_dir()
        .unwrap()
        .map(|entry| entry.unwrap().path());
    let paths = Vec::from_iter(paths);
    assert_eq!(paths.len(), 20);
    paths
}

fn findings(scratch: &Scratch, source: &PathBuf) -> Vec<Value> {
    scratch.compile_as(source, "app", &["-O1", "-lm"]);
    let mut gate = scratch.cli(&[
        "gate",
        "--fail-on-growth",
        "--format=json",
        "--log-file=verdict",
    ]);
    gate.args(["--", "./app"]).finish();
    let verdict: Value = serde_json::from_str(&scratch.read("verdict")).unwrap();
    assert_ne!(verdict["outcome"], "unchecked", "{source:?}");
    items(&verdict["findings"]).to_vec()
}

#[test]
fn each_holder_that_grows_is_one_finding() {
    let scratch = Scratch::new();
    for source in programs("grows") {
        let (text, mut found) = (
            std::fs::read_to_string(&source).unwrap(),
            findings(&scratch, &source),
        );
        found.retain(|finding| finding["standing"] == "fails");
        let holders = Vec::from_iter(text.lines().filter_map(|it| it.strip_prefix("// holder: ")));
        assert_eq!(found.len(), holders.len(), "{source:?}: {found:#?}");
        for holder in holders {
            let name = holder.rsplit("::").next().unwrap();
            let is_named = |it: &Value| it["holder"].as_str().unwrap_or("none").contains(name);
            assert!(found.iter().any(is_named), "{source:?}: {found:#?}");
        }
    }
}

#[test]
fn steady_programs_pass() {
    let scratch = Scratch::new();
    for source in programs("steady") {
        let (name, found) = (source.file_stem().unwrap(), findings(&scratch, &source));
        if TIMED.iter().any(|timed| name == *timed) {
            assert!(found.len() <= 1, "{name:?}: {found:#?}");
        } else {
            let failing = found.iter().filter(|it| it["standing"] == "fails");
            assert_eq!(
                failing.count(),
                usize::from(name == FALSE_ALARM),
                "{name:?}: {found:#?}"
            );
        }
    }
}
