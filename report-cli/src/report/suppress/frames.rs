//! Compares patterns with frames, allowing for what Valgrind would have called the same frames.

use super::across_glibc::{self, GlibcFrame};
use super::location::Location;
use crate::symbolize::glibc::{self, ThreadStart};
use crate::symbolize::{CallSite, Frame, Stack};
use crate::wildcard::{covers, glob};
use std::cell::{Cell, OnceCell};

/// What Valgrind calls a function or object with no name.
const UNKNOWN: &str = "???";
/// Where entries expect the allocator to be.
const VALGRIND_PRELOADS: [&str; 4] = [
    "/usr/libexec/valgrind/vgpreload_memcheck-amd64-linux.so",
    "/usr/lib/valgrind/vgpreload_memcheck-amd64-linux.so",
    "/usr/libexec/valgrind/vgpreload_memcheck-arm64-linux.so",
    "/usr/lib/valgrind/vgpreload_memcheck-arm64-linux.so",
];

#[derive(Clone, Copy)]
enum ValgrindFrame<'a> {
    /// A function that Valgrind replaces.
    Allocator(&'a str, Frame<'a>),
    Caller(Frame<'a>),
    /// Valgrind unwinds past the entry point, and takes the words there for nameless frames.
    Beyond,
}

/// The other frames by which some version of Valgrind shows a call to `function`.
fn valgrind_aliases(function: &str) -> &'static [&'static [&'static str]] {
    match function {
        "posix_memalign" => &[&["memalign", "posix_memalign"]],
        "aligned_alloc" | "valloc" => &[&["memalign"]],
        "reallocarray" => &[&["malloc"], &["realloc"], &["realloc", "reallocarray"]],
        _ => &[],
    }
}

/// Valgrind often misses what is inlined into a lambda or a member of a local class.
pub fn may_lose_inlined_frames(site: &CallSite) -> bool {
    let outermost = site.frames().skip(1).last();
    let name = outermost.and_then(|frame| frame.symbol.mangled.as_deref());
    name.is_some_and(|name| name.starts_with("_ZZ"))
}

/// The frames after the shim's, each named only when it is reached.
#[derive(Clone)]
struct Callers<'a, 'b> {
    sites: &'a [std::rc::Rc<CallSite>],
    /// How many of the first site's frames have been given.
    given: usize,
    loses_inlined: bool,
    /// Set on reaching a site where `loses_inlined` makes a difference.
    could_lose: &'b Cell<bool>,
}

impl<'a> Iterator for Callers<'a, '_> {
    type Item = Frame<'a>;

    fn next(&mut self) -> Option<Self::Item> {
        loop {
            let (site, rest) = self.sites.split_first()?;
            if self.given == 0 && may_lose_inlined_frames(site) {
                self.could_lose.set(true);
                self.given = if self.loses_inlined {
                    site.frames().count() - 1
                } else {
                    0
                };
            }
            if let Some(frame) = site.frames().nth(self.given) {
                self.given += 1;
                return Some(frame);
            }
            (self.sites, self.given) = (rest, 0);
        }
    }
}

/// One stack, to be compared with many patterns.
pub struct StackComparison<'a> {
    stack: &'a Stack,
    /// Valgrind keeps only this many lines of a pattern.
    longest: usize,
    thread: OnceCell<ThreadStart<'a>>,
    /// `None` if no caller is glibc's.
    normalized: OnceCell<Option<Vec<Frame<'a>>>>,
}

/// The lines of a Valgrind entry. They end with an added `...`, which matches the rest of the
/// stack.
#[derive(Debug, Default)]
pub struct Pattern {
    lines: Vec<Location>,
    normalized: Vec<Location>,
}

impl From<Vec<Location>> for Pattern {
    fn from(lines: Vec<Location>) -> Self {
        let normalized = across_glibc::normalize_pattern(&lines);
        Self { lines, normalized }
    }
}

impl<'a> StackComparison<'a> {
    pub fn new(stack: &'a Stack, longest: usize) -> Self {
        Self {
            stack,
            longest,
            thread: OnceCell::new(),
            normalized: OnceCell::new(),
        }
    }

