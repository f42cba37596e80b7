//! Finds and reads the file, and words the mistakes in it.

use crate::encoding;
use crate::escape::complain;
use crate::os::file::open_regular;
use anyhow::{Context, Error, Result, anyhow, ensure};
use std::fmt::Display;
use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use toml::de::DeTable;

const NAME: &str = "leakshim.toml";
const MAX_BYTES: u64 = 256 << 10;
const MAX_QUOTED_CHARACTERS: usize = 80;

pub struct ConfigFile {
    path: PathBuf,
    text: String,
}

impl ConfigFile {
    /// The nearest file, from the current directory up.
    pub fn find() -> Result<Option<Self>> {
        // A directory that has been deleted is in no project.
        let Ok(current) = std::env::current_dir() else {
            return Ok(None);
        };
        for folder in current.ancestors() {
            let path = folder.join(NAME);
            // A link counts as its maker's, and a dangling one is a mistake to report.
            let Ok(entry) = path.symlink_metadata() else {
                continue;
            };
            let user = nix::unistd::geteuid().as_raw();
            if !is_trusted(entry.uid(), folder.metadata()?.uid(), user) {
                complain(format_args!(
                    "warning: {} is ignored, as it belongs to another user ({}); \
                     --config=FILE uses it, and --no-config hides this warning",
                    path.display(),
                    entry.uid()
                ));
                return Ok(None);
            }
            return Self::read(if folder == current { NAME.into() } else { path }).map(Some);
        }
        Ok(None)
    }

    pub fn read(path: PathBuf) -> Result<Self> {
        let read = || {
            let mut bytes = Vec::new();
            let file = open_regular(&path)?;
            file.take(MAX_BYTES + 1).read_to_end(&mut bytes)?;
            ensure!(
                bytes.len() as u64 <= MAX_BYTES,
                "over {} KiB, which is too large for a file of options",
                MAX_BYTES >> 10
            );
            Ok(encoding::decode(&bytes))
        };
        let text = read().with_context(|| path.display().to_string())?;
        Ok(Self { path, text })
    }

    /// What relative paths in the file start from.
    pub fn folder(&self) -> &Path {
        self.path.parent().unwrap_or(Path::new(""))
    }

    pub fn table(&self) -> Result<DeTable<'_>> {
        let table = DeTable::parse(&self.text).map_err(|error| {
            let offset = error.span().map_or(0, |span| span.start);
            let cause = match encoding::hint(self.text.as_bytes()) {
                "" => {
                    let line = self.text.lines().nth(self.line_number(offset) - 1);
                    let line = line.unwrap_or_default();
                    let hint = look_alike_hint(line).unwrap_or_default();
                    format!("{}, in {}{hint}", error.message(), quoted(line))
                }
                hint => format!("not TOML{hint}"),
            };
            self.mistake(offset, cause)
        })?;
        Ok(table.into_inner())
    }

    pub fn line_number(&self, offset: usize) -> usize {
        // An error at the end of the file belongs to its last line.
        let before = self.text.trim_end().bytes().take(offset);
        1 + before.filter(|&byte| byte == b'\n').count()
    }

    pub fn mistake(&self, offset: usize, cause: impl Display) -> Error {
        let (path, line) = (self.path.display(), self.line_number(offset));
        anyhow!("{path}:{line}: {cause}")
    }
}

/// Anyone can leave a file in a folder such as `/tmp`, and its options could hide leaks or have a
/// report overwrite our files. A folder's owner controls all that is below it anyway, and in a
/// container the checkout often belongs to another user than the one who runs the tests.
fn is_trusted(file_owner: u32, folder_owner: u32, user: u32) -> bool {
    [user, folder_owner, 0].contains(&file_owner)
}

/// Text pasted from a web page can have no-break spaces and curly quotes, which are hard to spot.
fn look_alike_hint(line: &str) -> Option<String> {
    let is_look_alike = |it: &char| !it.is_ascii() && (it.is_whitespace() || "“”‘’".contains(*it));
    let code = u32::from(line.chars().find(is_look_alike)?);
    Some(format!(
        "; replace U+{code:04X} with a plain space or quote"
    ))
}

/// Text from the file, for a message.
pub fn quoted(text: &str) -> String {
    let text = text.trim();
    match text.char_indices().nth(MAX_QUOTED_CHARACTERS) {
        Some((end, _)) => format!("`{}...`", &text[..end]),
        None => format!("`{text}`"),
    }
}

#[cfg(test)]
mod tests {
    use super::is_trusted;

    #[test]
    fn only_a_strangers_file_in_someone_elses_folder_is_distrusted() {
        let (root, user, stranger) = (0, 1000, 1001);
        assert!(is_trusted(user, root, user));
        assert!(is_trusted(root, stranger, user));
        assert!(is_trusted(stranger, stranger, root));
        assert!(!is_trusted(stranger, root, user));
        assert!(!is_trusted(stranger, root, root));
        assert!(!is_trusted(stranger, user, user));
    }
}
