//! `--guard` and `--poison`.

use super::{PLAIN, Stage, assert_stack_after, resources};
use crate::support::{Dump, Finish, Report, Totals, total};
use leakshim_schema::{Damage, Fault};

const GUARD: [&str; 2] = ["1", "0"];
const POISON: [&str; 2] = ["0", "1"];
const EVERYTHING: [&str; 2] = ["both", "1"];

impl Stage {
    #[track_caller]
    fn play_guarded(&self, settings: [&str; 2], arguments: &[&str]) -> Dump {
        self.play_on(("STAND_IN_CUDA_MEMORY", "64M"), settings, arguments)
    }
}

fn faults(dump: &Dump) -> Vec<Fault> {
    assert_eq!(
        (&dump.incomplete, &dump.unchecked_buffers),
        (&vec![], &vec![])
    );
    let mut errors = dump.errors.clone();
    errors.sort_by_key(|error| error.size);
    errors.into_iter().map(|error| error.fault).collect()
}

fn unchecked(dump: &Dump) -> Vec<(u64, &str)> {
    let groups = dump.unchecked_buffers.iter();
    groups.map(|group| (group.blocks, &*group.reason)).collect()
}

fn damage(offset: i64, length: u8) -> Damage {
    Damage {
        offset,
        length: length.into(),
        found: (1..=length).collect(),
    }
}

#[test]
fn writes_beside_a_buffer_are_caught_and_exact_fits_are_clean() {
    let stage = Stage::new("guards.cpp");
    let write = |settings, size: i64, offset: i64, length: u8| {
        let [size, offset, length] = [size, offset, length.into()].map(|number| number.to_string());
        faults(&stage.play_guarded(settings, &["write_at", &size, &offset, &length]))
    };
    for (size, length) in [(211, 1), (211, 4), (256, 1), (256, 4)] {
        let back = -i64::from(length);
        for settings in [GUARD, EVERYTHING] {
            assert_eq!(
                write(settings, size, size, length),
                vec![Fault::DeviceOverrun(damage(size, length)); 3]
            );
            assert_eq!(write(settings, size, size + back, length), []);
            assert_eq!(write(settings, size, 0, length), []);
        }
        assert_eq!(
            write(["both", "0"], size, back, length),
            vec![Fault::DeviceUnderrun(damage(back, length)); 3]
        );
    }
    let report = stage.scratch.summarize(&[]);
    report.assert_contains("Device buffer underrun: 4 bytes changed at offset -4, to 01 02 03 04");
    assert_stack_after(&report, "Device buffer underrun", &stage.line("freed"));
    assert_stack_after(
        &report,
        "4 bytes before a block of size 256",
        &stage.line("allocated"),
    );

    let pitched = stage.play_guarded(EVERYTHING, &["pitched"]);
    assert_eq!(
        faults(&pitched),
        [Fault::DeviceOverrun(damage(3 * 512 + 8, 4))]
    );
    let unfreed = stage.play_guarded(EVERYTHING, &["never_freed"]);
    assert_eq!(
        faults(&unfreed),
        [10, 20].map(|size| Fault::DeviceOverrun(damage(size, 1)))
    );
    assert_stack_after(
        &stage.scratch.summarize(&[]),
        "at offset 20",
        &stage.line("destroyed"),
    );

    let run = |offset| {
        let arguments = [
            "run",
            "--guard",
            "--out=dump.json",
            "./guards",
            "write_at",
            "8",
            offset,
            "1",
        ];
        Report::parse(
            &stage
                .scratch
                .cli(&arguments)
                .finish()
                .assert_success()
                .stderr,
        )
    };
    run("8").assert_contains("is 0 bytes after a block of size 8 alloc'd");
    stage
        .scratch
        .cli(&["gate", "dump.json"])
        .finish()
        .assert_code(1);
    run("7").assert_contains("ERROR SUMMARY: 0 errors");
    stage
        .scratch
        .cli(&["gate", "dump.json"])
        .finish()
        .assert_code(0);
}

#[test]
fn new_and_freed_buffers_read_as_nan() {
    let stage = Stage::new("guards.cpp");
    stage
        .scratch
        .command(&stage.program)
        .arg("not_a_number")
        .finish()
        .assert_code(99);
    for settings in [POISON, EVERYTHING] {
        assert_eq!(faults(&stage.play_guarded(settings, &["not_a_number"])), []);
        let dump = stage.play_guarded(settings, &["write_after_free"]);
        assert_eq!(
            faults(&dump),
            [damage(40, 4), damage(199, 1)].map(Fault::DeviceWriteAfterFree)
        );
    }
    let report = stage.scratch.summarize(&[]);
    assert_stack_after(
        &report,
        "Device buffer written after free: 4",
        &stage.line("freed-early"),
    );
}

#[test]
fn the_program_sees_what_it_would_have_seen() {
    let stage = Stage::new("guards.cpp");
    for settings in [PLAIN, GUARD, POISON, EVERYTHING] {
        let dump = stage.play_guarded(settings, &["answers"]);
        assert!(
            matches!(faults(&dump)[..], [Fault::InvalidDeviceFree(_)]),
            "{dump:?}"
        );
        for scene in ["full_device", "racing_captures"] {
            let dump = stage.play_guarded(settings, &[scene]);
            assert_eq!((dump.errors, dump.incomplete), (vec![], vec![]), "{scene}");
            assert_eq!(dump.device.unwrap().unfreed(), total(0, 0));
        }
    }

    let stage = Stage::new("resources.cpp");
    assert_eq!(faults(&stage.play_guarded(EVERYTHING, &["ipc"])), []);
    assert_eq!(
        resources::importers_dump(&stage).device.unwrap().unfreed(),
        total(2000, 1)
    );
    for scene in ["lost", "released", "graph_memory"] {
        let totals = |dump: Dump| dump.device.map(|heap| (heap.allocs, heap.lost()));
        let guarded = stage.play_guarded(EVERYTHING, &[scene]);
        assert_eq!(faults(&guarded), [], "{scene}");
        assert_eq!(totals(guarded), totals(stage.play(scene).0), "{scene}");
    }
}

