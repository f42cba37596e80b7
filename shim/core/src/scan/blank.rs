//! Finds untouched memory from `/proc/self/smaps` alone. Runs in a check.
//!
//! That file says how much of each mapping is in use, but not where. So a large mapping that is
//! mostly unused is split for a moment, by making every other piece of it executable, and the kernel
//! then lists the pieces one by one. Those that are partly used are split again.

use crate::sys::procfs::{self, Mapping};
use crate::sys::{Span, kernel, spans};

/// gVisor gives memory out in pieces of this size.
const SMALLEST_PIECE: usize = 2 << 20;
/// With less unused than this, reading a mapping is no slower than splitting it.
const WORTH_SPLITTING: usize = 8 << 20;
const PIECES: usize = 64;
/// Far below the kernel's limit on mappings.
const MOST_PIECES_AT_ONCE: usize = 8192;

/// Private memory that has never been touched, in order. Only with `may_split` is any found inside a
/// mapping that is partly used.
pub fn find(may_split: bool) -> Vec<Span> {
    let mut blank = Vec::new();
    let mut pending = Vec::new();
    sort(
        procfs::usage().unwrap_or_default(),
        &mut blank,
        &mut pending,
    );
    while may_split && !pending.is_empty() {
        let batch = pending.split_off(pending.len().saturating_sub(MOST_PIECES_AT_ONCE / PIECES));
        let mut pieces: Vec<Span> = batch.iter().flat_map(pieces).collect();
        pieces.sort_unstable_by_key(|piece| piece.start);
        batch.iter().for_each(split);
        let usage = procfs::usage();
        batch.iter().for_each(join);
        let mut usage = usage.unwrap_or_default();
        usage.retain_mut(|(mapping, _)| {
            // A piece may have merged with a neighbour, or the split may have been refused.
            let [piece] = spans::overlapping(&pieces, &mapping.span) else {
                return false;
            };
            (mapping.span, mapping.executable) = (spans::overlap(piece, &mapping.span), false);
            true
        });
        sort(usage, &mut blank, &mut pending);
    }
    blank.sort_unstable_by_key(|span| span.start);
    blank
}

/// Sorts mappings, each with its bytes in use, into those that are blank and those worth splitting.
fn sort(usage: Vec<(Mapping, usize)>, blank: &mut Vec<Span>, pending: &mut Vec<Mapping>) {
    // A device's memory may count as unused whatever it holds.
    let is_plain = |mapping: &Mapping| {
        mapping.readable && !mapping.shared && !mapping.name.starts_with(b"/dev/")
    };
    for (mapping, used) in usage.into_iter().filter(|(mapping, _)| is_plain(mapping)) {
        let unused = mapping.span.len().saturating_sub(used);
        let can_be_split = !mapping.executable && !mapping.is_file() && mapping.name != b"[stack]";
        if used == 0 {
            blank.push(mapping.span);
        } else if unused >= WORTH_SPLITTING && can_be_split {
            pending.push(mapping);
        }
    }
}

fn pieces(mapping: &Mapping) -> impl Iterator<Item = Span> {
    let size = (mapping.span.len() / PIECES).next_power_of_two();
    let size = size.max(SMALLEST_PIECE);
    let starts = (mapping.span.start / size * size..mapping.span.end).step_by(size);
    starts.map(move |start| spans::overlap(&(start..start + size), &mapping.span))
}

/// `extra` is added to the mapping's own protection.
fn protect(mapping: &Mapping, span: Span, extra: i32) {
    let write = if mapping.writable {
        libc::PROT_WRITE
    } else {
        0
    };
    let protection = (libc::PROT_READ | write | extra) as usize;
    // SAFETY: the pages keep every permission that they had.
    let _ = unsafe { kernel::call(libc::SYS_mprotect, [span.start, span.len(), protection]) };
}

fn split(mapping: &Mapping) {
    for piece in pieces(mapping).skip(1).step_by(2) {
        protect(mapping, piece, libc::PROT_EXEC);
    }
}

fn join(mapping: &Mapping) {
    protect(mapping, mapping.span.clone(), 0);
}
