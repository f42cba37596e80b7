//! The shim's own heap is a real allocator.

use super::{PLANTED, Stage, assert_loses};
use crate::support::{ALLOCATORS, Totals, total};

#[test]
fn memory_is_counted_and_given_back() {
    let stage = Stage::new("heap.c");
    for scene in ["statistics", "trimmed", "handed_over"] {
        stage.finds_planted(scene);
    }
}

#[test]
fn the_programs_limits_are_not_spent_on_the_shim() {
    let stage = Stage::new("heap.c");
    stage.finds_planted("locked");
    // At the limit there may be no room for records either, and the dump then says so.
    for allocator in ALLOCATORS {
        let dump = stage.compare(
            "runs_out_of_addresses",
            &[("LEAKSHIM_ALLOCATOR", allocator)],
        );
        assert_eq!(dump.host.lost(), PLANTED, "{allocator}");
    }
}

#[test]
fn a_leak_that_repeats_is_counted_whole() {
    let dump = Stage::new("heap.c").compare("repeated_leak", &[]);
    assert_loses(&dump, total(1000 * PLANTED.bytes, 1000), "repeated_leak");
}
