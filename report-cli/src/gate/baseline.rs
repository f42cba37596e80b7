//! The file of known leaks and errors. `docs/ci.md` describes its format.

use super::signature::{Caller, LeakClass, Signature, Subject, single_line};
use crate::encoding;
use crate::os::file::open_regular;
use crate::report::{Amount, Space};
use anyhow::{Context, Result, anyhow, bail, ensure};
use leakshim_schema::Unit;
use std::collections::BTreeMap;
use std::fmt::{self, Display};
use std::fs::{self, Permissions};
use std::io::{Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

const FORMAT_KEY: &str = "leakshim-baseline";
const FORMAT_VERSION: u64 = 1;
const MAX_BYTES: u64 = 256 << 20;
/// For each site, the most that one process may have. For an error, `blocks` counts occurrences.
#[derive(Debug, Default, PartialEq)]
pub struct Baseline(pub BTreeMap<Signature, Amount>);

impl Baseline {
    pub fn read(path: &Path) -> Result<Self> {
        let text = read_text(path).with_context(|| path.display().to_string())?;
        let hint = encoding::hint(text.as_bytes());
        Self::parse(&text)
            .map_err(|(line, cause)| anyhow!("{}:{line}: {cause}{hint}", path.display()))
    }

    /// Finds out before a long run whether [`Self::write`] would destroy something else.
    pub fn validate_destination(path: &Path) -> Result<()> {
        let validate = || {
            ensure!(folder_of(path).is_dir(), "its directory does not exist");
            if path.exists() {
                let text = read_text(path)?;
                let mut lines = lines(&text).peekable();
                let is_ours =
                    lines.peek().is_none() || lines.any(|(_, line)| line.starts_with(FORMAT_KEY));
                ensure!(is_ours, "the file that is there is not a baseline");
            }
            Ok(())
        };
        validate().with_context(|| format!("cannot write {}", path.display()))
    }

    /// Replaces the file whole, or leaves it as it was.
    pub fn write(&self, path: &Path) -> Result<()> {
        let write = || -> Result<()> {
            let path = path.canonicalize().unwrap_or_else(|_| path.to_owned());
            let mut file = tempfile::Builder::new()
                .permissions(Permissions::from_mode(0o666))
                .tempfile_in(folder_of(&path))?;
            file.write_all(self.to_string().as_bytes())?;
            if let Ok(old) = fs::metadata(&path) {
                file.as_file().set_permissions(old.permissions())?;
            }
            file.persist(&path)?;
            Ok(())
        };
        write().with_context(|| format!("cannot write {}", path.display()))
    }

    fn parse(text: &str) -> Result<Self, (usize, anyhow::Error)> {
        let mut lines = lines(text);
        let (number, first) = lines.next().unwrap_or((1, ""));
        validate_header(first).map_err(|cause| (number, cause))?;
        let mut entries: Vec<(usize, Signature, Amount)> = Vec::new();
        for (number, line) in lines {
            parse_line(number, line, &mut entries).map_err(|cause| (number, cause))?;
        }
        let mut baseline = Self::default();
        for (number, signature, amount) in entries {
            if signature.entry.is_empty() {
                return Err((number, anyhow!("this entry has no \"at\" line")));
            }
            // A merge of two branches may keep both versions of an entry.
            let kept = baseline.0.entry(signature).or_default();
            *kept = kept.most(amount);
        }
        Ok(baseline)
    }
}

fn folder_of(path: &Path) -> &Path {
    let folder = path.parent().filter(|it| !it.as_os_str().is_empty());
    folder.unwrap_or(".".as_ref())
}

fn read_text(path: &Path) -> Result<String> {
    let (file, mut bytes) = (open_regular(path)?, Vec::new());
    ensure!(
        file.metadata()?.len() <= MAX_BYTES,
        "too large for a baseline"
    );
    file.take(MAX_BYTES).read_to_end(&mut bytes)?;
    let text = encoding::decode(&bytes).replace("\r\n", "\n");
    Ok(text.replace('\r', "\n"))
}

/// The numbered lines that are neither blank nor comments.
fn lines(text: &str) -> impl Iterator<Item = (usize, &str)> {
    let is_padding = |c: char| c.is_whitespace() || matches!(c, '\u{feff}' | '\x1a');
    let lines = (1..).zip(text.lines().map(move |line| line.trim_matches(is_padding)));
    lines.filter(|(_, line)| !line.is_empty() && !line.starts_with('#'))
}

fn validate_header(line: &str) -> Result<()> {
    let version = line.strip_prefix(FORMAT_KEY);
    match version.map(|version| version.trim().parse::<u64>()) {
        Some(Ok(1..=FORMAT_VERSION)) => Ok(()),
        Some(Ok(version @ 1..)) => bail!(
            "the baseline has format version {version}, and this report-cli reads up to version \
             {FORMAT_VERSION}: use a newer report-cli"
        ),
        _ => bail!(
            "not a baseline: it must begin \"{FORMAT_KEY} {FORMAT_VERSION}\"; make one with \
             --write-baseline"
        ),
    }
}

fn parse_line(
    number: usize,
    line: &str,
    entries: &mut Vec<(usize, Signature, Amount)>,
) -> Result<()> {
    let (word, rest) = line.split_once(char::is_whitespace).unwrap_or((line, ""));
    let rest = single_line(&rest.replace('\t', " "));
    match (word, entries.last_mut().map(|(_, signature, _)| signature)) {
        ("at", Some(signature)) if signature.entry.is_empty() => signature.entry = rest,
        ("by", Some(signature)) if !signature.entry.is_empty() => {
            let parts = rest.strip_suffix(')').and_then(|it| it.rsplit_once('('));
            let (function, file) = parts.context("expected \"by FUNCTION (FILE)\"")?;
            let (function, file) = (single_line(function), single_line(file));
            signature.callers.push(Caller { function, file });
        }
        ("at" | "by", _) => bail!("an entry is a heading, one \"at\" line and then \"by\" lines"),
        ("<<<<<<<" | "=======" | ">>>>>>>" | "|||||||", _) => {
            bail!("a merge conflict was left here; keeping both sides is safe")
        }
        // Two baselines may be joined with `cat`.
        (FORMAT_KEY, _) => validate_header(line)?,
        _ => {
            let (subject, amount) = parse_heading(word, &rest).context(
                "expected a heading such as \"host lost: 40 bytes in 1 blocks\", \
                 \"handles lost: 2 handles\" or \"error mismatched_free: 1 times\"",
            )?;
            let signature = Signature {
                callers: Vec::new(),
                subject,
                entry: String::new(),
            };
            entries.push((number, signature, amount));
        }
    }
    Ok(())
}

/// Commas are taken only where they can be nothing but separators of thousands.
fn parse_number(text: &str) -> Option<u64> {
    let is_grouped = text.split(',').skip(1).all(|group| group.len() == 3);
    is_grouped.then(|| text.replace(',', "").parse().ok())?
}

fn parse_heading(first: &str, rest: &str) -> Option<(Subject, Amount)> {
    let (second, figures) = rest.split_once(':')?;
    let subject = match (first, second.trim()) {
        ("error", fault) => Subject::Error(fault.to_owned()),
        (space, class) => Subject::Leak(Space::from_key(space)?, LeakClass::from_key(class)?),
    };
    let figures = figures.split('#').next()?.split_whitespace();
    let words: Vec<_> = figures.map(|word| word.trim_end_matches('s')).collect();
    let (bytes, blocks) = match (&subject, &words[..]) {
        (Subject::Error(_), [count, "time"]) => (&"0", count),
        (Subject::Leak(space, _), [count, unit]) if is_counted_in(*space, unit) => (&"0", count),
        (Subject::Leak(..), [bytes, "byte", "in", blocks, "block"]) => (bytes, blocks),
        _ => return None,
    };
    let (bytes, blocks) = (parse_number(bytes)?, parse_number(blocks)?);
    Some((subject, Amount { bytes, blocks }))
}

fn is_counted_in(space: Space, word: &str) -> bool {
    matches!(space.info().unit, Unit::Count { singular, .. } if singular == word)
}

impl Display for Baseline {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(out, "{FORMAT_KEY} {FORMAT_VERSION}")?;
        writeln!(
            out,
            "# Known leaks and errors, with the most that one process may have of each."
        )?;
        for (signature, &amount) in &self.0 {
            let subject = &signature.subject;
            writeln!(out, "\n{subject}: {}", subject.figures(amount))?;
            writeln!(out, "  at {}", signature.entry)?;
            for caller in &signature.callers {
                writeln!(out, "  by {caller}")?;
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::gate::signature::tests::any_signature;
    use crate::test_support::seeded;
    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::sample::select;

    /// An entry of any resource, whose innermost function has any name.
    fn any_entry() -> impl Strategy<Value = (Signature, Amount)> {
        let classes = vec![
            LeakClass::Lost,
            LeakClass::Possible,
            LeakClass::Reachable,
            LeakClass::Growing,
        ];
        let subject = (select(Space::ALL.to_vec()), select(classes));
        let parts = (any_signature(), subject, "(?s).{0,12}", any::<(u64, u64)>());
        parts.prop_map(|(mut signature, (space, class), name, (bytes, blocks))| {
            signature.subject = Subject::Leak(space, class);
            signature.callers[0].function = single_line(&name);
            let bytes = if space.has_bytes() { bytes } else { 0 };
            (signature, Amount { bytes, blocks })
        })
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn what_is_written_is_read_back(entries in vec(any_entry(), 0..5)) {
            let baseline = Baseline(entries.into_iter().collect());
            prop_assert_eq!(Baseline::parse(&baseline.to_string()).unwrap(), baseline);
        }
    }
}
