//! Function names without what a rebuild, a new parameter or another compiler would change.

use super::Symbol;

/// The scoped name alone: `ns::Pool::take` for `T* ns::Pool<T>::take(int) const [clone .cold]`.
pub fn plain(symbol: &Symbol) -> Option<&str> {
    let work_out = || {
        let qualified = symbol.qualified_name();
        let name = qualified.as_deref().or(symbol.function.as_deref())?;
        Some(simplify(name).into())
    };
    symbol.plain_name.get_or_init(work_out).as_deref()
}

/// The name with its parameters, but without what makes C++ types unreadable.
pub fn short(symbol: &Symbol) -> Option<String> {
    if symbol.is_python {
        return symbol.function.as_deref().map(String::from);
    }
    let qualified = symbol.qualified_name();
    qualified
        .as_deref()
        .or(symbol.function.as_deref())
        .map(shorten)
}

/// Drops the standard library's default arguments. If the name is still long, it loses all template
/// arguments, and then its parameters.
fn shorten(name: &str) -> String {
    const MAX_LENGTH: usize = 80;
    const DEFAULTS: [&str; 6] = [
        "allocator",
        "char_traits",
        "default_delete",
        "less",
        "hash",
        "equal_to",
    ];
    const SPELLINGS: [(&str, &str); 6] = [
        (" >", ">"),
        ("basic_string<char>", "string"),
        ("basic_string_view<char>", "string_view"),
        ("basic_ostream<char>", "ostream"),
        ("basic_istream<char>", "istream"),
        ("[abi:cxx11]", ""),
    ];
    let mut short = name
        .replace("std::__cxx11::", "std::")
        .replace("std::__1::", "std::");
    for default in DEFAULTS {
        short = replace_templates(&short, &format!(", std::{default}<"), "");
    }
    let short = SPELLINGS
        .iter()
        .fold(short, |name, (long, short)| name.replace(long, short));
    let bare = (operator_at(&short).is_none()).then(|| replace_templates(&short, "<", "<...>"));
    let plainest = || String::from_iter(simplify(name).chars().take(2 * MAX_LENGTH));
    let mut forms = [Some(short), bare].into_iter().flatten();
    let fitting = forms.find(|form| form.len() <= MAX_LENGTH);
    fitting.unwrap_or_else(|| plainest() + if name.contains('(') { "(...)" } else { "" })
}

/// Puts `with` in the place of each `start`, which ends in `<`, and of all up to the matching `>`.
fn replace_templates(mut text: &str, start: &str, with: &str) -> String {
    let mut result = String::new();
    while let Some((before, after)) = text.split_once(start) {
        let mut depth = 1;
        let end = after.find(|character| {
            depth += i32::from(character == '<') - i32::from(character == '>');
            depth == 0
        });
        let Some(end) = end else { break };
        result.extend([before, with]);
        text = &after[end + 1..];
    }
    result + text
}

/// The class, if this plain name is a constructor's.
pub fn constructed(name: &str) -> Option<&str> {
    let (class, method) = name.rsplit_once("::")?;
    (unscoped(class) == method).then_some(class)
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
    use super::{shorten, simplify};

    #[test]
    fn a_name_is_shortened_no_more_than_it_needs() {
        let string =
            "std::__cxx11::basic_string<char, std::char_traits<char>, std::allocator<char> >";
        let map = format!(
            "std::map<{string}, int, std::less<{string} >, std::allocator<std::pair<{string} const, int> > >"
        );
        for (long, short) in [
            ("n::f(int)".to_owned(), "n::f(int)"),
            (format!("load({string} const&)"), "load(std::string const&)"),
            (format!("load({map}&)"), "load(std::map<std::string, int>&)"),
            (
                format!("A<{map}>::f({map}, {map})"),
                "A<...>::f(std::map<...>, std::map<...>)",
            ),
            (
                format!("n::f({})", ["unsigned long"; 9].join(", ")),
                "n::f(...)",
            ),
            (
                format!("A::operator<({string})"),
                "A::operator<(std::string)",
            ),
        ] {
            assert_eq!(shorten(&long), short);
        }
    }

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
