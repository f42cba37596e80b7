//! Gathers Valgrind's options from where it looks for them.

use crate::encoding;
use crate::escape::complain;
use crate::os::file::open_regular;
use std::ffi::{OsStr, OsString};
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::{env, io};

const RC_NAME: &str = ".valgrindrc";
const MAX_RC_BYTES: u64 = 1 << 20;

pub struct OptionWord {
    pub text: OsString,
    /// The variable or the file and line that it came from, unless that is the command line.
    pub origin: Option<String>,
}

/// Gives the options, of which later ones win, and the command.
pub fn gather(arguments: &[OsString]) -> (Vec<OptionWord>, &[OsString]) {
    let is_option = |word: &&OsString| word.as_bytes().starts_with(b"-") && *word != "--";
    let (given, command) = arguments.split_at(arguments.iter().take_while(is_option).count());
    let command = command.strip_prefix(&["--".into()]).unwrap_or(command);

    let mut words = Vec::new();
    if !given.contains(&"--command-line-only=yes".into()) {
        let home = env::var_os("HOME").map(PathBuf::from);
        words.extend(home.iter().flat_map(|home| from_file(&home.join(RC_NAME))));
        let variable = env::var_os("VALGRIND_OPTS").unwrap_or_default();
        words.extend(split(variable.as_bytes(), "VALGRIND_OPTS".to_owned()));
        if env::current_dir().ok() != home {
            words.extend(from_file(RC_NAME.as_ref()));
        }
    }
    words.extend(given.iter().map(|text| OptionWord {
        text: text.clone(),
        origin: None,
    }));
    (words, command)
}

/// There is no quoting. A word that starts with `#` begins a comment.
fn split(text: &[u8], origin: String) -> impl Iterator<Item = OptionWord> {
    let words = text
        .split(u8::is_ascii_whitespace)
        .filter(|word| !word.is_empty());
    words
        .take_while(|word| !word.starts_with(b"#"))
        .map(move |word| OptionWord {
            text: OsStr::from_bytes(word).to_owned(),
            origin: Some(origin.clone()),
        })
}

fn from_file(path: &Path) -> Vec<OptionWord> {
    let text = match read_own(path) {
        Ok(bytes) => bytes,
        Err(error) => {
            if path.exists() {
                complain(format_args!(
                    "warning: {} was not read: {error}",
                    path.display()
                ));
            }
            return Vec::new();
        }
    };
    let lines = text.split(|&byte| byte == b'\n').zip(1..);
    let words =
        lines.flat_map(|(line, number)| split(line, format!("{}:{number}", path.display())));
    words.collect()
}

/// Options name files to overwrite, so a file that another user could have written is not obeyed.
fn read_own(path: &Path) -> io::Result<Vec<u8>> {
    let file = open_regular(path)?;
    let metadata = file.metadata()?;
    if metadata.uid() != nix::unistd::geteuid().as_raw() || metadata.mode() & libc::S_IWOTH != 0 {
        return Err(io::Error::other(
            "it is another user's, or anyone may write to it",
        ));
    }
    if metadata.len() > MAX_RC_BYTES {
        return Err(io::Error::other("it is larger than 1 MiB"));
    }
    let mut bytes = Vec::new();
    encoding::decoding(file.take(MAX_RC_BYTES)).read_to_end(&mut bytes)?;
    Ok(bytes)
}
