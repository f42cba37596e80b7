//! The options, shared with Valgrind, that decide how records are merged, shown and counted.

use super::Kinds;
use super::suppress::Suppressions;
use clap::ValueEnum;
use leakshim_schema::{Kind, Space};

#[derive(Clone, Copy, Debug, Eq, PartialEq, ValueEnum)]
pub enum Resolution {
    Low,
    Med,
    High,
}

impl Resolution {
    pub fn frames(self) -> usize {
        match self {
            Self::Low => 2,
            Self::Med => 4,
            Self::High => usize::MAX,
        }
    }
}

#[derive(Clone, Copy, Debug, Eq, PartialEq, ValueEnum)]
pub enum LeakCheck {
    No,
    Summary,
    #[value(alias = "yes")]
    Full,
}

#[derive(Clone, Copy, Debug, Eq, PartialEq, ValueEnum)]
pub enum FailOn {
    /// A process that died of SIGSEGV, SIGABRT or the like
    Crash,
    /// Lost memory from mmap
    Mappings,
    /// Threads that ended and were never joined or detached
    Threads,
    /// File descriptors that were never closed; implies --track-fds
    Descriptors,
}

#[derive(Clone, Debug, clap::Args)]
#[command(next_help_heading = "Records")]
pub struct Policy {
    /// Frames shown and compared in each stack, not counting inlined ones
    #[arg(long, value_name = "N", default_value_t = 12, value_parser = clap::value_parser!(u16).range(1..=500))]
    // These formats begin at the user's own frame, which the standard library's frames can push
    // beyond the twelfth.
    #[arg(default_value_ifs = ["brief", "html", "sarif", "junit"].map(|name| ("format", name, "50")))]
    pub num_callers: u16,
    /// Kinds whose records are shown [default: definite,possible, and all for CUDA's memory]
    #[arg(
        long,
        value_name = "KINDS",
        default_value_if("format", "brief", "none")
    )]
    pub show_leak_kinds: Option<Kinds>,
    /// Kinds whose records count as errors
    #[arg(long, value_name = "KINDS", default_value = "definite,possible")]
    #[arg(default_value_if("format", "brief", "definite,indirect"))]
    pub errors_for_leak_kinds: Kinds,
    /// Also fail on these, which are otherwise notes
    #[arg(long, value_name = "LIST", value_delimiter = ',')]
    pub fail_on: Vec<FailOn>,
    /// Merge records that agree in 2 frames, in 4, or in all
    #[arg(long, value_name = "LEVEL", default_value = "high")]
    pub leak_resolution: Resolution,
    /// Only a full check shows records and counts them as errors
    #[arg(long, value_name = "MODE", default_value = "full")]
    pub leak_check: LeakCheck,
    /// Show what the CUDA driver and NVIDIA's libraries keep for themselves
    #[arg(long)]
    pub show_driver_noise: bool,
    /// A function that only allocates or frees for its caller, so that a finding starts at that
    /// caller; * and ? are wildcards (repeatable)
    #[arg(long = "wrapper", value_name = "PATTERN")]
    pub wrappers: Vec<String>,
    #[command(flatten)]
    pub suppressions: Suppressions,
    /// The lines before and after each error, from Valgrind's `--error-markers`. Empty for none.
    #[arg(skip)]
    pub error_markers: [String; 2],
    /// Group errors by the user's innermost four frames. Memcheck groups them by the innermost four
    /// of any code, which may all be in one library.
    #[arg(skip)]
    pub splits_errors_by_own_frames: bool,
    /// Valgrind's `--track-fds`: each descriptor that was left open is an error of its own, whatever
    /// `--leak-check` says.
    #[arg(skip)]
    pub counts_each_descriptor: bool,
}

impl Policy {
    pub fn shows(&self, space: Space, kind: Kind) -> bool {
        // A stray copy of an address in the driver can make a lost block look reachable.
        let default = match space.info().is_cuda {
            true => Kinds::ALL,
            false => Kinds::DEFAULT,
        };
        // A thread that is still running, or a descriptor that is ignored, is no leak of any kind.
        let exists = space.info().unreleased.is_none() || kind == Kind::Definite;
        let kinds = self.show_leak_kinds.unwrap_or(default);
        self.leak_check == LeakCheck::Full && kinds.contains(kind) && exists
    }

    pub fn is_error(&self, space: Space, kind: Kind) -> bool {
        let counts = match space.info().unreleased {
            Some(_) => kind == Kind::Definite,
            None => self.errors_for_leak_kinds.contains(kind),
        };
        self.leak_check == LeakCheck::Full && counts && self.judges(space)
    }

    /// False where its leaks and its growth are only notes.
    pub fn judges(&self, space: Space) -> bool {
        let name = match space {
            Space::Host | Space::Device | Space::Pinned | Space::Handles => return true,
            Space::Mappings => FailOn::Mappings,
            Space::Threads => FailOn::Threads,
            Space::Descriptors => FailOn::Descriptors,
        };
        self.fail_on.contains(&name)
    }

    pub fn fails_on_crash(&self) -> bool {
        self.fail_on.contains(&FailOn::Crash)
    }

    /// How many frames must agree for two stacks to be the same.
    pub fn compared_frames(&self, resolution: Resolution) -> usize {
        resolution.frames().min(self.num_callers.into())
    }
}
