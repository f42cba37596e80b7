//! Tells the dumps in a folder from the other files there.

use super::file::{HEAD_BYTES, names_the_format, read_text};
use crate::encoding;
use crate::os::file::open_regular;
use anyhow::{Context, Result, ensure};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

/// Replaces each folder by the dumps in it, in order of name. A file named twice counts once.
pub fn expand_folders(paths: &[PathBuf]) -> Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for path in paths {
        if path.is_dir() {
            files.extend(dumps_in(path).with_context(|| path.display().to_string())?);
        } else {
            files.push(path.clone());
        }
    }
    let mut seen = std::collections::HashSet::new();
    files.retain(|file| seen.insert(file.canonicalize().unwrap_or_else(|_| file.clone())));
    Ok(files)
}

fn dumps_in(folder: &Path) -> Result<Vec<PathBuf>> {
    let mut dumps = Vec::new();
    for entry in folder.read_dir()? {
        let path = entry?.path();
        if path.is_file() && !is_being_written(&path) && is_meant_as_dump(&path) {
            dumps.push(path);
        }
    }
    ensure!(!dumps.is_empty(), "no leakshim dump in this directory");
    dumps.sort();
    Ok(dumps)
}

fn is_being_written(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension == "tmp")
}

/// Whether the file begins as the shim begins a dump.
pub fn is_dump(path: &Path) -> bool {
    head(path)
        .is_ok_and(|head| head.trim_ascii_start().starts_with(b"{") && names_the_format(&head))
}

fn head(path: &Path) -> io::Result<Vec<u8>> {
    let mut head = Vec::new();
    encoding::decoding(open_regular(path)?)
        .take(HEAD_BYTES)
        .read_to_end(&mut head)?;
    Ok(head)
}

/// A damaged dump must be an error: passing over it would hide a process.
fn is_meant_as_dump(path: &Path) -> bool {
    if path.extension().is_none_or(|extension| extension != "json") {
        return is_dump(path);
    }
    let stem = path.file_stem().unwrap_or_default().to_string_lossy();
    let has_default_name = stem.split('.').next() == Some("dump");
    has_default_name
        || head(path).map_or(true, |head| head.is_empty() || names_the_format(&head))
        // Sorting the keys moves the format's key far from the start.
        || read_text(path).is_ok_and(|text| names_the_format(&text))
}
