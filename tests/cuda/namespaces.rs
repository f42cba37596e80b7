//! `dlmopen`, which NVIDIA's libraries may use for themselves and the program may not.

use super::{PLAIN, Stage};
use crate::support::{Scratch, Totals, total};

fn stage() -> Stage {
    let libraries = |scratch: &Scratch| {
        for name in ["libcudnn.so", "libplugin.so"] {
            scratch.compile_library("cuda/namespace_library.c", name, &[]);
        }
    };
    Stage::with("namespaces.cpp", libraries, &["-lcudnn", "-lcuda"])
}

#[test]
fn nvidias_namespaces_and_failed_calls_leave_the_check_complete() {
    let stage = stage();
    for scene in ["by_library", "failing"] {
        let (dump, report) = stage.play(scene);
        assert_eq!(report.host.lost(), total(24, 1), "{scene}: {}", report.text);
        let is_said = |note: &String| note.contains("NVIDIA's code called dlmopen");
        assert!(dump.notes.iter().any(is_said), "{scene}");
    }
}

#[test]
fn the_programs_code_in_another_namespace_never_passes_as_checked() {
    let stage = stage();
    for scene in [
        "by_program",
        "by_callback",
        "into_librarys_namespace",
        "failing_then_loading",
    ] {
        let dump = stage.play_on(("STAND_IN_CUDA_POOLS", "1"), PLAIN, &[scene]);
        let is_said = matches!(&dump.incomplete[..], [reason] if reason.contains("dlmopen"));
        assert!(is_said, "{scene}: {:?}", dump.incomplete);
    }
}
