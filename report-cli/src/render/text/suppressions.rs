//! The lists of used and unused suppressions.

use super::log::{Commas, Log};
use crate::escape::Escaped;
use crate::report::{Amount, Policy, Report, Suppression};
use std::io;

fn described(entry: &Suppression) -> String {
    let (name, file) = (Escaped(&entry.name), Escaped(&entry.file));
    format!("{name} {file}:{}", entry.line)
}

pub fn used(log: &mut Log<'_>, report: &Report) -> io::Result<()> {
    for used in report.used_suppressions() {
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
        log.aside(format_args!("used_suppression: {count:6} {entry}{hidden}"))?;
    }
    Ok(())
}

/// The wording keeps these lines from those who search for `used_suppression:`.
pub fn unused(log: &mut Log<'_>, policy: &Policy) -> io::Result<()> {
    let mut entries = policy.suppressions.unused();
    entries
        .try_for_each(|entry| log.aside(format_args!("unused suppression: {}", described(entry))))
}
