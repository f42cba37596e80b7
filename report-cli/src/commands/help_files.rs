//! `report-cli completions` and `report-cli manual`, both made from the options themselves.

use crate::render::{Stream, to_stream};
use anyhow::{Context, Result};
use std::fs;
use std::path::PathBuf;
use std::process::ExitCode;

#[derive(Debug, clap::Args)]
pub struct Completions {
    shell: clap_complete::Shell,
}

impl Completions {
    pub fn main(&self, mut command: clap::Command) -> Result<ExitCode> {
        let (name, mut script) = (command.get_name().to_owned(), Vec::new());
        clap_complete::generate(self.shell, &mut command, name, &mut script);
        // The generator for bash spells the hyphen in our name in two ways that must be one.
        let script = String::from_utf8_lossy(&script).replace("report__subcmd__cli", "report__cli");
        to_stream(Stream::Stdout, |out| out.write_all(script.as_bytes()))?;
        Ok(ExitCode::SUCCESS)
    }
}

#[derive(Debug, clap::Args)]
pub struct Manual {
    /// Such as ~/.local/share/man/man1; it is created if need be
    #[arg(value_name = "DIR")]
    folder: PathBuf,
}

impl Manual {
    pub fn main(&self, command: clap::Command) -> Result<ExitCode> {
        fs::create_dir_all(&self.folder)
            .and_then(|()| clap_mangen::generate_to(command, &self.folder))
            .with_context(|| format!("cannot write into {}", self.folder.display()))?;
        Ok(ExitCode::SUCCESS)
    }
}
