//! What every format says of a record's threads or descriptors, beyond their number.

use super::log::Commas;
use crate::escape::Escaped;
use crate::report::{LossRecord, Part, Report, Space};

/// How many of a record's descriptors are named.
const MOST_NAMED: usize = 3;

/// What else is known of the resources of these parts of records, which are all of one process.
pub fn of_parts(report: &Report, space: Space, parts: &[&Part]) -> Option<String> {
    let parts = || parts.iter().copied();
    if let Some(cost) = report.system.stack_cost(space, parts()) {
        let (reserved, resident) = (Commas(cost.reserved), Commas(cost.resident));
        return Some(format!(
            "Their stacks take {reserved} bytes of address space, of which {resident} are in use"
        ));
    }
    let all = report.system.descriptors(space, parts());
    let named = all.iter().take(MOST_NAMED);
    let named = Vec::from_iter(named.map(|it| format!("{} ({})", it.number, Escaped(&it.target))));
    match all.len().checked_sub(1)?.saturating_sub(MOST_NAMED - 1) {
        0 => Some(format!("Open: {}", named.join(", "))),
        rest => Some(format!(
            "Open: {} and {} more",
            named.join(", "),
            Commas(rest as u64)
        )),
    }
}

/// The same for one record.
pub fn of_record(report: &Report, space: Space, record: &LossRecord) -> Option<String> {
    of_parts(report, space, &Vec::from_iter(&record.parts))
}
