//! The ways to the driver, and `dlsym` for everything else.

use super::{Stage, sized};
use crate::support::{Finish, Kind, Scratch, Totals, total};

#[test]
fn every_route_is_seen_exactly_once() {
    let libraries = |scratch: &Scratch| {
        scratch.compile_library("cuda/linked_plugin.cpp", "liblinked.so", &["-lcuda"]);
        scratch.compile_library("cuda/forwarder.c", "libforwarder.so", &[]);
        scratch.compile_library("cuda/wrangler.c", "libwrangler.so", &[]);
    };
    let stage = Stage::with("routes.cpp", libraries, &[]);
    for (scene, allocs) in [
        ("own_handle", 2),
        ("default_scope", 2),
        ("next_scope", 2),
        ("programs_handle", 2),
        ("reloaded", 2),
        ("proc_address", 2),
        ("local_plugin", 1),
        ("bound_after_a_probe", 1),
        ("looked_up_after_a_probe", 2),
        ("plugins_default_scope", 1),
        ("plugins_next_scope", 1),
        ("deep_bound_lookup", 1),
        ("deep_bound_link", 1),
        ("forwarder", 2),
        ("variables", 2),
        ("per_thread_stream", 1),
    ] {
        stage
            .scratch
            .command(&stage.program)
            .arg(scene)
            .finish()
            .assert_success();
        let dump = stage.scratch.check(&stage.program, &[scene]);
        let device = dump.device.as_ref().expect(scene);
        assert_eq!(
            (device.allocs, device.total(Kind::Definite)),
            (allocs, total(1000, 1)),
            "{scene}"
        );
    }
    let dump = stage.scratch.dump();
    let stack = &dump.stacks[sized(&dump.device, 1000).stack as usize];
    assert_eq!(stack.function, "cuMemAllocAsync_ptsz");
}

#[test]
fn with_no_driver_or_a_plugins_own_every_probe_gets_its_native_answer() {
    let scratch = Scratch::new();
    scratch.compile_library(
        "cuda/probes.c",
        "liblinked.so",
        &["-DLIBRARY=linked", "-Wl,-z,now"],
    );
    scratch.compile_library("cuda/probes.c", "libopened.so", &["-DLIBRARY=opened"]);
    scratch.compile_library("cuda/wrangler.c", "libwrangler.so", &[]);
    let program = scratch.compile("cuda/probes.c", &["-llinked", "-lwrangler"]);
    let native = scratch.command(&program).finish().assert_success().stdout;
    assert_eq!(native.matches("weak: 0 0").count(), 3);
    assert_eq!(
        scratch.preloaded(&program).finish().assert_success().stdout,
        native
    );
    assert!(scratch.dump().device.is_none());

    scratch.add_driver();
    scratch.compile_library("cuda/probes.c", "libbeside.so", &["-DLIBRARY=beside"]);
    let flags = [
        "-DLIBRARY=above",
        "-Wl,--no-as-needed",
        "-lbeside",
        "-lcuda",
    ];
    scratch.compile_library("cuda/probes.c", "libabove.so", &flags);
    let [native, preloaded] = [scratch.command(&program), scratch.preloaded(&program)]
        .map(|mut command| command.arg("libabove.so").finish().assert_success().stdout);
    assert_eq!(native.matches("default cuInit: missing").count(), 3);
    assert_eq!(native.matches("default cuInit: found").count(), 2);
    assert_eq!(preloaded, native);
}

#[test]
fn uncached_turns_the_frameworks_caches_off() {
    let scratch = Scratch::new();
    let show = |options: &[&str]| {
        let mut command = scratch.cli(&[&["run"], options, &["env"]].concat());
        command
            .env("TF_GPU_ALLOCATOR", "bfc")
            .finish()
            .assert_success()
            .stdout
    };
    let (plain, uncached) = (show(&[]), show(&["--uncached"]));
    for setting in [
        "PYTORCH_NO_CUDA_MEMORY_CACHING=1",
        "TF_GPU_ALLOCATOR=cuda_malloc",
        "XLA_PYTHON_CLIENT_ALLOCATOR=platform",
        "NUMBA_CUDA_MAX_PENDING_DEALLOCS_COUNT=0",
    ] {
        assert!(
            uncached.lines().any(|line| line == setting) && !plain.contains(setting),
            "{setting}"
        );
    }
}
