//! Single lines of the user's source files.

use crate::os::file::open_regular;
use std::collections::HashMap;
use std::io::Read;
use std::path::Path;

const MAX_FILE_BYTES: u64 = 4 << 20;
const MAX_LINE_CHARACTERS: usize = 200;
/// Debug information can name any file, and the page may be published.
const EXTENSIONS: &str =
    "c cc cpp cxx c++ cu cuh h hh hpp hxx h++ inl ipp tcc f f90 f95 f03 rs zig d s py pyx pyw";

#[derive(Default)]
pub struct SourceLines(HashMap<String, Vec<String>>);

impl SourceLines {
    pub fn line(&mut self, path: &str, number: u32) -> Option<&str> {
        if !self.0.contains_key(path) {
            self.0
                .insert(path.to_owned(), read(path.as_ref()).unwrap_or_default());
        }
        let line = self.0[path].get(number.checked_sub(1)? as usize)?;
        Some(line.as_str()).filter(|line| !line.is_empty())
    }
}

fn read(path: &Path) -> Option<Vec<String>> {
    let extension = path.extension()?;
    EXTENSIONS
        .split(' ')
        .find(|known| extension.eq_ignore_ascii_case(known))?;
    let mut bytes = Vec::new();
    open_regular(path)
        .ok()?
        .take(MAX_FILE_BYTES)
        .read_to_end(&mut bytes)
        .ok()?;
    let tidy = |line: &str| {
        line.trim()
            .replace('\t', " ")
            .chars()
            .take(MAX_LINE_CHARACTERS)
            .collect()
    };
    Some(String::from_utf8_lossy(&bytes).lines().map(tidy).collect())
}