    pub fn begins_with(&self, pattern: &Pattern) -> bool {
        let shortened: Pattern;
        let pattern = if pattern.lines.len() > self.longest + 1 {
            shortened = [&pattern.lines[..self.longest], &[Location::Ellipsis]]
                .concat()
                .into();
            &shortened
        } else {
            pattern
        };
        let could_lose = Cell::new(false);
        let callers = |loses_inlined| Callers {
            sites: self.stack.callers(),
            given: 0,
            loses_inlined,
            could_lose: &could_lose,
        };
        let matches_normalized = |frames: &[Frame<'a>]| {
            // The normalized pattern does not match where `obj:` names libc just before one of the
            // program's functions, so the original is tried too.
            self.matches(&pattern.normalized, frames.iter().copied())
                || pattern.normalized.len() < pattern.lines.len()
                    && self.matches(&pattern.lines, frames.iter().copied())
        };
        self.matches(&pattern.lines, callers(false))
            || could_lose.get() && self.matches(&pattern.lines, callers(true))
            || self.normalized().is_some_and(matches_normalized)
            || self.matches_across_fold(&pattern.lines)
    }

    /// A folded stack has lost calls that the pattern may name. So after its marker, whatever the
    /// marker may stand for is left out on both sides.
    fn matches_across_fold(&self, lines: &[Location]) -> bool {
        let (sites, thread) = (self.stack.callers(), self.thread());
        let Some(marker) = sites.iter().position(|site| site.recursion.is_some()) else {
            return false;
        };
        let (inner, outer) = sites.split_at(marker + 1);
        let frames = |sites: &'a [std::rc::Rc<CallSite>]| {
            Vec::from_iter(sites.iter().flat_map(|site| site.frames()))
        };
        let fits = |line: &Location, frame| line.fits(&ValgrindFrame::Caller(frame), thread);
        let inner = frames(inner);
        (1..lines.len()).any(|count| {
            let head = [
                &lines[..count],
                &[Location::Function(CallSite::RECURSION.into())],
            ]
            .concat();
            if !self.matches(
                &[&head[..], &[Location::Ellipsis]].concat(),
                inner.iter().copied(),
            ) {
                return false;
            }
            let members = frames(sites[marker].recursion.as_deref().unwrap_or_default());
            let recurs = |line: &Location| {
                *line != Location::Ellipsis && members.iter().any(|&it| fits(line, it))
            };
            let (dropped, rest): (Vec<_>, Vec<_>) =
                lines[count..].iter().cloned().partition(recurs);
            let outer = frames(outer)
                .into_iter()
                .filter(|&it| !dropped.iter().any(|line| fits(line, it)));
            self.matches(&[head, rest].concat(), inner.iter().copied().chain(outer))
        })
    }

    fn thread(&self) -> ThreadStart<'a> {
        *self.thread.get_or_init(|| ThreadStart::of(self.stack))
    }

    fn normalized(&self) -> Option<&[Frame<'a>]> {
        let make = || {
            let mut sites = self.stack.callers().iter();
            let has_glibc = sites.any(|site| glibc::library_of(site).is_some());
            has_glibc
                .then(|| across_glibc::normalize_stack(self.stack.frames().skip(1), self.thread()))
        };
        self.normalized.get_or_init(make).as_deref()
    }

    fn matches(
        &self,
        lines: &[Location],
        callers: impl Iterator<Item = Frame<'a>> + Clone,
    ) -> bool {
        let Some(first) = self.stack.frames().next() else {
            return false;
        };
        let (function, thread) = ([self.stack.function()], self.thread());
        let beyond = self.longest.saturating_sub(self.stack.sites().len());
        let aliases = valgrind_aliases(function[0]).iter().copied();
        let none = self.stack.is_of_request().then_some(&[][..]);
        let mut heads = std::iter::once(&function[..]).chain(aliases).chain(none);
        heads.any(|names| {
            let head = names
                .iter()
                .map(|name| ValgrindFrame::Allocator(name, first));
            let seen = head
                .chain(callers.clone().map(ValgrindFrame::Caller))
                .chain(std::iter::repeat_n(ValgrindFrame::Beyond, beyond));
            let is_gap = |location: &Location| matches!(location, Location::Ellipsis);
            covers(lines, seen, is_gap, |line, seen| line.fits(seen, thread))
        })
    }
}

