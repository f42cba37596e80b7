//! `report-cli library`

use crate::launch::library;
use anyhow::{Context, Result};
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

#[derive(Debug, clap::Args)]
pub struct Arguments {
    /// Copy the library into DIR, which is created if need be, and print that path
    #[arg(long, value_name = "DIR")]
    install: Option<PathBuf>,
}

pub fn main(arguments: &Arguments) -> Result<ExitCode> {
    let path = match &arguments.install {
        Some(folder) => {
            install(folder).with_context(|| format!("cannot install into {}", folder.display()))?
        }
        None => library::cached()?,
    };
    match io::stdout().write_all(&[path.as_os_str().as_bytes(), b"\n"].concat()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(ExitCode::SUCCESS),
    }
}

fn install(folder: &Path) -> io::Result<PathBuf> {
    std::fs::create_dir_all(folder)?;
    library::install(&std::path::absolute(folder)?)
}
