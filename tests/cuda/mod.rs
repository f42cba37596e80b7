//! Device memory, pinned memory and handles, on the stand-in driver.

mod bad_frees;
mod guards;
mod namespaces;
mod noise;
mod ownership;
mod resources;
mod routes;
mod small_drivers;
mod verdicts;

use crate::support::{Dump, Finish, Line, Report, Scratch, marked};
use leakshim_schema::{Heap, Record};
use std::path::PathBuf;

/// Neither guards nor poison.
const PLAIN: [&str; 2] = ["0", "0"];

/// A program under `programs/cuda`, built beside the driver.
struct Stage {
    scratch: Scratch,
    source: String,
    program: PathBuf,
}

impl Stage {
    fn new(name: &str) -> Self {
        Self::with(name, |_| {}, &["-lcuda"])
    }

    fn with(name: &str, prepare: impl FnOnce(&Scratch), flags: &[&str]) -> Self {
        let (scratch, source) = (Scratch::new(), format!("cuda/{name}"));
        scratch.add_driver();
        prepare(&scratch);
        let program = scratch.compile(&source, flags);
        Self {
            scratch,
            source,
            program,
        }
    }

    #[track_caller]
    fn play(&self, scene: &str) -> (Dump, Report) {
        let dump = self.scratch.check(&self.program, &[scene]);
        (dump, self.scratch.summarize(&["--show-leak-kinds=all"]))
    }

    /// `driver` is one of the stand-in's variables, with its value.
    #[track_caller]
    fn play_on(&self, driver: (&str, &str), settings: [&str; 2], arguments: &[&str]) -> Dump {
        let mut command = self.scratch.preloaded(&self.program);
        let names = ["LEAKSHIM_GUARD", "LEAKSHIM_POISON"];
        command.envs(names.into_iter().zip(settings)).envs([driver]);
        command.args(arguments).finish().assert_success();
        self.scratch.dump()
    }

    fn line(&self, marker: &str) -> Line {
        marked(&self.source, marker)
    }
}

/// The one record of this many bytes.
#[track_caller]
fn sized(heap: &Option<Heap>, bytes: u64) -> &Record {
    let records = heap.iter().flat_map(|heap| &heap.records);
    match records
        .filter(|record| record.bytes == bytes)
        .collect::<Vec<_>>()[..]
    {
        [record] => record,
        _ => panic!("not one record of {bytes} bytes in {heap:#?}"),
    }
}

/// Asserts that the stack under `heading` passes through `line`.
#[track_caller]
fn assert_stack_after(report: &Report, heading: &str, line: &Line) {
    let place = format!("({}:{})", line.file, line.number);
    let is_frame = |text: &&str| text.contains(" at 0x") || text.contains(" by 0x");
    let mut stacks = report.text.split(heading).skip(1);
    let passes = |rest: &str| {
        rest.lines()
            .skip(1)
            .take_while(is_frame)
            .any(|frame| frame.ends_with(&place))
    };
    assert!(
        stacks.any(passes),
        "no {place} under `{heading}` in:\n{}",
        report.text
    );
}
