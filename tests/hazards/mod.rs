//! Whatever a program does, it behaves as it would natively and gets the right verdict.

mod allocators;
mod endings;
mod heap;
mod platform;
mod processes;
mod roots;
mod runtimes;
mod scarcity;
mod settings;
mod stacks;
mod struck;

use crate::support::{Dump, Finish, Kind, Outcome, Scratch, Total, Totals, total};
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;

/// What `plant` in `scene.h` loses.
const PLANTED: Total = total(112, 1);

/// A program of `programs/hazards`, built in a folder of its own.
struct Stage {
    scratch: Scratch,
    program: PathBuf,
}

impl Stage {
    fn new(name: &str) -> Self {
        let scratch = Scratch::new();
        let program = scratch.compile(format!("hazards/{name}"), &["-w"]);
        Self { scratch, program }
    }

    /// Runs a scene with its conditions, which are separated by spaces, under the shim.
    fn run(&self, scene: &str, variables: &[(&str, &str)]) -> Outcome {
        let mut command = self.scratch.preloaded(&self.program);
        command
            .args(scene.split(' '))
            .envs(variables.iter().copied())
            .finish()
    }

    /// Requires the scene to look from outside as it does natively, and gives its dump.
    #[track_caller]
    fn compare(&self, scene: &str, variables: &[(&str, &str)]) -> Dump {
        let mut native = self.scratch.command(&self.program);
        let native = native
            .args(scene.split(' '))
            .envs(variables.iter().copied())
            .finish();
        assert_ne!(native.status.code(), Some(99), "{scene}: {}", native.stderr);
        let checked = self.run(scene, variables);
        let seen = |run: &Outcome| {
            (
                run.status.code(),
                run.status.signal(),
                run.stdout.clone(),
                run.stderr.clone(),
            )
        };
        assert_eq!(seen(&checked), seen(&native), "{scene}");
        let dump = self.scratch.dump();
        assert_eq!(dump.process.pid, checked.pid, "{scene} left no dump");
        dump
    }

    /// As [`Self::compare`], and with either allocator the check must find the planted leak and no other.
    #[track_caller]
    fn finds_planted(&self, scene: &str) -> Dump {
        let forwarded = self.compare(scene, &[("LEAKSHIM_ALLOCATOR", "system")]);
        assert_loses(&forwarded, PLANTED, &format!("{scene}, forwarded"));
        let dumps = self
            .scratch
            .files()
            .into_iter()
            .filter(|name| name.starts_with("dump."));
        dumps.for_each(|name| std::fs::remove_file(self.scratch.join(name)).unwrap());
        let dump = self.compare(scene, &[]);
        assert_loses(&dump, PLANTED, scene);
        dump
    }
}

#[track_caller]
fn assert_loses(dump: &Dump, expected: Total, scene: &str) {
    assert_eq!(dump.incomplete, [""; 0], "{scene}");
    let found = (dump.host.total(Kind::Definite), dump.host.lost());
    assert_eq!(found, (expected, expected), "{scene}");
}
