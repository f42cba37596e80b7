//! Known leaks pass, through every change that leaves them the same leaks.

use super::{assert_has, assert_lacks, cli, gate, sample, with_leaks};
use crate::support::{Scratch, repository, source};
use std::fs;

fn sample_of(version: u32) -> String {
    fs::read_to_string(repository().join(format!("tests/samples/baseline-v{version}.txt"))).unwrap()
}

fn sample_text() -> String {
    sample_of(1)
}

#[test]
fn only_new_and_larger_leaks_fail_and_those_gone_are_listed() {
    let scratch = with_leaks();
    gate(
        &scratch,
        "--write-baseline=known -- ./leaks first=40 wrapped_one=10",
        0,
    );
    let judge = |acts: &str, status| {
        gate(
            &scratch,
            &format!("--baseline=known -- ./leaks {acts}"),
            status,
        )
    };
    assert_has(&judge("first=40 wrapped_one=10", 0), "2 in the baseline");
    let text = judge("first=39", 0);
    assert_has(
        &text,
        "gone since the baseline: host lost: 10 bytes in 1 blocks",
    );
    assert_has(
        &judge("first=41", 1),
        "Larger: one process has 41 bytes in 1 blocks",
    );
    assert_has(&judge("first=20 first=20", 1), "Larger");

    let text = judge("first=40 second=1", 1);
    assert_has(&text, "New: it is not in the baseline");
    assert_lacks(&text, "40 bytes");
    // A fix elsewhere makes no room, even behind the same wrapper.
    judge("second=40", 1);
    judge("wrapped_two=10", 1);
}

#[test]
fn another_program_or_test_is_new_but_other_arguments_are_not() {
    let scratch = with_leaks();
    scratch.compile_as("gate/leaks.c", "other", &[]);
    gate(
        &scratch,
        "--write-baseline=known -- ./leaks first=40 --gtest_filter=A.b",
        0,
    );
    assert_has(&scratch.read("known"), "  program leaks\n  test A.b\n");
    for (command, status) in [
        ("./leaks --seed=2 first=40 --gtest_filter=A.b", 0),
        ("./leaks first=40 --gtest_filter=A.c", 1),
        ("./leaks first=40", 1),
        ("./other first=40 --gtest_filter=A.b", 1),
    ] {
        gate(&scratch, &format!("--baseline=known -- {command}"), status);
    }
}

#[test]
fn an_upgrade_keeps_comments_and_records_nothing_new() {
    let scratch = with_leaks();
    scratch.compile_as("gate/leaks.c", "other", &[]);
    let old = "leakshim-baseline 1\n\n# Ticket 7\nhost lost: 40 bytes in 1 blocks # since March\n\
               at malloc\nby block (case.h)\nby first (leaks.c)\nby call_padded (case.h)\nby run (case.h)\n\
               # Last words\n";
    scratch.write("known", old);
    gate(&scratch, "--baseline=known -- ./other first=40", 0);
    for options in ["-q", "--max-bytes=1K"] {
        let line = format!("{options} --upgrade-baseline=known -- ./leaks first=40 second=1");
        assert_has(&gate(&scratch, &line, 1), "known was not upgraded");
        assert_eq!(scratch.read("known"), old);
    }
    gate(&scratch, "--upgrade-baseline=known -- ./leaks first=40", 0);
    let new = scratch.read("known");
    assert!(new.starts_with("leakshim-baseline 2\n"), "{new}");
    assert_has(
        &new,
        "# Last words\n\n# Ticket 7\n# since March\nhost lost: 40 bytes",
    );
    gate(&scratch, "--baseline=known -- ./leaks first=40", 0);
    gate(&scratch, "--baseline=known -- ./other first=40", 1);
    // Files of both versions may be joined.
    scratch.write("known", new + old);
    gate(&scratch, "--baseline=known -- ./other first=40", 0);
}

