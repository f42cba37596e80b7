//! Handles and memory whose end is not one call of the program's.

use super::resources::unreleased;
use super::{Stage, sized};
use crate::support::{Dump, Kind, Report, Totals, total};
use leakshim_schema::Resource::{self, *};

/// The scene leaves these and the primary context, and its twin leaves only the context.
#[track_caller]
fn play(stage: &Stage, scene: &str, expected: &[(Resource, u64, Kind)]) -> (Dump, Report) {
    let left = |dump: &Dump| {
        assert_eq!(dump.errors, []);
        let mut all = unreleased(dump);
        all.retain(|(resource, ..)| *resource != PrimaryContext);
        all
    };
    let twin = stage.scratch.check(&stage.program, &[scene, "release"]);
    assert_eq!(left(&twin), [], "{scene}");
    let (dump, report) = stage.play(scene);
    assert_eq!(left(&dump), expected, "{scene}");
    (dump, report)
}

#[track_caller]
fn assert_handle_at(stage: &Stage, report: &Report, marker: &str) {
    let line = stage.line(marker);
    report.assert_contains(&format!("({}:{})", line.file, line.number));
}

#[test]
fn graphs_pass_their_memory_on() {
    let stage = Stage::new("ownership.cpp");
    let memory = |bytes| (GraphMemory, bytes, Kind::Definite);
    let (_, report) = play(
        &stage,
        "child_graphs",
        &[memory(1000), (Graph, 0, Kind::Definite)],
    );
    assert_handle_at(&stage, &report, "cloned");

    play(&stage, "update", &[memory(2000)]);

    let (_, report) = play(&stage, "recapture", &[memory(1000)]);
    let device = report.section("DEVICE");
    assert_eq!(
        device.total_at(&stage.line("recaptured"), Kind::Definite),
        total(1000, 1)
    );
    let guarded = stage.play_on(
        ("STAND_IN_CUDA_POOLS", "1"),
        ["both", "1"],
        &["recapture", "release"],
    );
    assert!(guarded.incomplete.is_empty() && guarded.errors.is_empty());
}

#[test]
fn only_the_programs_references_to_a_user_object_count() {
    let stage = Stage::new("ownership.cpp");
    let (_, report) = play(&stage, "user_objects", &[(UserObject, 0, Kind::Definite)]);
    assert_handle_at(&stage, &report, "shared");
}

#[test]
fn a_texture_is_known_by_its_context_and_is_possibly_lost() {
    let stage = Stage::new("ownership.cpp");
    let (_, report) = play(&stage, "textures", &[(TextureObject, 0, Kind::Possible)]);
    assert_handle_at(&stage, &report, "second-texture");
    report.assert_contains("(device 1) [texture object, reclaimed]");
}

#[test]
fn mappings_keep_multicast_objects_and_the_memory_of_arrays() {
    let stage = Stage::new("ownership.cpp");
    let kept = [Reservation, Mapping, Multicast].map(|handle| (handle, 0, Kind::Reachable));
    play(&stage, "multicast", &kept);

    let expected = [
        (Physical, 4 << 20, Kind::Reachable),
        (Physical, 8 << 20, Kind::Definite),
        (Array, 0, Kind::Reachable),
        (Array, 0, Kind::Definite),
    ];
    play(&stage, "sparse_arrays", &expected);
}

#[test]
fn pools_and_physical_memory_on_the_host_are_pinned_and_hold_blocks() {
    let stage = Stage::new("host_memory.cpp");
    let dump = stage.scratch.check(&stage.program, &[]);
    let pinned = [1000, 2000, 4000, 2 << 20].map(|bytes| sized(&dump.pinned, bytes).kind);
    let [held, lost] = [Kind::Reachable, Kind::Definite];
    assert_eq!(pinned, [held, lost, held, held]);
    assert_eq!(sized(&dump.device, 3000).kind, held, "the managed pool's");
    let inside = [1001, 2001, 3001, 4001, 5001].map(|bytes| sized(&dump.device, bytes).kind);
    assert_eq!(inside, [held, Kind::Indirect, held, held, held]);
    let report = stage.scratch.summarize(&[]);
    assert_eq!(report.host.total(held), total(15_005, 5));

    // A fill of the host pools' blocks would fail, and leave the check incomplete.
    for settings in [super::PLAIN, ["both", "1"]] {
        let twin = stage.play_on(("STAND_IN_CUDA_POOLS", "1"), settings, &["release"]);
        assert_eq!(unreleased(&twin), [(PrimaryContext, 0, held)]);
        assert!(
            twin.incomplete.is_empty() && twin.errors.is_empty(),
            "{:?}",
            twin.incomplete
        );
        assert_eq!(twin.pinned.unwrap().frees, 4);
    }
}
