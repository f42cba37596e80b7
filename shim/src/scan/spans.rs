//! Arithmetic on lists of address ranges. Safe code; runs in a check.
#![forbid(unsafe_code)]

use crate::sys::Span;

pub fn overlap(a: &Span, b: &Span) -> Span {
    let start = a.start.max(b.start);
    start..a.end.min(b.end).max(start)
}

/// What is left of `spans`, which are in order and apart, without `holes`, which need be neither.
pub fn subtract(spans: Vec<Span>, mut holes: Vec<Span>) -> Vec<Span> {
    holes.retain(|hole| !hole.is_empty());
    holes.sort_unstable_by_key(|hole| hole.start);
    let (mut holes, mut left) = (holes.into_iter().peekable(), Vec::new());
    let mut covered_until = 0;
    for span in spans {
        let mut next = span.start.max(covered_until);
        while let Some(hole) = holes.next_if(|hole| hole.start < span.end) {
            left.push(next..hole.start);
            covered_until = covered_until.max(hole.end);
            next = next.max(covered_until);
        }
        left.push(next..span.end);
    }
    left.retain(|span| !span.is_empty());
    left
}

/// Those of `spans`, which are in order and apart, that share an address with `area`.
pub fn overlapping<'a>(spans: &'a [Span], area: &Span) -> &'a [Span] {
    let rest = &spans[spans.partition_point(|span| span.end <= area.start)..];
    &rest[..rest.partition_point(|span| span.start < area.end)]
}

/// Whether one of `spans`, which are in order and apart, has `address`.
pub fn contain(spans: &[Span], address: usize) -> bool {
    !overlapping(spans, &(address..address + 1)).is_empty()
}

/// Appends `span`, joining it to the last one if they touch.
pub fn append(spans: &mut Vec<Span>, span: Span) {
    match spans.last_mut() {
        Some(last) if last.end == span.start => last.end = span.end,
        _ => spans.push(span),
    }
}
