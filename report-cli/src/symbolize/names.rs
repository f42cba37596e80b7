//! Function names without what a rebuild, a new parameter or another compiler would change.

use super::Symbol;

/// The scoped name alone: `ns::Pool::take` for `T* ns::Pool<T>::take(int) const [clone .cold]`.
pub fn plain(symbol: &Symbol) -> Option<String> {
    let qualified = symbol.qualified_name();
    qualified
        .as_deref()
        .or(symbol.function.as_deref())
        .map(simplify)
}

/// The last part of a plain name, which is all that debug information has for some functions.
pub fn unscoped(name: &str) -> &str {
    name.rsplit("::").next().unwrap_or(name)
}

/// One part of a plain name, without what a compiler or a macro made up to keep it unique. That
/// changes when something is added earlier in the file.
pub fn unnumbered(part: &str) -> &str {
    // A file's static constructors are named after the first symbol that it defines.
    const NAMED: [&str; 2] = ["_GLOBAL__sub_I_", "_GLOBAL__sub_D_"];
    // The test cases of doctest and Catch2, and Clang's lambdas.
    const COUNTED: [&str; 4] = ["DOCTEST_ANON_", "C_A_T_C_H_", "CATCH2_INTERNAL_", "$_"];
    let bare = part.trim_start_matches('_');
    match NAMED.iter().find(|start| part.starts_with(*start)) {
        Some(start) => start,
        None if COUNTED.iter().any(|start| bare.starts_with(start)) => {
            part.trim_end_matches(|character: char| character.is_ascii_digit())
        }
        None => part,
    }
}

fn simplify(name: &str) -> String {
    let unversioned = name.split('@').next().unwrap_or(name);
    let without_brackets = without_brackets(&unversioned.replace("(anonymous namespace)::", ""));
    let mut name = without_brackets.trim();
    while let Some(rest) = [" const", " volatile", "&"]
        .iter()
        .find_map(|qualifier| name.strip_suffix(qualifier))
        .filter(|rest| !rest.ends_with("operator") && !rest.ends_with("operator&"))
    {
        name = rest.trim_end();
    }
    // A template function's name has its return type in front, and an operator's has spaces.
    let scope_end = operator_at(name).unwrap_or(name.len());
    let start = name[..scope_end].rfind(' ').map_or(0, |space| space + 1);
    // Optimisers append `.constprop.0` and the like to C names.
    let name = name[start..].split('.').next().unwrap_or_default();
    match name.trim_start_matches("::") {
        "" => unversioned.to_owned(),
        name => name.to_owned(),
    }
}

fn operator_at(name: &str) -> Option<usize> {
    let is_word = |character: char| character.is_alphanumeric() || character == '_';
    let mut places = name.match_indices("operator");
    let is_keyword = |&(at, word): &(usize, &str)| {
        !name[..at].ends_with(is_word) && !name[at + word.len()..].starts_with(is_word)
    };
    places.find(is_keyword).map(|(at, _)| at)
}

fn ends_with_keyword(name: &str) -> bool {
    let before = name.strip_suffix("operator");
    before.is_some_and(|before| before.is_empty() || before.ends_with([' ', ':']))
}

/// Drops all that is in brackets: parameters, template arguments, tags and lambdas' numbers.
fn without_brackets(name: &str) -> String {
    let (mut kept, mut depth, mut rest) = (String::new(), 0_usize, name);
    while let Some(character) = rest.chars().next() {
        let mut length = character.len_utf8();
        if depth == 0 && "()[]<>-=".contains(character) && ends_with_keyword(&kept) {
            // These brackets are the name.
            length = match character {
                '(' | '[' => length + usize::from(rest[1..].starts_with([')', ']'])),
                _ => rest.find(|c| !"<>-=*".contains(c)).unwrap_or(rest.len()),
            }
            .max(length);
            kept.push_str(&rest[..length]);
        } else if "(<[{".contains(character) {
            if depth == 0 && character == '{' {
                kept.push_str("{}");
            } else if kept.is_empty() && character == '<' {
                // Rust's `<Type as Trait>::method`.
                let end = rest[1..].find([' ', '<', '>']).unwrap_or(0);
                kept.push_str(&rest[1..=end]);
            }
            depth += 1;
        } else if rest.starts_with("->") && depth > 0 {
            length = 2;
        } else if ")>]}".contains(character) {
            depth = depth.saturating_sub(1);
        } else if depth == 0 {
            kept.push(character);
        }
        rest = &rest[length..];
    }
    kept.replace(" const::", "::").replace("::::", "::")
}

#[cfg(test)]
mod tests {
    use super::simplify;

    #[test]
    fn only_the_scoped_name_is_kept() {
        for (shown, plain) in [
            ("make.constprop.0", "make"),
            ("pthread_create@@GLIBC_2.34", "pthread_create"),
            ("n::f(int, char const*) [clone .isra.0]", "n::f"),
            ("int* n::Pool<int>::take<2>(int) const &&", "n::Pool::take"),
            ("(anonymous namespace)::A::name[abi:cxx11]()", "A::name"),
            (
                "A::f() const::{lambda(int)#2}::operator()(int) const",
                "A::f::{}::operator()",
            ),
            ("operator new[](unsigned long)", "operator new"),
            ("A::operator<<(int)", "A::operator<<"),
            ("bool operator< <int>(A<int>)", "operator<"),
            ("A::operator[](int)", "A::operator[]"),
            ("A::operator&(A)", "A::operator&"),
            (
                "void std::vector<int>::_M_realloc_insert<int>(int&&)",
                "std::vector::_M_realloc_insert",
            ),
            (
                "<app::Pool<T> as core::clone::Clone>::clone",
                "app::Pool::clone",
            ),
            ("my_operator(int)", "my_operator"),
            ("(((", "((("),
        ] {
            assert_eq!(simplify(shown), plain);
        }
    }
}
