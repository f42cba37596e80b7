//! What the driver and NVIDIA's libraries keep for themselves, and what they keep for the program.

use super::Stage;
use crate::support::{Kind, Scratch, Totals, total};

fn stage() -> Stage {
    let libraries = |scratch: &Scratch| {
        scratch.compile_library("cuda/library.cpp", "libcublas.so", &["-lcuda"]);
        scratch.compile_library("cuda/runtime.cpp", "libcudart.so", &["-lcuda"]);
    };
    Stage::with(
        "library_user.cpp",
        libraries,
        &["-lcublas", "-lcudart", "-lcuda"],
    )
}

#[test]
fn start_up_is_suppressed_and_what_lies_behind_a_handle_is_not() {
    let stage = stage();
    let (_, report) = stage.play("destroyed");
    let device = report.section("DEVICE");
    // Both libraries have a copy of this address.
    assert_eq!(
        device.total_at(&stage.line("operand"), Kind::Definite),
        total(1000, 1)
    );
    assert_eq!(device.unfreed(), total(1000, 1), "{}", report.text);
    assert_eq!(device.suppressed, total(700, 3));
    assert_eq!(report.host.unfreed(), total(0, 0), "{}", report.text);
    report.assert_contains("ERROR SUMMARY: 1 errors from 1 contexts");

    let shown = stage.scratch.summarize(&["--show-driver-noise"]);
    assert_eq!(shown.host.unfreed(), report.host.suppressed);
    assert_eq!(shown.section("DEVICE").unfreed(), total(1700, 4));
    assert!(
        shown
            .host
            .records
            .iter()
            .any(|record| record.has_functions(&["cuInit"]))
    );

    let (_, report) = stage.play("lost_handle");
    assert_eq!(
        report.host.total_at(&stage.line("create"), Kind::Definite),
        total(40, 1)
    );
    assert_eq!(
        report.section("DEVICE").total(Kind::Indirect),
        total(12_000, 2)
    );
    assert_eq!(report.section("DEVICE").suppressed, total(700, 3));
    report.assert_contains("indirectly lost: 1 handles");

    let (_, report) = stage.play("kept_handle");
    assert_eq!(report.host.total(Kind::Reachable), total(110, 2));
    assert_eq!(
        report.section("DEVICE").total(Kind::Reachable),
        total(12_000, 2)
    );
    assert_eq!(report.section("DEVICE").lost(), total(1000, 1));
}

#[test]
fn a_runtime_that_is_linked_in_is_known_by_its_names() {
    let stage = Stage::new("static_runtime.cpp");
    let (_, report) = stage.play("");
    assert_eq!(report.host.unfreed(), total(30, 1), "{}", report.text);
    assert_eq!(report.section("DEVICE").lost(), total(1000, 1));
    report.assert_contains("suppressed: 2 handles");
}

#[test]
fn the_stripped_runtime_in_cuda_bindings_is_known_by_its_file() {
    // The same code under another name is the program's own.
    for (folder, host_leaks) in [("cuda/bindings/_internal", 0), ("mine", 1)] {
        let module = format!("{folder}/runtime.cpython-311-x86_64-linux-gnu.so");
        let libraries = |scratch: &Scratch| {
            std::fs::create_dir_all(scratch.join(folder)).unwrap();
            scratch.compile_library("cuda/library.cpp", "libcublas.so", &["-lcuda"]);
            scratch.compile_library("cuda/runtime.cpp", &module, &["-s", "-lcuda"]);
        };
        let flags = ["-lcublas", &module, "-Wl,--no-as-needed", "-lcuda"];
        let (_, report) = Stage::with("library_user.cpp", libraries, &flags).play("destroyed");
        assert_eq!(
            report.host.lost(),
            total(80 * host_leaks, host_leaks),
            "{folder}"
        );
        // The module keeps a copy of the buffer's address, which holds it only for the program.
        let kind = [Kind::Definite, Kind::Reachable][host_leaks as usize];
        assert_eq!(
            report.section("DEVICE").total(kind),
            total(1000, 1),
            "{folder}"
        );
    }
}
