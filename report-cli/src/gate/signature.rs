//! What identifies a leak or an error from one build to the next: names, and no address or line.

use crate::escape::Escaped;
use crate::report::Space;
use crate::symbolize::names;
use leakshim_schema::{Amount, Kind, Unit};
use std::fmt;
use std::rc::Rc;

/// How many of the user's frames an entry of version 1 has.
pub const DEPTH: usize = 4;
/// How many functions in a row may have left no frame, by jumping on towards the allocator.
const MAX_TAIL_CALLS: usize = 2;
const UNKNOWN: &str = "???";

#[derive(Clone, Debug, Eq, Hash, Ord, PartialEq, PartialOrd)]
pub enum Subject {
    Leak(Space, LeakClass),
    /// The fault's name in dumps.
    Error(String),
}

/// As a baseline heads an entry: `host lost`, or `error mismatched_free`.
impl fmt::Display for Subject {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Error(fault) => write!(out, "error {fault}"),
            Self::Leak(space, class) => write!(out, "{} {}", space.key(), class.key()),
        }
    }
}

impl Subject {
    /// An amount of this, in its own unit.
    pub fn figures(&self, Amount { bytes, blocks }: Amount) -> String {
        match self {
            Self::Error(_) => format!("{blocks} times"),
            Self::Leak(space, _) => match space.info().unit {
                Unit::Bytes { .. } => format!("{bytes} bytes in {blocks} blocks"),
                Unit::Count { plural, .. } => format!("{blocks} {plural}"),
            },
        }
    }
}

/// The leak kinds as a baseline has them. Definitely and indirectly lost are both `Lost`, because
/// in a lost cycle the addresses decide which block is reported as definite.
#[derive(Clone, Copy, Debug, Eq, Hash, Ord, PartialEq, PartialOrd)]
pub enum LeakClass {
    Lost,
    Possible,
    Reachable,
    Growing,
}

impl LeakClass {
    fn key(self) -> &'static str {
        match self {
            Self::Lost => "lost",
            Self::Possible => "possible",
            Self::Reachable => "reachable",
            Self::Growing => "growing",
        }
    }

    pub fn from_key(key: &str) -> Option<Self> {
        let all = [Self::Lost, Self::Possible, Self::Reachable, Self::Growing];
        all.into_iter().find(|class| class.key() == key)
    }

    pub fn of(kind: Kind) -> Self {
        match kind {
            Kind::Definite | Kind::Indirect => Self::Lost,
            Kind::Possible => Self::Possible,
            Kind::Reachable => Self::Reachable,
        }
    }
}

/// A function, with the base name of its source file or else of its binary.
#[derive(Clone, Debug, Eq, Hash, Ord, PartialEq, PartialOrd)]
pub struct Caller {
    pub function: String,
    pub file: String,
}

impl fmt::Display for Caller {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{} ({})", self.function, self.file)
    }
}

/// Text as a baseline stores it: escaped, on one line and with single spaces, so that an editor
/// that trims or converts white space does not change it.
pub fn single_line(text: &str) -> String {
    let is_word = |word: &str| !word.is_empty() && word.bytes().all(|it| it.is_ascii_graphic());
    if text.split(' ').all(is_word) {
        return text.to_owned();
    }
    let text = Escaped(text).to_string().replace('\u{feff}', r"\u{feff}");
    let words: Vec<_> = text.split_whitespace().collect();
    match words.is_empty() {
        true => UNKNOWN.to_owned(),
        false => words.join(" "),
    }
}

impl Caller {
    fn bare(&self) -> &str {
        names::unnumbered(names::unscoped(&self.function))
    }

    /// An inlined function with internal linkage has lost its scope.
    fn is_named_like(&self, other: &Self) -> bool {
        let [a, b] = [self, other].map(|it| it.function.split("::").map(names::unnumbered));
        let is_bare = |it: &Self| !it.function.contains("::");
        self.bare() == other.bare() && (is_bare(self) || is_bare(other) || a.eq(b))
    }
}

/// The order is that of a baseline: by file and function, so that neighbours stay together.
#[derive(Clone, Debug, Eq, Hash, Ord, PartialEq, PartialOrd)]
pub struct Signature {
    pub callers: Vec<Rc<Caller>>,
    pub subject: Subject,
    /// The function that the program called, such as `malloc`, or `malloc in libz`.
    pub entry: String,
    /// `None` in version 1, where an entry is good for any program and test.
    pub context: Option<Rc<Context>>,
}

#[derive(Debug, Default, Eq, Hash, Ord, PartialEq, PartialOrd)]
pub struct Context {
    pub program: String,
    pub test: Option<String>,
}

impl Signature {
    /// A short form for tools that follow a finding from commit to commit.
    pub fn fingerprint(&self) -> String {
        let callers = self.callers.iter().map(|caller| format!("\n{caller}"));
        let text = format!(
            "{}\n{}{}",
            self.subject,
            self.entry,
            String::from_iter(callers)
        );
        format!("{:08x}", crc32fast::hash(text.as_bytes()))
    }

    /// The functions, innermost first, in which a rebuild may make the stack begin.
    pub fn inner_names(&self) -> impl Iterator<Item = &str> {
        let callers = self.callers.iter().take(MAX_TAIL_CALLS + 1);
        callers.map(|caller| caller.bare())
    }

    /// Whether this may be the same site after a change of optimisation, or in version 1 of the
    /// outermost caller.
    pub fn resembles(&self, other: &Self) -> bool {
        (&self.subject, &self.context) == (&other.subject, &other.context)
            && self.are_alike(&self.callers, &other.callers)
    }

