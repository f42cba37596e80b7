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
}

impl Policy {
    pub fn shows(&self, space: Space, kind: Kind) -> bool {
        // A stray copy of an address in the driver can make a lost block look reachable.
        let default = match space.info().is_cuda {
            true => Kinds::ALL,
            false => Kinds::DEFAULT,
        };
        self.leak_check == LeakCheck::Full && self.show_leak_kinds.unwrap_or(default).contains(kind)
    }

    pub fn is_error(&self, kind: Kind) -> bool {
        self.leak_check == LeakCheck::Full && self.errors_for_leak_kinds.contains(kind)
    }

    /// How many frames must agree for two stacks to be the same.
    pub fn compared_frames(&self, resolution: Resolution) -> usize {
        resolution.frames().min(self.num_callers.into())
    }
}
