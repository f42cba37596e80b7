//! What differs between glibcs and kernels. `scripts/systems` runs these on each.

use super::{PLANTED, Stage, assert_loses};
use crate::support::{Finish, Kind, LIBRARY, Scratch, Totals, total};
use leakshim_schema::Ending;

fn stage() -> Stage {
    Stage::new("platform.c")
}

#[test]
fn realloc_keeps_every_byte_whatever_the_chunks_are_like() {
    let stage = stage();
    for scene in ["grows_mapped_blocks", "uses_every_small_size"] {
        for scene in [scene, &format!("{scene} busy")] {
            stage.finds_planted(scene);
            // Before glibc 2.34 this gives each block a check byte, and no slack.
            let dump = stage.compare(scene, &[("MALLOC_CHECK_", "3")]);
            assert_loses(&dump, PLANTED, scene);
        }
    }
    // And this gives each a header that `malloc_usable_size` misreads.
    let Stage { scratch, .. } = stage;
    let program = scratch.compile("hazards/platform.c", &["-w", "-lmcheck"]);
    Stage { scratch, program }.finds_planted("uses_every_small_size busy");
}

#[test]
fn freed_memory_holds_nothing_in_any_kind_of_heap() {
    let stage = stage();
    for scene in [
        "only_pointer_in_freed_mapping",
        "break_is_blocked",
        "break_is_blocked_and_all_is_freed",
        "freed_in_other_arena",
    ] {
        stage.finds_planted(scene);
        let dump = stage.compare(scene, &[("GLIBC_TUNABLES", "glibc.malloc.hugetlb=2")]);
        assert_loses(&dump, PLANTED, scene);
    }
}

#[test]
fn finished_and_waiting_threads_hide_nothing() {
    let stage = stage();
    stage.finds_planted("finished_threads_around_live_one");
    stage.finds_planted("threads_wait_over_litter");
}

#[test]
fn a_result_is_given_up_only_by_a_join_or_a_detach_that_succeeds() {
    let stage = stage();
    stage.finds_planted("joins_fail");
    stage.finds_planted("join_succeeds_at_last");
    stage.finds_planted("thread_detaches_itself");
}

#[test]
fn the_real_end_is_checked_after_daemon_has_failed() {
    assert_eq!(
        stage().finds_planted("daemon_fails").ending,
        Ending::Exit(3)
    );
}

#[test]
fn no_hook_needs_the_loaders_lock() {
    let stage = stage();
    for (name, flags) in [
        ("libplugin.so", &[][..]),
        ("libplugin2.so", &["-Wl,--hash-style=sysv"]),
        ("libbroken.so", &["-DBROKEN"]),
    ] {
        stage
            .scratch
            .compile_library("hazards/plugin.c", name, flags);
    }
    stage.finds_planted("loaders_lock_is_held");
    stage.finds_planted("searches_while_libraries_go");
}

#[test]
fn a_function_that_this_glibc_lacks_is_not_found_in_the_shim() {
    stage().finds_planted("probes_for_newer_functions");
}

#[test]
fn the_check_follows_an_exit_handler_that_a_library_registered_first_of_all() {
    let scratch = Scratch::new();
    scratch.compile_library("hazards/early_handler.c", "libearly.so", &[]);
    let flags = ["-w", "-Wl,--no-as-needed", "-learly"];
    let program = scratch.compile("hazards/platform.c", &flags);
    Stage { scratch, program }.finds_planted("probes_for_newer_functions");
}

#[test]
fn untouched_memory_is_skipped_however_little_the_kernel_tells() {
    for conditions in ["", " pagemap", " pagemap mincore"] {
        stage().finds_planted(&format!("touches_little_of_much{conditions}"));
    }
}

#[test]
fn a_pointer_with_a_tag_makes_its_block_possibly_lost() {
    let stage = stage();
    let host = stage.compare("tagged_pointers", &[]).host;
    let found = [Kind::Definite, Kind::Possible].map(|kind| host.total(kind));
    assert_eq!(found, [PLANTED, total(4016, 5)]);
    let scene = "doubles_are_no_tagged_pointers";
    assert_loses(&stage.compare(scene, &[]), total(1 << 20, 1), scene);
}

#[test]
fn an_empty_array_is_held_by_the_pointer_that_new_gave() {
    let scratch = Scratch::new();
    let program = scratch.compile("hazards/empty_arrays.cpp", &[]);
    let flags = ["-fno-builtin", "-Wl,-Bsymbolic"];
    let other = scratch.compile_library("hazards/other_allocator.c", "libmalloc.so", &flags);
    for preload in [LIBRARY, &format!("{LIBRARY} {}", other.display())] {
        let kinds = |arguments: &[&str]| {
            let mut command = scratch.command(&program);
            command.env("LD_PRELOAD", preload).args(arguments);
            command.finish().assert_success();
            let host = scratch.dump().host;
            [Kind::Definite, Kind::Possible, Kind::Reachable].map(|kind| host.total(kind))
        };
        assert_eq!(kinds(&[]), [total(0, 0), total(80, 2), total(112, 14)]);
        assert_eq!(kinds(&["lose"]), [total(192, 16), total(0, 0), total(0, 0)]);
    }
}

#[test]
fn errors_survive_a_fatal_signal_that_lands_while_one_is_recorded() {
    let scratch = Scratch::new();
    let program = scratch.compile("hazards/errors_at_signal.cpp", &["-w"]);
    for _ in 0..60 {
        let outcome = scratch.preloaded(&program).finish();
        let (pid, dump) = (outcome.assert_signal(libc::SIGALRM).pid, scratch.dump());
        assert_eq!(dump.process.pid, pid);
        assert!(dump.errors.iter().map(|error| error.count).sum::<u64>() >= 1000);
    }
}

#[test]
fn of_a_threads_own_memory_only_the_programs_values_hold_a_device_block() {
    let source = "hazards/round_device_address.c";
    for model in ["initial-exec", "global-dynamic"] {
        let scratch = Scratch::new();
        let flags = ["-DDRIVER", &format!("-ftls-model={model}")];
        scratch.compile_library(source, "libcuda.so.1", &flags);
        let program = scratch.compile(source, &[]);
        for (arguments, kind) in [(&[][..], Kind::Definite), (&["hold"], Kind::Reachable)] {
            let device = scratch.check(&program, arguments).device.unwrap();
            assert_eq!(device.total(kind), total(1001, 1), "{model} {kind:?}");
        }
    }
}