#[test]
fn more_processes_are_no_growth_and_a_budget_covers_only_the_excess() {
    let scratch = with_leaks();
    gate(&scratch, "--write-baseline=known -- ./leaks first=1000", 0);
    scratch.write("twice", "./leaks first=1000; ./leaks first=1000");
    gate(&scratch, "--baseline=known -- sh twice", 0);
    gate(
        &scratch,
        "--baseline=known --max-bytes=15 -- ./leaks first=1010 second=5",
        0,
    );
    gate(
        &scratch,
        "--baseline=known --max-bytes=14 -- ./leaks first=1010 second=5",
        1,
    );
}

#[test]
fn a_baseline_survives_moved_lines_another_checkout_and_other_flags() {
    let scratch = Scratch::new();
    let text = fs::read_to_string(source("gate/containers.cpp")).unwrap();
    let build = |folder: &str, lines: usize, flags: &[&str]| {
        fs::create_dir(scratch.join(folder)).unwrap();
        let path = scratch.write(
            format!("{folder}/containers.cpp"),
            "\n".repeat(lines) + &text,
        );
        scratch.compile_as(path, format!("{folder}/app"), flags);
    };
    build("old", 0, &[]);
    build("moved", 7, &["-no-pie"]);
    build("debug", 3, &["-O0"]);
    gate(&scratch, "--write-baseline=known -- old/app mismatch", 0);
    gate(&scratch, "--write-baseline=again -- moved/app mismatch", 0);
    assert_eq!(scratch.read("known"), scratch.read("again"));
    assert_has(
        &scratch.read("known"),
        "by model::Cache::fill (containers.cpp)\n",
    );
    assert_lacks(&scratch.read("known"), "std::");
    for app in ["moved/app", "debug/app"] {
        assert_lacks(
            &gate(&scratch, &format!("--baseline=known -- {app} mismatch"), 0),
            "gone",
        );
    }
    gate(&scratch, "--write-baseline=known -- old/app", 0);
    assert_has(
        &gate(&scratch, "--baseline=known -- old/app mismatch", 1),
        "Mismatched free",
    );
}

#[test]
fn a_baseline_survives_tail_calls_and_made_up_names() {
    let scratch = Scratch::new();
    let builds = [
        ("plain", &["-O0"][..]),
        ("optimised", &[]),
        ("edited", &["-DEDITED"]),
    ];
    for (app, flags) in builds {
        fs::create_dir(scratch.join(app)).unwrap();
        scratch.compile_as("gate/rebuilt.cpp", format!("{app}/app"), flags);
        let options = format!("--out={app}.json --write-baseline={app}.txt");
        gate(&scratch, &format!("{options} -- {app}/app"), 0);
    }
    scratch.compile_as("gate/rebuilt.cpp", "app", &["-DEDITED", "-DSIZE=5"]);
    for (old, _) in builds {
        for (new, _) in builds {
            let line = format!("gate --baseline={old}.txt {new}.json");
            assert_lacks(&cli(&scratch, &line, 0).stdout, "gone");
        }
        // Only the same total vouches for sites that were joined, split or renumbered.
        let text = gate(
            &scratch,
            &format!("--baseline={old}.txt -- edited/app more"),
            1,
        );
        assert_has(&text, "in table()");
    }
    let text = gate(&scratch, "--baseline=optimised.txt -- ./app", 1);
    assert_has(&text, "in DOCTEST_ANON_FUNC_6()");
}

#[test]
fn a_known_error_does_not_cover_another_behind_the_same_library_frames() {
    let scratch = Scratch::new();
    scratch.compile("gate/shared_arrays.cpp", &["-O0"]);
    gate(&scratch, "--write-baseline=known -- ./shared_arrays", 0);
    scratch.write(
        "old.supp",
        "{\nold\nMemcheck:Free\n...\nfun:*old_mistake*\n}",
    );
    for option in ["--baseline=known", "--suppressions=old.supp"] {
        gate(&scratch, &format!("{option} -- ./shared_arrays"), 0);
        let text = gate(&scratch, &format!("{option} -- ./shared_arrays both"), 1);
        assert_has(&text, "in new_mistake()");
        assert_lacks(&text, "old_mistake");
    }
}

