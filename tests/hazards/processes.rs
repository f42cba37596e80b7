use super::{PLANTED, Stage, assert_loses};
use crate::support::{Dump, Finish, Running, total};
use nix::sys::signal::Signal;
use std::time::{Duration, Instant};

/// The one dump that is named after its process, which is then removed.
#[track_caller]
fn take_child_dump(stage: &Stage) -> Dump {
    let start = Instant::now();
    loop {
        let mut names = stage.scratch.files();
        names.retain(|name| name.starts_with("dump.") && name != "dump.json");
        if let [name] = names.as_slice() {
            let dump = stage.scratch.dump_named(name);
            assert_eq!(*name, format!("dump.{}.json", dump.process.pid));
            std::fs::remove_file(stage.scratch.join(name)).unwrap();
            return dump;
        }
        assert!(
            names.is_empty() && start.elapsed().as_secs() < 20,
            "{names:?}"
        );
        std::thread::sleep(Duration::from_millis(10));
    }
}

#[test]
fn each_process_reports_its_own_heap() {
    let stage = Stage::new("processes.c");
    for (scene, lost_in_child) in [
        ("forks", total(176, 1)),
        ("forks_by_system_call", total(176, 1)),
        ("forks_beside_thread", total(176, 1)),
        ("forks_beside_flush", total(176, 1)),
        ("runs_shell", total(176, 1)),
        ("forks_after_losing", total(288, 2)),
        ("forks_at_very_end", total(288, 2)),
        ("becomes_daemon", total(288, 2)),
    ] {
        // A daemon outlives its parent, so its dump is awaited before the next run starts.
        for allocator in ["system", "auto"] {
            let parent = stage.compare(scene, &[("LEAKSHIM_ALLOCATOR", allocator)]);
            assert_loses(&parent, PLANTED, scene);
            assert_loses(&take_child_dump(&stage), lost_in_child, scene);
        }
    }
}

#[test]
fn a_file_that_is_no_dump_is_kept() {
    let stage = Stage::new("processes.c");
    stage.scratch.write("dump.json", "{\"mine\": true}");
    let pid = stage.run("as_child", &[]).assert_success().pid;
    assert_eq!(stage.scratch.read("dump.json"), "{\"mine\": true}");
    assert_eq!(take_child_dump(&stage).process.pid, pid);
}

#[test]
fn a_dump_from_after_the_start_is_kept() {
    let stage = Stage::new("processes.c");
    let mut slow: Running = stage
        .scratch
        .preloaded(&stage.program)
        .arg("waits_for_file")
        .start();
    slow.await_stdout("ready");
    let quick = stage.run("as_child", &[]).assert_success().pid;
    stage.scratch.write("go", "");
    let slow = slow.finish().assert_success().pid;
    assert_eq!(
        (
            stage.scratch.dump().process.pid,
            take_child_dump(&stage).process.pid
        ),
        (quick, slow)
    );
}

#[test]
fn an_earlier_dump_is_replaced_however_the_start_is_held_up() {
    let stage = Stage::new("processes.c");
    for delay in (0..1200).step_by(20) {
        let mut command = stage.scratch.preloaded(&stage.program);
        let running = command.arg("as_child").start();
        std::thread::sleep(Duration::from_micros(delay));
        running.signal(Signal::SIGSTOP);
        std::thread::sleep(Duration::from_millis(25));
        running.signal(Signal::SIGCONT);
        let pid = running.finish().assert_success().pid;
        assert_eq!(stage.scratch.dump().process.pid, pid, "after {delay} µs");
    }
}

#[test]
fn a_chosen_path_is_filled_in() {
    let stage = Stage::new("processes.c");
    std::fs::create_dir(stage.scratch.join("folder")).unwrap();
    for (out, name) in [
        ("%q{JOB}-%p.100%%", "build-PID.100%"),
        ("folder", "folder/dump.json"),
        ("plain", "plain"),
    ] {
        let run = stage
            .run("forks", &[("LEAKSHIM_OUT", out), ("JOB", "build")])
            .assert_success();
        let dump = stage
            .scratch
            .dump_named(name.replace("PID", &run.pid.to_string()));
        assert_loses(&dump, PLANTED, out);
    }
    assert!(
        stage
            .scratch
            .files()
            .iter()
            .any(|name| name.starts_with("plain."))
    );
}
