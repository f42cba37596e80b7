//! Compares patterns with frames, allowing for what Valgrind would have called the same frames.

use crate::symbolize::{Frame, Site, Stack};
use crate::wildcard::{covers, glob};
use std::cell::Cell;

/// What Valgrind calls a function or object with no name.
const UNKNOWN: &str = "???";
/// Where entries expect the allocator to be.
const VALGRIND_PRELOADS: [&str; 2] = [
    "/usr/libexec/valgrind/vgpreload_memcheck-amd64-linux.so",
    "/usr/lib/valgrind/vgpreload_memcheck-amd64-linux.so",
];

/// One line of an entry's stack.
#[derive(Clone, Debug, Eq, PartialEq)]
pub enum Location {
    /// `...`
    Gap,
    Function(String),
    Object(String),
    Source(String, Option<u32>),
}

#[derive(Clone, Copy)]
enum Seen<'a> {
    /// A function that Valgrind replaces.
    Allocator(&'a str, Frame<'a>),
    Caller(Frame<'a>),
    /// Valgrind unwinds past the entry point, and takes the words there for nameless frames.
    Beyond,
}

/// The other frames by which some version of Valgrind shows a call to `function`.
fn disguises(function: &str) -> &'static [&'static [&'static str]] {
    match function {
        "posix_memalign" => &[&["memalign", "posix_memalign"]],
        "aligned_alloc" | "valloc" => &[&["memalign"]],
        "reallocarray" => &[&["malloc"], &["realloc"], &["realloc", "reallocarray"]],
        _ => &[],
    }
}

/// Valgrind often misses what is inlined into a lambda or a member of a local class.
pub fn may_lose_inlined_frames(site: &Site) -> bool {
    let outermost = site.frames().skip(1).last();
    let name = outermost.and_then(|frame| frame.symbol.mangled.as_deref());
    name.is_some_and(|name| name.starts_with("_ZZ"))
}

/// The frames after the shim's, each named only when it is reached.
#[derive(Clone)]
struct Callers<'a> {
    sites: &'a [std::rc::Rc<Site>],
    /// How many of the first site's frames have been given.
    given: usize,
    loses_inlined: bool,
    /// Set on reaching a site where `loses_inlined` makes a difference.
    could_lose: &'a Cell<bool>,
}

impl<'a> Iterator for Callers<'a> {
    type Item = Seen<'a>;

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
                return Some(Seen::Caller(frame));
            }
            (self.sites, self.given) = (rest, 0);
        }
    }
}

/// Whether the stack begins with the pattern, of which Valgrind keeps only `longest` lines.
///
/// The pattern ends with a gap, which stands for the rest of the stack.
pub fn begins(stack: &Stack, pattern: &[Location], longest: usize) -> bool {
    let Some(first) = stack.frames().next() else {
        return false;
    };
    let shortened;
    let pattern = if pattern.len() > longest + 1 {
        shortened = [&pattern[..longest], &[Location::Gap]].concat();
        &shortened
    } else {
        pattern
    };
    let could_lose = Cell::new(false);
    let begins_as = |names: &[&str], loses_inlined| {
        let head = names.iter().map(|name| Seen::Allocator(name, first));
        let callers = Callers {
            sites: stack.callers(),
            given: 0,
            loses_inlined,
            could_lose: &could_lose,
        };
        let is_gap = |location: &Location| matches!(location, Location::Gap);
        let beyond = std::iter::repeat_n(Seen::Beyond, longest.saturating_sub(stack.sites().len()));
        covers(
            pattern,
            head.chain(callers).chain(beyond),
            is_gap,
            Location::fits,
        )
    };
    let function = [stack.function()];
    let mut heads = std::iter::once(&function[..]).chain(disguises(function[0]).iter().copied());
    heads.any(|head| begins_as(head, false) || (could_lose.get() && begins_as(head, true)))
}

impl Location {
    fn fits(&self, seen: &Seen<'_>) -> bool {
        match (self, *seen) {
            (Self::Function(pattern), Seen::Allocator(name, _)) => glob(pattern, name),
            (Self::Function(pattern), Seen::Caller(frame)) => names_function(pattern, frame),
            (Self::Object(pattern), Seen::Allocator(_, frame)) => {
                let mut paths = VALGRIND_PRELOADS.into_iter().chain(frame.object());
                paths.any(|path| glob(pattern, path))
            }
            (Self::Object(pattern), Seen::Caller(frame)) => {
                glob(pattern, frame.object().unwrap_or(UNKNOWN))
            }
            (Self::Source(pattern, _), Seen::Allocator(..)) => glob(pattern, "vg_replace_malloc.c"),
            (Self::Source(pattern, line), Seen::Caller(frame)) => {
                // Valgrind gives every frame at an address the innermost one's line.
                let mut frames = frame.site.frames().take(1).chain([frame]);
                frames.any(|Frame { symbol, .. }| {
                    glob(pattern, symbol.file().unwrap_or(UNKNOWN))
                        && (line.is_none() || *line == symbol.line)
                })
            }
            (Self::Object(pattern), Seen::Beyond) => pattern == "*" || pattern == "[stack]",
            (Self::Gap, _) => true,
            (_, Seen::Beyond) => false,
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
        // Valgrind refuses the newer system call, so that glibc starts threads the older way.
        || (bare == "clone3" && glob(pattern, "clone"))
}

fn unversioned(name: &str) -> &str {
    name.split_once('@').map_or(name, |(bare, _)| bare)
}

/// LeakSanitizer's pattern: a substring, with `*`, and `^` and `$` to anchor it.
#[derive(Debug)]
pub struct Template(Vec<u8>);

impl Template {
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
    pub fn occurs_at(&self, site: &Site, is_shim: bool) -> bool {
        site.frames().any(|frame| {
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
