//! The options that the formats read.

use super::colour::Colour;
use crate::report::Space;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use std::collections::BTreeMap;
use std::time::Duration;

#[derive(Clone, Debug, clap::Args)]
pub struct RenderOptions {
    /// Print only errors and loss records
    #[arg(short, long)]
    pub quiet: bool,
    /// List the errors with their counts, and the used and unused suppressions, at the end
    #[arg(short = 's', long, value_name = "yes|no", num_args = 0..=1, require_equals = true,
          default_value = "no", default_missing_value = "yes", hide_possible_values = true,
          value_parser = clap::builder::BoolishValueParser::new(), action = clap::ArgAction::Set)]
    pub show_error_list: bool,
    /// Give source paths relative to DIR in SARIF, JUnit and the gate's verdict [default: the checkout]
    #[arg(long, value_name = "DIR", value_parser = crate::symbolize::directory)]
    pub source_root: Option<std::path::PathBuf>,
    /// How many findings, and unchecked processes, the gate's text and --format=brief show; 0 is all
    #[arg(long, value_name = "N", default_value_t = 20)]
    pub max_findings: usize,
    /// Colour the text; auto is for a terminal, unless NO_COLOR is set
    #[arg(long, value_name = "WHEN", default_value = "auto")]
    pub color: Colour,
    /// The version of Valgrind's XML; 6 adds the summaries
    #[arg(long, value_name = "VERSION", default_value = "4")]
    pub xml_protocol: XmlProtocol,
    #[command(flatten)]
    pub picture: PictureOptions,
    #[arg(skip)]
    pub invocation: Option<Invocation>,
}

#[derive(Clone, Copy, Debug, Eq, PartialEq, clap::ValueEnum)]
pub enum XmlProtocol {
    #[value(name = "4")]
    Four = 4,
    #[value(name = "6")]
    Six = 6,
}

#[derive(Clone, Debug, clap::Args)]
#[command(next_help_heading = "Pictures")]
pub struct PictureOptions {
    /// The memory that massif and folded show [default: host for massif, host, device and pinned for folded]
    #[arg(long = "memory", value_name = "KIND", value_parser = space_parser())]
    pub space: Option<Space>,
    /// The moment that folded shows [default: running with --growth, else end]
    #[arg(long, value_name = "MOMENT")]
    pub at: Option<Moment>,
}

fn space_parser() -> impl TypedValueParser<Value = Space> {
    let names = PossibleValuesParser::new(Space::ALL.map(Space::key));
    names.try_map(|name| Space::from_key(&name).ok_or("unknown memory"))
}

#[derive(Clone, Copy, Debug, Eq, PartialEq, clap::ValueEnum)]
pub enum Moment {
    /// Just before exit handlers and static destructors ran; needs --growth
    Running,
    /// When the memory was fullest; needs --growth
    Peak,
    /// At the check: the loss records
    End,
}

/// How Valgrind was called, where `report-cli` stands in for it.
#[derive(Clone, Debug)]
pub struct Invocation {
    /// The name that it was called by, and its options.
    pub words: Vec<String>,
    pub user_comment: Option<String>,
    pub elapsed: Duration,
    /// `--track-fds=all`
    pub lists_all_descriptors: bool,
    pub earlier: Earlier,
}

/// What the programs' client requests wrote before the report.
#[derive(Clone, Debug, Default)]
pub struct Earlier {
    /// In the report's own format.
    pub by_pid: BTreeMap<u32, Vec<u8>>,
    /// How many `error` elements that has.
    pub xml_errors: u64,
}
