//! Writes the entry that suppresses a record or an error, both here and under Valgrind.

use super::entry::{Reported, Target};
use super::frames::may_lose_inlined_frames;
use crate::escape::is_active;
use crate::report::kind_name;
use crate::symbolize::{Frame, Stack, authorship, glibc};
use std::fmt::{self, Display};

const ELLIPSIS: &str = "...";

pub struct GeneratedSuppression {
    /// Such as `Memcheck:Leak`.
    pub kind: &'static str,
    /// The line that follows the kind, if there is one.
    pub extra: Option<String>,
    /// Such as `fun:malloc`.
    pub locations: Vec<String>,
}

impl GeneratedSuppression {
    pub const NAME: &str = "insert_a_suppression_name_here";

    pub(super) fn new(reported: Reported<'_>, stack: &Stack) -> Self {
        let (kind, extra) = match reported {
            Reported::Leak(kind) => {
                let kinds = format!("match-leak-kinds: {}", kind_name(kind));
                ("Memcheck:Leak", Some(kinds))
            }
            Reported::Descriptor => ("CoreError:FdNotClosed", None),
            Reported::Error(fault) if Target::of(fault) == Target::Guard => {
                ("leakshim:Guard", None)
            }
            Reported::Error(_) => ("Memcheck:Free", None),
        };
        let mut locations = match stack.is_of_request() {
            true => Vec::new(),
            false => allocator(stack.function()),
        };
        // Past the marker of a folded stack, frames are missing here and there.
        let callers = stack.frames_to_main().skip(1);
        let callers = callers.take_while(|it| it.site.recursion.is_none());
        match stack.python_sites().next() {
            None => locations.extend(callers.map(caller)),
            Some(_) => locations.extend(in_python(stack)),
        }
        locations.dedup_by(|next, line| line == ELLIPSIS && next == ELLIPSIS);
        Self {
            kind,
            extra,
            locations,
        }
    }
}

/// The innermost frames that are not the interpreter's, and the user's innermost Python function.
/// What lies between them changes with each version of Python or of a package.
fn in_python(stack: &Stack) -> impl Iterator<Item = String> {
    const INNERMOST: usize = 3;
    let mut frames = authorship::frames(stack).split_off(1);
    frames.retain(|&(frame, _)| !authorship::is_runtimes(stack, frame));
    let last = frames
        .iter()
        .position(|(it, is_own)| *is_own && it.symbol.is_python);
    let kept = frames
        .into_iter()
        .take(last.map_or(INNERMOST, |last| last + 1))
        .enumerate();
    let kept = kept.filter(move |&(depth, _)| depth < INNERMOST || Some(depth) == last);
    kept.flat_map(|(_, (frame, _))| {
        // Every file's top level has the same name.
        let line = match (frame.symbol.function.as_deref(), frame.symbol.file()) {
            (Some("<module>"), Some(file)) => location("src", file),
            _ => caller(frame),
        };
        [ELLIPSIS.into(), line]
    })
}

/// Valgrind's versions disagree on some allocators, and these lines suit them all.
fn allocator(function: &str) -> Vec<String> {
    match function {
        "posix_memalign" => vec![ELLIPSIS.into(), "fun:posix_memalign".into()],
        "aligned_alloc" => vec!["fun:memalign".into()],
        "valloc" | "reallocarray" => vec!["obj:*/vgpreload_memcheck*".into()],
        _ => vec![location("fun", function)],
    }
}

fn caller(frame: Frame<'_>) -> String {
    match (frame.symbol.mangled.as_deref(), frame.object()) {
        _ if frame.symbol.inlined && may_lose_inlined_frames(frame.site) => ELLIPSIS.into(),
        // With a version after it, Valgrind does not take this for `(below main)`.
        (Some(name), _) if name.starts_with("__libc_start_main") => "fun:__libc_start_main*".into(),
        _ if frame.symbol.is_below_main() => "fun:(below main)".into(),
        (Some(name), _) if glibc::owns(frame) && glibc::canonical(name) == "clone" => {
            "fun:clone*".into()
        }
        (Some(name), _) if frame.symbol.is_cold => location("fun", name) + "*",
        (Some(name), _) => location("fun", name),
        (None, object) => location("obj", object.unwrap_or("*")),
    }
}

/// The format has no escapes, so a star stands for what could not be read back from a line.
fn location(tag: &str, name: &str) -> String {
    let is_lost = |character| {
        is_active(character) || matches!(character, '\u{feff}' | '\u{fffd}'..='\u{ffff}')
    };
    let name = name.replace(is_lost, "*");
    match name.trim() {
        trimmed if trimmed.is_empty() || trimmed != name => format!("{tag}:*{trimmed}*"),
        _ => format!("{tag}:{name}"),
    }
}

/// The whole entry, ending with a newline.
impl Display for GeneratedSuppression {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(out, "{{\n   <{}>\n   {}", Self::NAME, self.kind)?;
        for line in self.extra.iter().chain(&self.locations) {
            writeln!(out, "   {line}")?;
        }
        writeln!(out, "}}")
    }
}
