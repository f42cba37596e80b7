//! Runs programs under leakshim, and turns their dumps into loss records.
//!
//! A dump passes through `load`, `symbolize`, `report`, `findings`, `gate` and `render`, in that
//! order, and each uses only those before it. `pipeline` drives the first three. `launch` runs the
//! program, `config` reads a project's options, and `commands` has the subcommands. All `unsafe`
//! code is in `os`.
#![deny(unsafe_code)]

mod commands;
mod config;
mod encoding;
mod escape;
mod findings;
mod gate;
mod groups;
mod launch;
mod load;
mod number;
mod os;
mod pipeline;
mod render;
mod report;
mod signal_name;
mod symbolize;
#[cfg(test)]
mod test_support;
mod union_find;
mod wildcard;

use anyhow::Result;
use clap::{CommandFactory, FromArgMatches, Parser};
use std::process::ExitCode;

/// Finds host and device memory leaks, and reports them as Valgrind's Memcheck does
#[derive(Debug, Parser)]
// As in Valgrind, the last of a repeated option wins.
#[command(version, args_override_self = true)]
enum Command {
    /// Print the loss records of dumps
    Summarize(commands::summarize::Arguments),
    /// Run a command under leakshim, then report on stderr
    Run(commands::run::Arguments),
    /// Judge dumps, or every process of a command, for CI
    Gate(Box<commands::gate::Arguments>),
    /// Show what grew and shrank between two dumps, by site
    Diff(commands::diff::Arguments),
    /// Print the path of libleakshim.so, for LD_PRELOAD
    Library(commands::library::Arguments),
    /// Take Valgrind's command line, as when called through a link named valgrind
    Valgrind(commands::valgrind::Arguments),
    /// Print a shell's completion script
    Completions(commands::help_files::Completions),
    /// Write the man pages into a folder
    Manual(commands::help_files::Manual),
}

fn main() -> ExitCode {
    if let Some(status) = commands::valgrind::main_if_called() {
        return status;
    }
    dispatch().unwrap_or_else(|error| {
        escape::complain(&error);
        let unstarted = error.downcast_ref::<launch::StartError>();
        unstarted
            .map_or(commands::FAILURE, launch::StartError::status)
            .into()
    })
}

fn dispatch() -> Result<ExitCode> {
    let cli = || config::with_options(Command::command());
    let matches = config::parse(cli(), std::env::args_os().collect())?;
    match Command::from_arg_matches(&matches)? {
        Command::Summarize(arguments) => commands::summarize::main(&arguments),
        Command::Run(arguments) => commands::run::main(&arguments),
        Command::Gate(arguments) => commands::gate::main(&arguments),
        Command::Diff(arguments) => commands::diff::main(&arguments),
        Command::Library(arguments) => commands::library::main(&arguments),
        Command::Valgrind(arguments) => Ok(arguments.main()),
        Command::Completions(arguments) => arguments.main(cli()),
        Command::Manual(arguments) => arguments.main(cli()),
    }
}