#[test]
fn what_could_not_be_checked_is_reported() {
    let stage = Stage::new("guards.cpp");
    let dump = stage.play_guarded(EVERYTHING, &["capture"]);
    assert_eq!(
        (dump.unchecked_buffers.len(), dump.incomplete.len()),
        (2, 0)
    );
    let heading = "1 device buffers were left unchecked, as a stream capture";
    assert_stack_after(
        &stage.scratch.summarize(&[]),
        heading,
        &stage.line("during-capture"),
    );

    for (scene, reason) in [
        ("broken_context", "the driver failed with error 700"),
        ("sudden_exit", "the process ended"),
    ] {
        stage.play_guarded(EVERYTHING, &[scene]);
        stage.scratch.summarize(&[]).assert_contains(&format!(
            "1 device buffers were left unchecked, as {reason}"
        ));
        stage
            .scratch
            .cli(&["gate", "dump.json"])
            .finish()
            .assert_code(2);
    }
}

#[test]
fn a_free_after_the_drivers_shutdown_leaves_the_check_complete() {
    let stage = Stage::new("guards.cpp");
    for settings in [GUARD, POISON, EVERYTHING] {
        let dump = stage.play_guarded(settings, &["after_shutdown", "0"]);
        assert_eq!(faults(&dump), [], "{settings:?}");
        assert_eq!(dump.device.unwrap().unfreed(), total(0, 0));
    }
    let dump = stage.play_guarded(GUARD, &["after_shutdown", "4"]);
    assert_eq!(faults(&dump), [Fault::DeviceOverrun(damage(100, 4))]);
}

#[test]
fn a_free_on_another_contexts_stream_follows_that_streams_work() {
    let stage = Stage::new("guards.cpp");
    for [buffer, stream, thread] in [["0", "0", "1"], ["0", "1", "0"], ["0", "1", "1"]] {
        let scene = ["two_contexts", buffer, stream, thread];
        for settings in [GUARD, EVERYTHING] {
            assert_eq!(
                faults(&stage.play_guarded(settings, &scene)),
                [Fault::DeviceOverrun(damage(100, 4))],
                "{scene:?} {settings:?}"
            );
        }
    }
}

#[test]
fn the_quarantine_gives_way_while_other_threads_use_it() {
    let stage = Stage::new("guards.cpp");
    for scene in ["full_during_a_release", "full_again_before_the_retry"] {
        let dump = stage.play_on(("STAND_IN_CUDA_MEMORY", "1M"), POISON, &[scene]);
        assert_eq!(faults(&dump), [], "{scene}");
        assert_eq!(dump.device.unwrap().unfreed(), total(0, 0));
    }
}

#[test]
fn captures_are_followed_where_the_driver_will_not_tell_of_them() {
    let silent = ("STAND_IN_CUDA_LACKS", "cuStreamIsCapturing");
    let stage = Stage::new("resources.cpp");
    for settings in [PLAIN, EVERYTHING] {
        let dump = stage.play_on(silent, settings, &["graph_memory"]);
        assert_eq!(faults(&dump), []);
        let device = dump.device.unwrap();
        assert_eq!((device.allocs, device.unfreed()), (6, total(10_000, 2)));
    }

    let stage = Stage::new("guards.cpp");
    let told = stage.play_guarded(EVERYTHING, &["tangled_capture"]);
    assert_eq!(faults(&told), []);
    // Only the joined stream's buffer is in doubt.
    let dump = stage.play_on(silent, EVERYTHING, &["tangled_capture"]);
    assert_eq!(unchecked(&dump), [(1, "a stream capture was under way")]);
    assert_eq!((dump.errors, dump.incomplete), (vec![], vec![]));
    let device = dump.device.unwrap();
    assert_eq!((device.allocs, device.frees), (3, 3));
}

#[test]
fn a_fill_that_the_driver_ignored_is_no_damage() {
    let stage = Stage::new("guards.cpp");
    let overrun = [Fault::DeviceOverrun(damage(300, 4))];
    let skipped = (1, "the driver cannot fill and read device memory");
    let idle = ("STAND_IN_CUDA_IGNORES", "cuMemsetD8Async");
    let (scene, with_plain) = (["in_order_first"], ["in_order_first", "plain"]);
    assert_eq!(faults(&stage.play_guarded(GUARD, &scene)), overrun);
    for (settings, scene, count, expected) in [
        (GUARD, &scene[..], 2, &overrun[..]),
        (EVERYTHING, &with_plain, 2, &overrun),
        (POISON, &scene, 1, &[]),
    ] {
        let dump = stage.play_on(idle, settings, scene);
        let found: Vec<_> = dump
            .errors
            .iter()
            .map(|error| error.fault.clone())
            .collect();
        assert_eq!(found, expected, "{settings:?}");
        assert_eq!(unchecked(&dump), vec![skipped; count], "{settings:?}");
        assert_eq!(dump.incomplete.len(), 1);
    }
}
