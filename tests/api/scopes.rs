//! The names of tests, as the dump gives them.

use super::Stage;
use crate::support::{Dump, Finish, Kind, Totals, marked, total};
use leakshim_schema::{Heap, Record, StackIndex};

/// Empty if the stack names no test.
fn name_of(dump: &Dump, stack: StackIndex) -> &str {
    let scope = dump.stacks[stack as usize].scope;
    scope.map_or("", |scope| &dump.scopes[scope as usize])
}

/// Each record's bytes and test, the smallest first.
fn names<'a>(dump: &'a Dump, heap: &Heap) -> Vec<(u64, &'a str)> {
    let named = |record: &Record| (record.bytes, name_of(dump, record.stack));
    let records = heap.records.iter().filter(|it| it.cuda.origin.is_none());
    let mut names = Vec::from_iter(records.map(named));
    names.sort_unstable();
    names
}

#[test]
fn a_block_names_the_innermost_scope_on_every_path() {
    let stage = Stage::new("scopes.cpp");
    for manner in ["", "busy"] {
        let dump = stage.scratch.check(&stage.program, &["nesting", manner]);
        assert_eq!(dump.scopes, ["outer", "inner", "clean"]);
        let expected = ["", "outer", "inner", "", "", "outer", "", "inner"];
        assert_eq!(
            names(&dump, &dump.host),
            Vec::from_iter((1..).zip(expected))
        );
        assert_eq!(dump.notes, [""; 0]);

        let dump = stage.scratch.check(&stage.program, &["routes", manner]);
        let mut expected = vec![(11, ""), (12, ""), (13, "first"), (15, "first")];
        expected.extend([16, 17, 18, 19, 20, 5000, 1 << 20].map(|size| (size, "second")));
        assert_eq!(names(&dump, &dump.host), expected, "{manner}");
        assert_eq!(
            dump.host.lost(),
            total(12 + 17 + 18 + 19 + 20 + 5000 + (1 << 20), 7)
        );
    }
}

#[test]
fn resources_and_errors_name_their_tests() {
    let dump = Stage::new("scopes.cpp").play("driver");
    for (heap, unit) in [(&dump.device, 100), (&dump.pinned, 10), (&dump.handles, 0)] {
        let mut found = names(&dump, heap.as_ref().unwrap());
        // The context is a handle too.
        found.retain(|&entry| entry != (0, ""));
        assert_eq!(found, [(unit, "test 1"), (2 * unit, "test 2")]);
    }
    let stacks = dump
        .errors
        .iter()
        .map(|it| [it.stack, it.allocated_at.unwrap()]);
    assert_eq!(
        Vec::from_iter(stacks.map(|pair| pair.map(|stack| name_of(&dump, stack)))),
        [["releases", "test 1"], ["releases", "test 2"]]
    );
}

#[test]
fn any_name_leaves_a_dump_that_can_be_read() {
    let stage = Stage::new("scopes.cpp");
    let (dump, long) = (stage.play("odd_names"), "x".repeat(16 << 10));
    let expected = [(1, &long[..]), (2, "caf\u{fffd} \"\n")];
    assert_eq!(names(&dump, &dump.host), expected);
    assert_eq!(stage.scratch.summarize(&[]).host.lost(), total(3, 2));

    let dump = stage.play("too_many_names");
    assert_eq!(names(&dump, &dump.host), [(1, ""), (2, "outer")]);
    assert!(dump.stacks.iter().all(|stack| stack.frames.len() > 3));
    assert!(dump.notes[0].contains("the name of every test"));
}

#[test]
fn a_forked_child_goes_on_in_its_parents_scopes() {
    let stage = Stage::new("scopes.cpp");
    let pid = stage.play_with("forks", &[]).stdout;
    let parent = stage.scratch.dump();
    assert_eq!(parent.scopes, ["before", "forking"]);
    assert_eq!(
        names(&parent, &parent.host),
        [(1, "before"), (5, "forking")]
    );
    let child = stage.scratch.dump_named(format!("dump.{pid}.json"));
    let expected = [(1, "before"), (2, "forking"), (3, "before"), (4, "child")];
    assert_eq!(names(&child, &child.host), expected);
}

#[test]
fn the_last_test_of_a_large_suite_has_its_stack_and_its_name() {
    let stage = Stage::new("scopes.cpp");
    let dump = stage.play("large_suite");
    assert_eq!((dump.scopes.len(), dump.notes.len()), (20_000, 0));
    let expected = [(77, "test 20000"), (3_200_000, "")];
    assert_eq!(names(&dump, &dump.host), expected);
    let report = stage.scratch.summarize(&[]);
    let record = report.host.largest(Kind::Definite);
    assert!(record.passes(&marked("api/scopes.cpp", "last")));
    assert!(record.has_functions(&["lose_in_last_test", "large_suite"]));
    assert!(record.functions().contains(&"run"));
}

#[test]
fn scopes_change_no_record_and_no_verdict_on_growth() {
    let stage = Stage::new("scopes.cpp");
    let [named, unnamed] = ["labeled", "unnamed"].map(|manner| {
        let mut command = stage.scratch.preloaded(&stage.program);
        command.args(["steady_work", manner]);
        command
            .env("LEAKSHIM_GROWTH", "1")
            .finish()
            .assert_success();
        let dump = stage.scratch.dump();
        assert_eq!(dump.scopes.is_empty(), manner == "unnamed");
        let (records, is_definite) = (&dump.host.records, |it: &&Record| it.kind == Kind::Definite);
        let definite = Vec::from_iter(records.iter().filter(is_definite).map(|it| it.stack));
        let owners = Vec::from_iter(records.iter().filter_map(|record| record.owner));
        assert!(!owners.is_empty() && owners.iter().all(|owner| definite.contains(owner)));
        let report = stage.scratch.summarize(&["--show-leak-kinds=all"]);
        let records = report.host.records.iter();
        let records = Vec::from_iter(records.map(|record| format!("{record:?}")));
        let growing = report
            .text
            .lines()
            .filter_map(|it| it.split_once("== Holder "));
        let growing = growing.map(|(_, headline)| headline.to_owned());
        let errors: u64 = dump.errors.iter().map(|error| error.count).sum();
        (records, Vec::from_iter(growing), errors)
    });
    assert_eq!(named, unnamed);
    assert_eq!((named.0.len(), named.1.len(), named.2), (5, 1, 400));
}