impl Location {
    fn fits<'a>(&self, seen: &ValgrindFrame<'a>, thread: ThreadStart<'a>) -> bool {
        let in_glibc = |frame| GlibcFrame::new(frame, thread);
        match (self, *seen) {
            (Self::Function(pattern), ValgrindFrame::Allocator(name, _)) => glob(pattern, name),
            (Self::Function(pattern), ValgrindFrame::Caller(frame)) => {
                names_function(pattern, frame)
                    || in_glibc(frame).is_some_and(|it| it.is_function(pattern))
            }
            (Self::GlibcFunction(pattern), ValgrindFrame::Caller(frame)) => in_glibc(frame)
                .is_some_and(|it| it.is_function(pattern) || names_function(pattern, frame)),
            (Self::GlibcFunction(_), ValgrindFrame::Allocator(..)) => false,
            (Self::Object(pattern), ValgrindFrame::Allocator(_, frame)) => {
                let mut paths = VALGRIND_PRELOADS.into_iter().chain(frame.object());
                paths.any(|path| glob(pattern, path))
            }
            (Self::Object(pattern), ValgrindFrame::Caller(frame)) => {
                glob(pattern, frame.object().unwrap_or(UNKNOWN))
                    || in_glibc(frame).is_some_and(|it| it.is_in(pattern))
            }
            (Self::Source(pattern, _), ValgrindFrame::Allocator(..)) => {
                glob(pattern, "vg_replace_malloc.c")
            }
            (Self::Source(pattern, line), ValgrindFrame::Caller(frame)) => {
                // Valgrind gives every frame at an address the innermost one's line.
                let mut frames = frame.site.frames().take(1).chain([frame]);
                frames.any(|Frame { symbol, .. }| {
                    glob(pattern, symbol.file().unwrap_or(UNKNOWN))
                        && (line.is_none() || *line == symbol.line)
                })
            }
            (Self::Object(pattern), ValgrindFrame::Beyond) => {
                pattern == "*" || pattern == "[stack]"
            }
            (Self::Ellipsis, _) => true,
            (_, ValgrindFrame::Beyond) => false,
        }
    }
}

fn names_function(pattern: &str, Frame { symbol, .. }: Frame<'_>) -> bool {
    // Valgrind's name for an inlined function whose entry it cannot follow.
    if symbol.inlined && pattern == "UnknownInlinedFun" {
        return true;
    }
    let Some(name) = symbol.mangled.as_deref() else {
        return glob(pattern, UNKNOWN);
    };
    // Whether a name has its `@@VERSION` depends on which symbol table was installed.
    let (bare, bare_pattern) = (unversioned(name), unversioned(pattern));
    glob(pattern, name)
        || (bare != name && glob(pattern, bare))
        || (bare == name && bare_pattern == name)
        || (symbol.is_cold && glob(pattern, &format!("{name}.cold")))
        || (symbol.is_below_main() && pattern == "(below main)")
}

fn unversioned(name: &str) -> &str {
    name.split_once('@').map_or(name, |(bare, _)| bare)
}

/// LeakSanitizer's pattern: a substring, with `*`, and `^` and `$` to anchor it.
#[derive(Debug)]
pub struct LsanPattern(Vec<u8>);

impl LsanPattern {
    pub fn new(text: &str) -> Self {
        let start = text
            .strip_prefix('^')
            .map_or(format!("*{text}"), String::from);
        let whole = match start.split_once('$') {
            Some((anchored, _)) => anchored.to_owned(),
            None => start + "*",
        };
        Self(whole.into_bytes())
    }

    /// The shim's own path is no part of the program, and has words such as `lib` and `cache`.
    pub fn occurs_at(&self, site: &CallSite, is_shim: bool) -> bool {
        let folded = site.recursion.iter().flat_map(|members| members.iter());
        let sites = std::iter::once(site).chain(folded.map(|member| &**member));
        sites.flat_map(CallSite::frames).any(|frame| {
            let qualified = frame.symbol.qualified_name();
            let names = [
                frame.symbol.function.as_deref(),
                qualified.as_deref(),
                frame.symbol.path.as_deref(),
                frame.object().filter(|_| !is_shim),
            ];
            let is_gap = |&byte: &u8| byte == b'*';
            let mut names = names.into_iter().flatten();
            names.any(|name| covers(&self.0, name.bytes(), is_gap, u8::eq))
        })
    }
}
