//! Arithmetic on lists of address ranges. Safe code; may run wherever the private heap may be used.
#![forbid(unsafe_code)]

use super::Span;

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

/// The addresses of `spans`, which may come in any order and overlap, in order and apart.
pub fn union(mut spans: Vec<Span>) -> Vec<Span> {
    spans.retain(|span| !span.is_empty());
    spans.sort_unstable_by_key(|span| span.start);
    spans.dedup_by(|later, first| {
        let touches = later.start <= first.end;
        if touches {
            first.end = first.end.max(later.end);
        }
        touches
    });
    spans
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sys::testing::seeded;
    use proptest::collection::vec;
    use proptest::prelude::*;
    use std::collections::BTreeSet;

    fn spans() -> impl Strategy<Value = Vec<Span>> {
        vec(
            (0..200_usize, 0..30_usize).prop_map(|(start, length)| start..start + length),
            0..12,
        )
    }

    fn addresses(spans: &[Span]) -> BTreeSet<usize> {
        spans.iter().cloned().flatten().collect()
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn lists_of_spans_behave_as_sets_of_addresses(some in spans(), holes in spans()) {
            let all = union(some.clone());
            prop_assert_eq!(addresses(&all), addresses(&some));
            prop_assert!(all.windows(2).all(|pair| pair[0].end < pair[1].start));

            let left = subtract(all, holes.clone());
            let expected = &addresses(&some) - &addresses(&holes);
            prop_assert_eq!(&addresses(&left), &expected);
            for address in 0..230 {
                prop_assert_eq!(contain(&left, address), expected.contains(&address));
            }
        }
    }
}
