//! Reads a suppression file. It may mix Valgrind's entries with LeakSanitizer's lines.

use super::entry::{Rule, Suppression, Target};
use super::frames::LsanPattern;
use super::location::Location;
use super::opener;
use crate::encoding;
use crate::escape::Escaped;
use crate::report::Kinds;
use leakshim_schema::Dump;
use std::fmt::{self, Display};
use std::io::{self, Read};
use std::path::Path;
use std::sync::Arc;

const MAX_BYTES: u64 = 64 << 20;
const MAX_QUOTED_CHARACTERS: usize = 60;
const KINDS_LINE: &str = "match-leak-kinds";

/// Memcheck's errors that leakshim does not look for. `Addr` and `Value` are followed by a size.
const OTHER_KINDS: &str = "Addr AlignMismatch BadAlign BadSize Cond CoreError CoreMem FdBadClose \
    FdBadUse FishyValue Jump Mempool Overlap Param ReallocZero User Value";
/// The other sanitizers' lines, which some projects keep in the same file.
const OTHER_SANITIZERS: &str = "alignment called_from_lib deadlock interceptor_name \
    interceptor_via_fun interceptor_via_lib mutex odr_violation race race_top signal \
    signed-integer-overflow thread unsigned-integer-overflow vptr vptr_check";

#[derive(Clone, Debug, Default)]
pub struct SuppressionFile {
    pub(super) entries: Vec<Arc<Suppression>>,
    pub(super) warnings: Vec<String>,
}

/// Why a file cannot be used.
#[derive(Debug)]
pub struct ParseError {
    pub file: String,
    pub line: Option<usize>,
    pub cause: String,
}

impl Display for ParseError {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (file, cause) = (Escaped(&self.file), Escaped(&self.cause));
        match self.line {
            Some(line) => write!(out, "{file}:{line}: {cause}"),
            None => write!(out, "{file}: {cause}"),
        }
    }
}

impl std::error::Error for ParseError {}

#[derive(Clone, Copy)]
struct Line<'a> {
    number: usize,
    text: &'a str,
}

impl<'a> Line<'a> {
    /// The two sides of the first colon.
    fn halves(self) -> Option<(&'a str, &'a str)> {
        let (label, value) = self.text.split_once(':')?;
        Some((label.trim_end(), value.trim_start()))
    }
}

impl Display for Line<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.text.char_indices().nth(MAX_QUOTED_CHARACTERS) {
            Some((end, _)) => write!(out, "`{}...`", &self.text[..end]),
            None => write!(out, "`{}`", self.text),
        }
    }
}

impl SuppressionFile {
    /// The file may be a pipe, as a shell's `<(...)` gives.
    pub fn load(path: &Path) -> Result<Self, ParseError> {
        let mut parser = Parser {
            name: path.to_string_lossy().into(),
            file: Self::default(),
        };
        let bytes = read(path).map_err(|error| ParseError {
            file: parser.name.clone(),
            line: None,
            cause: error.to_string(),
        })?;
        let text = encoding::decode(&bytes);
        parser.parse(&text).map_err(|mut parse_error| {
            parse_error.cause += encoding::hint(text.as_bytes());
            parse_error
        })?;
        Ok(parser.file)
    }

    /// The program's own entries. After a mistake, which is a warning here, none of them counts.
    pub fn built_into(dump: &Dump) -> Self {
        let mut parser = Parser {
            name: "__lsan_default_suppressions".into(),
            file: Self::default(),
        };
        match parser.parse(dump.suppressions.as_deref().unwrap_or_default()) {
            Ok(()) => parser.file,
            Err(parse_error) => Self {
                entries: Vec::new(),
                warnings: vec![format!(
                    "{parse_error}; the program's suppressions are not used"
                )],
            },
        }
    }

    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }
}

fn read(path: &Path) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    let file = std::fs::File::open(path)?;
    if file.take(MAX_BYTES + 1).read_to_end(&mut bytes)? as u64 > MAX_BYTES {
        return Err(io::Error::other("too large: the limit is 64 MiB"));
    }
    Ok(bytes)
}