    /// The same, if one of the two has lost its innermost frames. `return malloc(size)` leaves a
    /// frame where it is inlined, and none where it is a jump.
    pub fn resembles_outwards(&self, other: &Self) -> bool {
        let is_outer_part = |part: &Self, whole: &Self| {
            let mut rests = (1..=MAX_TAIL_CALLS).filter_map(|lost| whole.callers.get(lost..));
            rests.any(|rest| self.are_alike(&part.callers, rest))
        };
        (&self.subject, &self.entry, &self.context)
            == (&other.subject, &other.entry, &other.context)
            && (is_outer_part(self, other) || is_outer_part(other, self))
    }

    /// Whether the generated numbers in the names, as in `DOCTEST_ANON_FUNC_2`, are equal. If they
    /// differ, this may be the same test case after an edit, or another test case.
    pub fn is_numbered_like(&self, other: &Self) -> bool {
        let [ours, theirs] = [self, other].map(|it| {
            let parts = it.callers.iter().flat_map(|it| it.function.split("::"));
            parts.filter(|&part| names::unnumbered(part) != part)
        });
        ours.zip(theirs).all(|(a, b)| a == b)
    }

    pub fn is_in_file_of(&self, other: &Self) -> bool {
        let files = [self, other].map(|it| it.callers.first().map(|caller| &caller.file));
        files[0] == files[1]
    }

    /// Whether one list of callers is the other with gaps.
    fn are_alike(&self, ours: &[Rc<Caller>], theirs: &[Rc<Caller>]) -> bool {
        let (Some(a), Some(b)) = (ours.first(), theirs.first()) else {
            return false;
        };
        let most = self.context.as_ref().map_or(DEPTH - 1, |_| usize::MAX);
        let needed = ours.len().min(theirs.len()).min(most);
        a.is_named_like(b)
            && found_in_order(ours, theirs).max(found_in_order(theirs, ours)) >= needed
    }
}

/// How many of `wanted`, from its start, `among` has in the same order. Tail calls leave gaps.
fn found_in_order(wanted: &[Rc<Caller>], among: &[Rc<Caller>]) -> usize {
    let mut rest = among.iter();
    let is_found = |caller: &&Rc<Caller>| rest.any(|other| caller.is_named_like(other));
    wanted.iter().take_while(is_found).count()
}

#[cfg(test)]
pub(super) mod tests {
    use super::*;
    use crate::test_support::seeded;
    use proptest::prelude::*;

    /// A lost block from `malloc`. `"f@lib.c main"` is `f` in `lib.c`, called by `main` in `app.c`.
    pub fn signature(stack: &str) -> Signature {
        let caller = |word: &str| {
            let (function, file) = word.split_once('@').unwrap_or((word, "app.c"));
            Caller {
                function: function.to_owned(),
                file: file.to_owned(),
            }
        };
        Signature {
            callers: stack.split_whitespace().map(caller).map(Rc::new).collect(),
            subject: Subject::Leak(Space::Host, LeakClass::Lost),
            entry: "malloc".to_owned(),
            context: None,
        }
    }

    /// The same in version 2.
    pub fn in_test(stack: &str, program: &str, test: Option<&str>) -> Signature {
        let (program, test) = (program.to_owned(), test.map(str::to_owned));
        Signature {
            context: Some(Rc::new(Context { program, test })),
            ..signature(stack)
        }
    }

    /// Few names, so that two signatures are often similar.
    pub fn any_signature() -> impl Strategy<Value = Signature> {
        "((n::)?[fgh](@b\\.c)? ){1,4}".prop_map(|stack| signature(&stack))
    }

    #[test]
    fn a_site_resembles_what_a_rebuild_can_make_of_it() {
        for (old, new, expected) in [
            ("f g h main", "f g h other", true),
            ("f g h main", "f h main", true),
            ("n::f main", "f main", true),
            ("f DOCTEST_ANON_FUNC_2", "f DOCTEST_ANON_FUNC_8", true),
            ("n::f main", "m::f main", false),
            ("f g h main", "f g other main", false),
            ("f g main", "g main", false),
            ("", "", false),
        ] {
            assert_eq!(
                signature(old).resembles(&signature(new)),
                expected,
                "{old} / {new}"
            );
        }
    }

    #[test]
    fn in_version_2_another_caller_test_or_program_is_another_site() {
        let old = in_test("f g h i test_old main", "app", Some("A.b"));
        assert!(old.resembles(&in_test("f h i test_old main", "app", Some("A.b"))));
        for new in [
            in_test("f g h i test_new main", "app", Some("A.b")),
            in_test("f g h i test_old main", "app", Some("A.c")),
            in_test("f g h i test_old main", "app", None),
            in_test("f g h i test_old main", "other", Some("A.b")),
        ] {
            assert!(
                !old.resembles(&new) && !old.resembles_outwards(&new),
                "{new:?}"
            );
        }
    }

    #[test]
    fn tail_calls_may_hide_two_inner_frames_but_not_three() {
        let whole = signature("f g h main");
        assert!(whole.resembles_outwards(&signature("h main")));
        assert!(!whole.resembles_outwards(&signature("main")));
    }

    #[test]
    fn a_site_does_not_resemble_one_of_another_resource() {
        let on_device = Signature {
            subject: Subject::Leak(Space::Device, LeakClass::Lost),
            ..signature("f main")
        };
        assert!(!on_device.resembles(&signature("f main")));
    }

    /// Code scanning services follow a finding from commit to commit by this value.
    #[test]
    fn the_fingerprint_is_stable() {
        assert_eq!(signature("f main").fingerprint(), "2f20b01a");
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn resemblance_is_reflexive_and_symmetric(a in any_signature(), b in any_signature()) {
            prop_assert!(a.resembles(&a));
            prop_assert_eq!(a.resembles(&b), b.resembles(&a));
            prop_assert_eq!(a.resembles_outwards(&b), b.resembles_outwards(&a));
        }
    }
}
