//! A mock of PyTorch's CUDA cache. tests/peers/pool-clients plays the same scenes on real releases.

use super::{by_kind, gate};
use crate::support::{Finish, Kind, Scratch, Totals, marked, source, total};
use std::path::PathBuf;

const SOURCE: &str = "pools/tensors.cpp";
const MIB: u64 = 1 << 20;

/// The program is linked with the cache, or else loads it privately.
fn build(is_linked: bool) -> (Scratch, PathBuf) {
    let scratch = Scratch::new();
    scratch.add_driver();
    scratch.compile_library("pools/mock/c10.cpp", "libc10.so", &[]);
    // As in a wheel, it has no source lines that could take the blame.
    let flags = ["-g0", "-lc10", "-lcuda"];
    scratch.compile_library("pools/mock/c10_cuda.cpp", "libc10_cuda.so", &flags);
    let include = format!("-I{}", source("pools/mock").display());
    let flags = [&include, "-lc10_cuda", "-lc10", "-lcuda"];
    let program = match is_linked {
        true => scratch.compile(SOURCE, &flags),
        false => {
            scratch.compile_library(SOURCE, "libtensors.so", &flags);
            scratch.compile("pools/loader.c", &[])
        }
    };
    (scratch, program)
}

#[test]
fn each_tensor_has_its_own_verdict_and_the_profiler_still_hears_of_it() {
    let none = total(0, 0);
    let (scratch, program) = build(false);
    let play = |scene| {
        let [native, checked] = [scratch.command(&program), scratch.preloaded(&program)]
            .map(|mut command| command.arg(scene).finish().assert_success().stdout);
        assert!(
            checked == native && !native.contains(" 0 calls"),
            "{checked}"
        );
        assert!(scratch.dump().incomplete.is_empty());
        scratch.dump().device.unwrap()
    };
    let expected = [none, total(4096, 1), none, total(2 * MIB - 4096, 2)];
    assert_eq!(by_kind(&play("lost")), expected);
    let report = scratch.summarize(&[]);
    let at = |marker, kind| (report.section("DEVICE")).total_at(&marked(SOURCE, marker), kind);
    assert_eq!(at("lost", Kind::Indirect), total(4096, 1));
    assert_eq!(at("kept", Kind::Reachable), total(8192, 1));

    let expected = [none, none, none, total(2 * MIB, 2)];
    assert_eq!(by_kind(&play("freed")), expected);
    let expected = [total(20 * MIB, 1), none, none, none];
    assert_eq!(by_kind(&play("dropped")), expected);
    assert_eq!(play("emptied").unfreed(), none);
    let device = scratch.check(&program, &["threads"]).device.unwrap();
    assert!(device.allocs > 2000 && device.lost() == none);
}

#[test]
fn kept_tensors_are_one_finding_and_a_failure_shows_who_has_the_memory() {
    let (scratch, program) = build(true);
    for scene in ["growing", "growing_large"] {
        let text = gate(&scratch, &program, scene, 1);
        let line = format!("tensors.cpp:{}", marked(SOURCE, "loss").number);
        assert!(text.contains(&line) && text.contains("history"), "{text}");
    }
    for scene in ["steady", "cached"] {
        gate(&scratch, &program, scene, 0);
    }

    for growth in ["0", "1"] {
        let mut command = scratch.preloaded(&program);
        command.arg("out_of_memory").env("LEAKSHIM_GROWTH", growth);
        command.finish().assert_success();
        let dump = scratch.dump();
        let failure = dump.pressure.last().unwrap();
        let sites = Vec::from_iter(failure.state.sites.iter().map(|site| site.live.bytes));
        assert_eq!(sites, [900 * MIB, 40 * MIB]);
        let report = scratch.summarize(&[]);
        report.assert_contains("A device allocation of 104,857,600 bytes failed");
        report.assert_contains("943,718,400 bytes in 9 blocks from ");
    }
}
