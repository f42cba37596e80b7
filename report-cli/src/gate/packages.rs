//! Tells the trifles that installed Python packages lose from the leaks that the gate fails on.
//!
//! Widely used packages lose a few small objects, as pandas does a string in each `read_csv`. Their
//! users can fix nothing, and would switch the gate off.

use crate::findings::{Evidence, Site};
use crate::report::Space;
use crate::symbolize::{Stack, authorship};
use std::collections::{HashMap, HashSet};

/// The most that one cause may lose in one process.
pub const MOST_BYTES: u64 = 4096;

/// Whether it is a small object that a package's extension made for that package's Python code.
fn is_packages(stack: &Stack) -> bool {
    let is_object = matches!(stack.function(), "PyObject_Malloc" | "PyObject_Realloc");
    let callers = stack.frames_to_main().skip(1);
    let mut callers = callers.filter(|&frame| !authorship::is_runtimes(stack, frame));
    let users = || authorship::users_frames(stack).next();
    is_object
        && callers.next().is_some_and(|frame| !frame.symbol.is_python)
        && users().is_none_or(|users| {
            let innermost = stack.python_sites().next();
            users.symbol.is_python && innermost.is_some_and(|it| !std::ptr::eq(&**it, users.site))
        })
}

/// Of `causes`, which has one for each site, those that are trifles.
pub fn trifles(sites: &[Site<'_>], causes: &[usize]) -> HashSet<usize> {
    let (mut bytes, mut serious) = (HashMap::<_, u64>::new(), HashSet::new());
    let sites = sites.iter().zip(causes.iter().copied());
    for (site, cause) in sites
        .clone()
        .filter(|(site, _)| site.report.dump.python.is_some())
    {
        let lost = match site.evidence {
            Evidence::Leak(Space::Host, _, part) if part.owner.is_some() => 0,
            Evidence::Leak(Space::Host, _, part) if is_packages(&part.stack) => {
                part.direct.bytes + part.indirect_bytes
            }
            _ => u64::MAX,
        };
        let sum = bytes.entry((cause, site.process)).or_default();
        *sum = sum.saturating_add(lost);
    }
    for (site, cause) in sites.filter(|_| !bytes.is_empty()) {
        if bytes
            .get(&(cause, site.process))
            .is_none_or(|&sum| sum > MOST_BYTES)
        {
            serious.insert(cause);
        }
    }
    let small = bytes.into_iter().filter(|&(_, sum)| sum > 0);
    small
        .map(|((cause, _), _)| cause)
        .filter(|it| !serious.contains(it))
        .collect()
}
