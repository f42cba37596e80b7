//! The file of known leaks and errors. `docs/ci.md` describes its format.

use super::comments::Comments;
use super::signature::{self, Caller, LeakClass, Signature, Subject, single_line};
use crate::encoding;
use crate::os::file::open_regular;
use crate::report::{Amount, Space};
use anyhow::{Context, Result, anyhow, bail, ensure};
use leakshim_schema::Unit;
use rustc_hash::FxHashMap;
use std::collections::{BTreeMap, hash_map};
use std::fs::{self, Permissions};
use std::io::{self, BufWriter, Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::rc::Rc;

const FORMAT_KEY: &str = "leakshim-baseline";
const FORMAT_VERSION: u64 = 2;
const BANNER: &str = "# Known leaks and errors, with the most that one process may have of each.";
const MAX_BYTES: u64 = 256 << 20;

/// For each site, the most that one process may have. For an error, `blocks` counts occurrences.
#[derive(Debug, Default, PartialEq)]
pub struct Baseline(pub BTreeMap<Signature, Amount>);

impl Baseline {
    pub fn read(path: &Path) -> Result<(Self, Comments)> {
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
    pub fn write(&self, path: &Path, comments: &Comments) -> Result<()> {
        let write = || -> Result<()> {
            let path = path.canonicalize().unwrap_or_else(|_| path.to_owned());
            let mut file = tempfile::Builder::new()
                .permissions(Permissions::from_mode(0o666))
                .tempfile_in(folder_of(&path))?;
            self.print(&mut BufWriter::new(&mut file), comments)?;
            if let Ok(old) = fs::metadata(&path) {
                file.as_file().set_permissions(old.permissions())?;
            }
            file.persist(&path)?;
            Ok(())
        };
        write().with_context(|| format!("cannot write {}", path.display()))
    }

    fn parse(text: &str) -> Result<(Self, Comments), (usize, anyhow::Error)> {
        let mut lines = lines(text);
        let (number, first) = lines.next().unwrap_or((1, ""));
        let mut parser = Parser {
            version: version(first).map_err(|cause| (number, cause))?,
            entries: Vec::new(),
            callers: FxHashMap::default(),
        };
        for (number, line) in lines {
            parser.line(number, line).map_err(|cause| (number, cause))?;
        }
        let comments = parser.comments(text);
        let mut entries = Vec::with_capacity(parser.entries.len());
        for Entry {
            line,
            signature,
            amount,
        } in parser.entries
        {
            if signature.entry.is_empty() {
                return Err((line, anyhow!("this entry has no \"at\" line")));
            }
            if signature
                .context
                .as_ref()
                .is_some_and(|it| it.program.is_empty())
            {
                let cause = "this entry has no \"program\" line; to bring a file of version 1 up \
                             to date, leave its first line as it was and use --upgrade-baseline";
                return Err((line, anyhow!(cause)));
            }
            entries.push((signature, amount));
        }
        // A merge of two branches may keep both versions of an entry.
        entries.sort_by(|one, other| one.0.cmp(&other.0));
        entries.dedup_by(|(signature, amount), (earlier, kept)| {
            (signature == earlier)
                .then(|| *kept = kept.most(*amount))
                .is_some()
        });
        Ok((Self(entries.into_iter().collect()), comments))
    }

    /// Every signature must have its context.
    fn print(&self, out: &mut impl Write, comments: &Comments) -> io::Result<()> {
        let comments = |signature: Option<&Signature>| {
            let lines = (!comments.0.is_empty()).then(|| comments.0.get(&signature.cloned()));
            String::from_iter(
                lines
                    .flatten()
                    .into_iter()
                    .flatten()
                    .map(|line| format!("{line}\n")),
            )
        };
        write!(
            out,
            "{FORMAT_KEY} {FORMAT_VERSION}\n{BANNER}\n{}",
            comments(None)
        )?;
        for (signature, &amount) in &self.0 {
            let (subject, comments) = (&signature.subject, comments(Some(signature)));
            writeln!(out, "\n{comments}{subject}: {}", subject.figures(amount))?;
            writeln!(out, "  at {}", signature.entry)?;
            for caller in &signature.callers {
                writeln!(out, "  by {caller}")?;
            }
            if let Some(context) = &signature.context {
                writeln!(out, "  program {}", context.program)?;
                context
                    .test
                    .iter()
                    .try_for_each(|test| writeln!(out, "  test {test}"))?;
            }
        }
        out.flush()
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
    let text = encoding::decode(&bytes);
    Ok(match text.contains('\r') {
        true => text.replace("\r\n", "\n").replace('\r', "\n"),
        false => text,
    })
}

/// The numbered lines that are neither blank nor comments.
fn lines(text: &str) -> impl Iterator<Item = (usize, &str)> {
    let is_padding = |c: char| c.is_whitespace() || matches!(c, '\u{feff}' | '\x1a');
    let lines = (1..).zip(text.lines().map(move |line| line.trim_matches(is_padding)));
    lines.filter(|(_, line)| !line.is_empty() && !line.starts_with('#'))
}

fn version(line: &str) -> Result<u64> {
    let version = line.strip_prefix(FORMAT_KEY);
    match version.map(|version| version.trim().parse::<u64>()) {
        Some(Ok(version @ 1..=FORMAT_VERSION)) => Ok(version),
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

struct Entry {
    /// The number of its heading's line.
    line: usize,
    signature: Signature,
    amount: Amount,
}

struct Parser<'a> {
    /// That of the latest header. Two baselines may be joined with `cat`.
    version: u64,
    entries: Vec<Entry>,
    /// By their lines. Each is parsed and kept once, since most are in very many entries.
    callers: FxHashMap<&'a str, Rc<Caller>>,
}

impl<'a> Parser<'a> {
    fn line(&mut self, number: usize, line: &'a str) -> Result<()> {
        let (word, rest) = line.split_once(char::is_whitespace).unwrap_or((line, ""));
        let rest = || single_line(&rest.replace('\t', " "));
        match (
            word,
            self.entries.last_mut().map(|entry| &mut entry.signature),
        ) {
            ("at", Some(signature)) if signature.entry.is_empty() => signature.entry = rest(),
            ("by", Some(signature)) if !signature.entry.is_empty() => {
                let caller = match self.callers.entry(line) {
                    hash_map::Entry::Occupied(known) => known.get().clone(),
                    hash_map::Entry::Vacant(place) => place.insert(parse_caller(&rest())?).clone(),
                };
                signature.callers.push(caller);
            }
            ("at" | "by", _) => {
                bail!("an entry is a heading, one \"at\" line and then \"by\" lines")
            }
            ("program" | "test", signature) => {
                let context = signature.and_then(|it| Rc::get_mut(it.context.as_mut()?));
                let context = context.with_context(|| {
                    format!(
                        "\"{word}\" belongs in an entry below \"{FORMAT_KEY} {FORMAT_VERSION}\""
                    )
                })?;
                match word {
                    "program" if context.program.is_empty() => context.program = rest(),
                    "test" if context.test.is_none() => context.test = Some(rest()),
                    _ => bail!("an entry has at most one \"{word}\" line"),
                }
            }
            ("<<<<<<<" | "=======" | ">>>>>>>" | "|||||||", _) => {
                bail!("a merge conflict was left here; keeping both sides is safe")
            }
            (FORMAT_KEY, _) => self.version = version(line)?,
            _ => {
                let (subject, amount) = parse_heading(word, &rest()).context(
                    "expected a heading such as \"host lost: 40 bytes in 1 blocks\", \
                     \"handles lost: 2 handles\" or \"error mismatched_free: 1 times\"",
                )?;
                let signature = Signature {
                    callers: Vec::new(),
                    subject,
                    entry: String::new(),
                    context: (self.version > 1).then(Rc::<signature::Context>::default),
                };
                self.entries.push(Entry {
                    line: number,
                    signature,
                    amount,
                });
            }
        }
        Ok(())
    }

    /// A comment belongs to the heading on its own line, or else to the next.
    fn comments(&self, text: &str) -> Comments {
        let mut comments = Comments::default();
        for (number, line) in (1..).zip(text.lines()) {
            let Some(start) = line.find('#') else {
                continue;
            };
            let entry = self
                .entries
                .get(self.entries.partition_point(|it| it.line < number));
            let is_comment =
                line[..start].trim().is_empty() || entry.is_some_and(|it| it.line == number);
            let comment = line[start..].trim_end();
            if is_comment && comment != BANNER {
                let lines = comments.0.entry(entry.map(|it| it.signature.clone()));
                lines.or_default().push(comment.to_owned());
            }
        }
        comments
    }
}

fn parse_caller(text: &str) -> Result<Rc<Caller>> {
    let parts = text.strip_suffix(')').and_then(|it| it.rsplit_once('('));
    let (function, file) = parts.context("expected \"by FUNCTION (FILE)\"")?;
    let (function, file) = (single_line(function), single_line(file));
    Ok(Rc::new(Caller { function, file }))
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::gate::signature::tests::{any_signature, in_test};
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
            Rc::make_mut(&mut signature.callers[0]).function = single_line(&name);
            let test = (bytes % 2 == 0).then(|| single_line(&name));
            signature.context = in_test("", &single_line(&name), test.as_deref()).context;
            let bytes = if space.has_bytes() { bytes } else { 0 };
            (signature, Amount { bytes, blocks })
        })
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn what_is_written_is_read_back(entries in vec(any_entry(), 0..5)) {
            let (baseline, mut text) = (Baseline(entries.into_iter().collect()), Vec::new());
            baseline.print(&mut text, &Comments::default()).unwrap();
            prop_assert_eq!(Baseline::parse(str::from_utf8(&text).unwrap()).unwrap().0, baseline);
        }
    }
}