/// The lines that say something. Files that were joined may have a byte order mark in any.
fn lines(text: &str) -> impl Iterator<Item = Line<'_>> {
    let is_padding =
        |character: char| character.is_whitespace() || "\u{feff}\x1a".contains(character);
    let ending = if text.contains('\n') { '\n' } else { '\r' };
    let lines = text.split(ending).zip(1..).map(move |(text, number)| Line {
        number,
        text: text.trim_matches(is_padding),
    });
    lines.filter(|line| !line.text.is_empty() && !line.text.starts_with('#'))
}

fn is_among(word: &str, list: &str) -> bool {
    list.split(' ').any(|known| known == word)
}

struct Parser {
    name: String,
    file: SuppressionFile,
}

impl Parser {
    fn parse_error(&self, line: Line<'_>, cause: impl Display) -> ParseError {
        ParseError {
            file: self.name.clone(),
            line: Some(line.number),
            cause: cause.to_string(),
        }
    }

    /// Warns instead of failing. Valgrind accepts these errors, and its files must work here.
    fn skip(&mut self, line: Line<'_>, cause: impl Display) {
        let place = format!("{}:{}", self.name, line.number);
        let warning = format!("{place}: {cause}, so the entry is skipped");
        self.file.warnings.push(warning);
    }

    fn add(&mut self, name: Line<'_>, rule: Rule) {
        self.file.entries.push(Arc::new(Suppression {
            name: name.text.to_owned(),
            file: self.name.clone(),
            line: name.number,
            rule,
            used: false.into(),
        }));
    }

    fn parse(&mut self, text: &str) -> Result<(), ParseError> {
        let mut lines = lines(text);
        while let Some(line) = lines.next() {
            match line.text.split_once(':') {
                None if line.text == "{" => {
                    let body = self.body(line, &mut lines)?;
                    self.entry(line, &body)?;
                }
                Some(("leak", "")) => return Err(self.parse_error(line, "`leak:` needs a pattern")),
                Some(("leak", pattern)) => self.add(line, Rule::Lsan(LsanPattern::new(pattern))),
                Some((kind, _)) if is_among(kind, OTHER_SANITIZERS) => {}
                _ => {
                    let cause = format!("expected `{{` alone, or `leak:PATTERN`, and found {line}");
                    return Err(self.parse_error(line, cause));
                }
            }
        }
        Ok(())
    }

