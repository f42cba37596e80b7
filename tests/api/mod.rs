//! What a program can ask of the shim: `leakshim.h` and LeakSanitizer's interface.

mod callbacks;
mod checks;
mod collector;
mod header;
mod lsan;
mod scopes;

use crate::support::{Dump, Finish, Outcome, Scratch};
use std::path::PathBuf;

/// A program of scenes under `programs/api`, each of which checks what the API tells it.
struct Stage {
    scratch: Scratch,
    program: PathBuf,
}

impl Stage {
    fn new(name: &str) -> Self {
        let scratch = Scratch::new();
        scratch.add_driver();
        let program = scratch.compile(format!("api/{name}"), &["-lcuda"]);
        Self { scratch, program }
    }

    #[track_caller]
    fn play(&self, scene: &str) -> Dump {
        self.scratch.check(&self.program, &[scene])
    }

    #[track_caller]
    fn play_with(&self, scene: &str, variables: &[(&str, &str)]) -> Outcome {
        let mut command = self.scratch.preloaded(&self.program);
        command.arg(scene).envs(variables.iter().copied());
        command.finish().assert_success()
    }
}
