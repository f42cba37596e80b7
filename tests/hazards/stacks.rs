use super::{PLANTED, Stage, assert_loses};
use crate::support::Kind;

const SCENES: [(&str, &[&str]); 9] = [
    (
        "signal_frame",
        &["plant", "on_signal", "interrupted", "signal_frame", "main"],
    ),
    (
        "alternate_stack",
        &[
            "plant",
            "on_signal",
            "interrupted",
            "alternate_stack",
            "main",
        ],
    ),
    (
        "during_exception",
        &["plant", "cleans_up", "during_exception", "main"],
    ),
    (
        "generated_code",
        &["from_generated_code", "???", "generated_code", "main"],
    ),
    ("huge_frame", &["plant", "huge_frame", "main"]),
    ("deep_recursion", &["plant", "recurse", "recurse"]),
    (
        "many_similar_stacks",
        &["plant", "many_similar_stacks", "main"],
    ),
    // The reference unwinder stops at the first of these, and crashes on the second.
    (
        "frame_pointer_only",
        &["plant", "no_tables", "frame_pointer_only", "main"],
    ),
    ("misleading_tables", &["plant", "wrong_tables"]),
];

#[track_caller]
fn assert_stack(stage: &Stage, functions: &[&str]) {
    let report = stage.scratch.summarize(&["--num-callers=30"]);
    let record = report.host.largest(Kind::Definite);
    assert!(
        record.has_functions(functions),
        "{:?} lacks {functions:?}",
        record.functions()
    );
}

#[test]
fn millions_of_stacks_leave_room_for_a_later_one() {
    let stage = Stage::new("stacks.cpp");
    let dump = stage.finds_planted("millions_of_stacks");
    assert!(
        dump.notes[0].ends_with("cut to 12 callers"),
        "{:?}",
        dump.notes
    );
    assert_stack(&stage, &["plant", "recurse", "millions_of_stacks", "main"]);
}

#[test]
fn recursion_uses_up_no_ids_and_a_rare_stack_stays_whole() {
    let stage = Stage::new("stacks.cpp");
    let dump = stage.finds_planted("millions_of_recursive_stacks");
    assert_eq!(dump.notes, [""; 0]);
    let callers = [&["plant"][..], &["recurse"; 20], &["main"]].concat();
    assert_stack(&stage, &callers);
}

#[test]
fn stacks_pass_through_unusual_frames() {
    let stage = Stage::new("stacks.cpp");
    for (scene, functions) in SCENES {
        stage.finds_planted(scene);
        assert_stack(&stage, functions);
    }
}

#[test]
fn the_reference_unwinder_agrees() {
    let stage = Stage::new("stacks.cpp");
    for (scene, _) in &SCENES[..8] {
        let dump = stage.compare(scene, &[("LEAKSHIM_UNWIND", "verify")]);
        let verification = dump.verification.unwrap();
        assert!(
            verification.stacks > 0 && verification.disagreements == 0,
            "{scene}: {verification:?}"
        );
    }
    let (scene, functions) = SCENES[0];
    assert_loses(
        &stage.compare(scene, &[("LEAKSHIM_UNWIND", "reference")]),
        PLANTED,
        scene,
    );
    assert_stack(&stage, functions);
}

#[test]
fn the_depth_counts_callers() {
    let stage = Stage::new("stacks.cpp");
    for (setting, callers) in [("", 50), ("1", 1), ("500", 500)] {
        let dump = stage.compare("deep_recursion", &[("LEAKSHIM_DEPTH", setting)]);
        let lost = dump
            .host
            .records
            .iter()
            .find(|record| record.kind == Kind::Definite);
        assert_eq!(
            dump.stacks[lost.unwrap().stack as usize].frames.len(),
            1 + callers
        );
    }
}

#[test]
fn a_first_allocation_needs_little_stack() {
    Stage::new("stacks.cpp").finds_planted("tiny_stack");
}