    /// The lines between an opening brace and its closing one.
    fn body<'a>(
        &self,
        opening: Line<'a>,
        lines: impl Iterator<Item = Line<'a>>,
    ) -> Result<Vec<Line<'a>>, ParseError> {
        let mut body = Vec::new();
        for line in lines {
            match line.text {
                "}" => return Ok(body),
                "{" => {
                    let cause = format!("the entry from line {} has no `}}`", opening.number);
                    return Err(self.parse_error(line, cause));
                }
                _ => body.push(line),
            }
        }
        Err(self.parse_error(opening, "this entry has no `}` before the end of the file"))
    }

    fn entry(&mut self, opening: Line<'_>, body: &[Line<'_>]) -> Result<(), ParseError> {
        let [name, kind, rest @ ..] = body else {
            let cause = "an entry needs a name, a kind such as `Memcheck:Leak`, and frames";
            return Err(self.parse_error(opening, cause));
        };
        let Some(mut target) = self.target(*kind)? else {
            return Ok(());
        };
        let mut frames = rest;
        if let (Target::Leaks(kinds), [line, rest @ ..]) = (&mut target, rest)
            && let Some((KINDS_LINE, list)) = line.halves()
        {
            let parsed = list.parse();
            *kinds = parsed
                .map_err(|accepted| self.parse_error(*line, format!("{line}: {accepted}")))?;
            frames = rest;
        }
        let pattern = frames.iter().map(|&line| self.location(line));
        let mut pattern = pattern.collect::<Result<Vec<_>, _>>()?;
        if pattern
            .iter()
            .all(|location| *location == Location::Ellipsis)
        {
            let cause = "an entry needs a `fun:`, `obj:` or `src:` line";
            return Err(self.parse_error(*body.last().unwrap_or(kind), cause));
        }
        // Some builds of Valgrind show both frames for `realloc(NULL, size)`.
        if pattern.starts_with(&["malloc", "realloc"].map(|name| Location::Function(name.into()))) {
            pattern.remove(1);
        }
        if target == Target::Descriptor {
            opener::fold_libc_frames(&mut pattern);
        }
        pattern.push(Location::Ellipsis);
        self.add(*name, Rule::Valgrind(target, pattern.into()));
        Ok(())
    }

    /// `None` for an entry that is not for leakshim.
    fn target(&mut self, line: Line<'_>) -> Result<Option<Target>, ParseError> {
        let Some((tools, kind)) = line.halves() else {
            let cause = format!("expected a kind such as `Memcheck:Leak`, and found {line}");
            return Err(self.parse_error(line, cause));
        };
        let has_tool = |test: &dyn Fn(&str) -> bool| tools.split(',').map(str::trim).any(test);
        let is_ours = has_tool(&|tool| tool == "Memcheck" || tool == "leakshim");
        if kind == "FdNotClosed" && (is_ours || tools == "CoreError") {
            return Ok(Some(Target::Descriptor));
        }
        if !is_ours {
            if ["fun", "obj", "src", KINDS_LINE].contains(&tools) {
                self.skip(
                    line,
                    format!("the name or the kind is missing before {line}"),
                );
            } else if has_tool(&|tool| is_near(tool, "memcheck")) {
                self.skip(line, format!("{line} is not spelled `Memcheck:`"));
            }
            return Ok(None);
        }
        let sizeless = kind.trim_end_matches(|character: char| character.is_ascii_digit());
        Ok(match kind {
            "Leak" => Some(Target::Leaks(Kinds::ALL)),
            "Free" => Some(Target::Free),
            "SizeMismatch" => Some(Target::SizeMismatch),
            "Guard" => Some(Target::Guard),
            _ if is_among(sizeless, OTHER_KINDS) => None,
            // New versions of Memcheck add kinds, so only a likely typing error is refused.
            _ => match ["Leak", "Free"].iter().find(|known| is_near(kind, known)) {
                Some(known) => {
                    let cause = format!("unknown kind {line}: did you mean `Memcheck:{known}`?");
                    return Err(self.parse_error(line, cause));
                }
                None => {
                    self.skip(line, format!("{line} is no kind that leakshim knows"));
                    None
                }
            },
        })
    }

    fn location(&self, line: Line<'_>) -> Result<Location, ParseError> {
        Ok(match line.halves() {
            None if line.text == "..." => Location::Ellipsis,
            Some(("fun", name)) => Location::Function(name.to_owned()),
            Some(("obj", path)) => Location::Object(path.to_owned()),
            Some(("src", place)) => match place.rsplit_once(':') {
                None => Location::Source(place.to_owned(), None),
                Some((file, number)) => {
                    let bad =
                        |_| self.parse_error(line, format!("{line} must end with a line number"));
                    let number = number.trim().parse().map_err(bad)?;
                    Location::Source(file.to_owned(), Some(number))
                }
            },
            _ => {
                let cause =
                    format!("expected `fun:`, `obj:`, `src:`, `...` or `}}`, and found {line}");
                return Err(self.parse_error(line, cause));
            }
        })
    }
}

/// Whether `word` differs from `known` only by case, a typing error or two, or a suffix.
fn is_near(word: &str, known: &str) -> bool {
    let (word, known) = (word.to_ascii_lowercase(), known.to_ascii_lowercase());
    word.starts_with(&known) || strsim::osa_distance(&word, &known) <= known.len() / 4
}