#[test]
fn a_stripped_program_is_known_by_its_file() {
    let scratch = Scratch::new();
    scratch.compile("gate/leaks.c", &["-s"]);
    gate(&scratch, "--write-baseline=known -- ./leaks first=40", 0);
    scratch.compile("gate/leaks.c", &["-s", "-O1"]);
    gate(&scratch, "--baseline=known -- ./leaks first=40", 0);
    gate(&scratch, "--baseline=known -- ./leaks first=40 second=1", 1);
}

#[test]
fn version_2_is_written_and_each_version_is_read_however_an_editor_saves_it() {
    let scratch = Scratch::new();
    scratch.write("dump.json", sample().to_string());
    cli(&scratch, "gate --write-baseline=known dump.json", 0);
    assert_eq!(scratch.read("known"), sample_of(2));
    for text in [sample_of(1), sample_of(2)] {
        assert_every_variant_passes(&scratch, &text);
    }
}

fn assert_every_variant_passes(scratch: &Scratch, text: &str) {
    let utf16 = "\u{feff}".encode_utf16().chain(text.encode_utf16());
    for variant in [
        text.into(),
        format!("\u{feff}{}", text.replace('\n', " \r\n")).into_bytes(),
        text.replace('\n', "\r").into_bytes(),
        text.replace(' ', "\t").trim_end().into(),
        text.replace("\n\n", "\n# A ticket\n")
            .replace("  ", "")
            .into_bytes(),
        text.replace("16384", "16,384")
            .replace("1 blocks", "1 block # why")
            .into_bytes(),
        (text.replace("16384", "1") + text).into_bytes(),
        utf16.flat_map(u16::to_le_bytes).collect(),
    ] {
        scratch.write("known", variant);
        assert_lacks(
            &cli(scratch, "gate --baseline=known dump.json", 0).stdout,
            "gone",
        );
    }
}

#[test]
fn a_mistake_names_its_line_and_the_command_is_not_run() {
    let (scratch, text) = (Scratch::new(), sample_text());
    for (contents, complaint) in [
        (String::new(), "known:1: not a baseline"),
        (sample().to_string(), "known:1: not a baseline"),
        (
            text.replace("baseline 1", "baseline 3"),
            "known:1: the baseline has format version 3",
        ),
        (
            text.replace("baseline 1", "baseline 2"),
            "known:4: this entry has no \"program\" line",
        ),
        (
            sample_of(2).replace("baseline 2", "baseline 1"),
            "known:7: \"program\" belongs",
        ),
        (
            text.replacen("\n\n", "\n<<<<<<< HEAD\n", 1),
            "known:3: a merge conflict",
        ),
        (
            text.replacen("\n\n", "\nhost lost: 1,5 bytes in 1 blocks\n", 1),
            "known:3: expected",
        ),
        (
            text.replacen("\n\n", "\nhost lost: 1 bytes in 1 blocks\n", 1),
            "known:3: this entry",
        ),
        (
            text.replacen("\n\n", "\nby f (a.c)\n", 1),
            "known:3: an entry is",
        ),
    ] {
        scratch.write("known", contents);
        assert_has(
            &gate(&scratch, "--baseline=known -- touch ran", 2),
            complaint,
        );
    }
    assert_has(
        &gate(&scratch, "--baseline=absent -- touch ran", 2),
        "absent: No such file",
    );
    assert_eq!(scratch.files(), ["known"]);
}

#[test]
fn writing_never_destroys_another_file_or_records_a_broken_run() {
    let scratch = with_leaks();
    scratch.write("notes", "mine");
    assert_has(
        &gate(&scratch, "--write-baseline=notes -- ./leaks", 2),
        "not a baseline",
    );
    assert_eq!(scratch.read("notes"), "mine");
    scratch.write("known", sample_text());
    for act in ["exit=1", "signal=9"] {
        let text = gate(
            &scratch,
            &format!("--write-baseline=known -- ./leaks {act}"),
            2,
        );
        assert_has(&text, "known was not written");
        assert_eq!(scratch.read("known"), sample_text());
    }
    // With both options, the old file judges.
    gate(
        &scratch,
        "--baseline=known --write-baseline=new -- ./leaks first=1",
        1,
    );
    gate(&scratch, "--baseline=new -- ./leaks first=1", 0);
}
