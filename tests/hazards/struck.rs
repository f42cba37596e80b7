//! The stack at which a fatal signal struck.

use super::{PLANTED, Stage};
use crate::support::{Dump, Finish, Scratch, Totals};
use leakshim_schema::Frame;

fn stage() -> Stage {
    let scratch = Scratch::new();
    // One scene hides the page of the unwind tables, which on aarch64 would also have the ELF headers.
    let flags = ["-DPLUGIN", "-Wl,-z,separate-code"];
    scratch.compile_library("hazards/struck.c", "libplugin.so", &flags);
    let program = scratch.compile("hazards/struck.c", &["-w", "-rdynamic"]);
    Stage { scratch, program }
}

/// The stack from the interrupted instruction on: the program's and the plugin's functions by their
/// names, other modules by theirs, and each without its repeats.
fn places(stage: &Stage, dump: &Dump) -> Vec<String> {
    let stack = &dump.stacks[dump.signalled_at.unwrap() as usize];
    let name = |&frame: &u32| {
        let Frame(Some(module), address) = dump.frames[frame as usize] else {
            return "?".into();
        };
        let path = &dump.modules[module as usize].path;
        let file = path.rsplit('/').next().unwrap();
        if !matches!(file, "struck" | "libplugin.so") {
            // Before glibc 2.34, `raise` may be libpthread's. On aarch64 a handler returns to the vDSO.
            let library = file.split(['.', '-']).next().unwrap();
            return library
                .replace("libpthread", "libc")
                .replace("linux", "libc");
        }
        let mut command = stage.scratch.command("addr2line");
        command.args(["-fe", path, &format!("{address:x}")]);
        let answer = command.finish().assert_success().stdout;
        answer.lines().next().unwrap().into()
    };
    let mut frames = stack.frames.clone();
    frames.dedup();
    let mut places: Vec<String> = frames.iter().map(name).collect();
    assert_eq!(
        [&stack.function, &places.remove(0)],
        ["(signal)", "libleakshim"]
    );
    places.dedup();
    places
}

#[test]
fn the_dump_has_the_stack_and_the_test_that_a_signal_struck() {
    let stage = stage();
    for (scene, expected) in [
        ("trap", "trap in_plugin main libc"),
        ("aborts", "libc aborts in_plugin main"),
        ("aborts handled", "libc aborts in_plugin main"),
        ("trap handled", "libc raises_again libc trap in_plugin main"),
        ("calls_null", "? calls_null in_plugin main"),
        ("frees_wrongly", "libc frees_wrongly in_plugin main"),
        ("starts_worker", "trap worker libc"),
        ("overflows", "overflows"),
        ("loses_its_stack", "loses_its_stack"),
        ("damages_tables", "trap descends damages_tables in_plugin"),
    ] {
        let dump = stage.compare(scene, &[]);
        assert_eq!(dump.incomplete, [""; 0], "{scene}");
        assert!(dump.host.lost().bytes >= PLANTED.bytes, "{scene}");
        let found = places(&stage, &dump).join(" ");
        assert!(found.starts_with(expected), "{scene}: {found}");
        let stack = &dump.stacks[dump.signalled_at.unwrap() as usize];
        assert!(stack.frames.len() <= 51, "{scene}");
        assert!(scene.starts_with(&dump.scopes[stack.scope.unwrap() as usize]));
    }
    assert_eq!(stage.finds_planted("exits").signalled_at, None);
}

#[test]
fn the_log_and_the_xml_show_that_stack_from_the_interrupted_line() {
    let stage = stage();
    stage.compare("trap", &[]);
    let summarize = |option| {
        let mut command = stage.scratch.cli(&["summarize", option, "dump.json"]);
        command.finish().assert_success().stdout
    };
    let functions = |log: String| {
        let after = log.split_once("(SIGILL)\n").unwrap().1.lines();
        let frames = after.map_while(|line| line.split_whitespace().nth(3));
        frames.collect::<Vec<_>>().join(" ")
    };
    assert_eq!(functions(summarize("--format=text")), "trap in_plugin main");
    assert_eq!(functions(summarize("--num-callers=2")), "trap in_plugin");
    let xml = summarize("--format=xml");
    let (_, signal) = xml.split_once("<fatal_signal>").unwrap();
    let (signal, _) = signal.split_once("</fatal_signal>").unwrap();
    assert!(signal.split("<fn>").nth(1).unwrap().starts_with("trap<"));
}
