//! The lists of used and unused suppressions.

use super::log::{Commas, Log};
use crate::escape::Escaped;
use crate::report::{Amount, Policy, Report, Suppression, Use};
use std::io;

fn described(entry: &Suppression) -> String {
    let (name, file) = (Escaped(&entry.name), Escaped(&entry.file));
    format!("{name} {file}:{}", entry.line)
}

pub fn used(log: &mut Log<'_, '_>, report: &Report) -> io::Result<()> {
    used_lines(&[report]).try_for_each(|line| log.verbose_line(line))
}

pub fn unused(log: &mut Log<'_, '_>, policy: &Policy) -> io::Result<()> {
    unused_lines(policy).try_for_each(|line| log.verbose_line(line))
}

/// Both lists, for several processes together.
pub fn listed(reports: &[&Report], policy: &Policy) -> Vec<String> {
    used_lines(reports).chain(unused_lines(policy)).collect()
}

fn used_lines<'a>(reports: &[&'a Report]) -> impl Iterator<Item = String> + use<'a> {
    let mut sums: Vec<Use<'_>> = Vec::new();
    for used in reports.iter().flat_map(|report| report.used_suppressions()) {
        match sums
            .iter_mut()
            .find(|sum| std::ptr::eq(sum.entry, used.entry))
        {
            Some(sum) => {
                sum.count = sum.count.saturating_add(used.count);
                sum.hidden += used.hidden;
            }
            None => sums.push(used),
        }
    }
    sums.into_iter().map(|used| {
        let Amount { bytes, blocks } = used.hidden;
        let hidden = match blocks {
            0 => String::new(),
            _ => format!(
                " suppressed: {} bytes in {} blocks",
                Commas(bytes),
                Commas(blocks)
            ),
        };
        let (count, entry) = (used.count, described(used.entry));
        format!("used_suppression: {count:6} {entry}{hidden}")
    })
}

/// These lines say `unused suppression` with a space, so that a script that searches for Valgrind's
/// `used_suppression:` does not match them.
fn unused_lines(policy: &Policy) -> impl Iterator<Item = String> {
    let entries = policy.suppressions.unused();
    entries.map(|entry| format!("unused suppression: {}", described(entry)))
}
