//! Matching with wildcards, in time proportional to the pattern's length times the text's.

/// Whether `pattern` matches all of `items`. A gap, such as `*` or `...`, matches any number of
/// them.
///
/// This is the usual greedy algorithm. After a mismatch it backtracks only to the latest gap, which
/// takes one more item. Earlier gaps need no retry: the latest can take whatever they could.
pub fn covers<P, T>(
    pattern: &[P],
    items: impl Iterator<Item = T> + Clone,
    is_gap: impl Fn(&P) -> bool,
    fits: impl Fn(&P, &T) -> bool,
) -> bool {
    let (mut pattern, mut items, mut latest_gap) = (pattern, items, None);
    loop {
        match pattern {
            [last] if is_gap(last) => return true,
            [first, rest @ ..] if is_gap(first) => {
                pattern = rest;
                latest_gap = Some((rest, items.clone()));
                continue;
            }
            _ => {}
        }
        match (pattern, items.next(), &mut latest_gap) {
            (_, None, _) => return pattern.is_empty(),
            ([first, rest @ ..], Some(item), _) if fits(first, &item) => pattern = rest,
            (_, _, None) => return false,
            (_, _, Some((after_gap, resumed))) => {
                resumed.next();
                (pattern, items) = (after_gap, resumed.clone());
            }
        }
    }
}

/// Valgrind's glob: `*` is any text and `?` any byte, with no escapes.
pub fn glob(pattern: &str, text: &str) -> bool {
    let fits = |&wanted: &u8, &found: &u8| wanted == b'?' || wanted == found;
    covers(pattern.as_bytes(), text.bytes(), |&byte| byte == b'*', fits)
}

#[cfg(test)]
mod tests {
    use super::glob;

    fn by_definition(pattern: &[u8], text: &[u8]) -> bool {
        match (pattern, text) {
            ([b'*', rest @ ..], _) => (0..=text.len()).any(|at| by_definition(rest, &text[at..])),
            ([wanted, rest @ ..], [found, more @ ..]) => {
                (*wanted == b'?' || wanted == found) && by_definition(rest, more)
            }
            _ => pattern.is_empty() && text.is_empty(),
        }
    }

    fn words(alphabet: &str, longest: usize) -> Vec<String> {
        let mut words = vec![String::new()];
        let mut next = 0;
        while words[next].len() < longest {
            let stem = words[next].clone();
            words.extend(alphabet.chars().map(|letter| format!("{stem}{letter}")));
            next += 1;
        }
        words
    }

    #[test]
    fn agrees_with_the_definition_on_every_short_input() {
        let texts = words("ab", 5);
        for pattern in words("ab*?", 5) {
            for text in &texts {
                let expected = by_definition(pattern.as_bytes(), text.as_bytes());
                assert_eq!(glob(&pattern, text), expected, "{pattern} on {text}");
            }
        }
    }

    #[test]
    fn many_stars_do_not_multiply_the_work() {
        assert!(!glob(&("*a".repeat(200) + "b"), &"a".repeat(2000)));
    }
}
