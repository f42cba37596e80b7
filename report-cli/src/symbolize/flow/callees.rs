//! What a function's name says about its effect on a pointer.

/// These return their first argument, or what has become of it. Compilers rely on that.
const RETURN_THEIR_ARGUMENT: [&str; 12] = [
    "memcpy", "memmove", "memset", "mempcpy", "strcpy", "strncpy", "stpcpy", "strcat", "strncat",
    "wmemcpy", "wcscpy", "realloc",
];
const NEVER_RETURN: [&str; 12] = [
    "abort",
    "exit",
    "Exit",
    "err",
    "errx",
    "assert_fail",
    "stack_chk_fail",
    "cxa_throw",
    "cxa_rethrow",
    "Unwind_Resume",
    "longjmp",
    "siglongjmp",
];
/// Anywhere in a name, these say that the function releases something.
const RELEASING: [&str; 9] = [
    "free", "delete", "destroy", "release", "unref", "decref", "dealloc", "dispose", "cleanup",
];
/// These say so only as its last word.
const RELEASING_ENDS: [&str; 8] = [
    "_put", "_del", "_drop", "_done", "_fini", "_clear", "close", "discard",
];

/// `memcpy` for `__memcpy_chk@GLIBC_2.3.4`.
fn bare(symbol: &str) -> &str {
    let name = symbol.split('@').next().unwrap_or(symbol);
    name.trim_start_matches('_').trim_end_matches("_chk")
}

pub fn returns_its_argument(symbol: &str) -> bool {
    RETURN_THEIR_ARGUMENT.contains(&bare(symbol))
}

pub fn allocates(symbol: &str) -> bool {
    symbol.starts_with("_Zn") || bare(symbol).ends_with("alloc")
}

pub fn never_returns(symbol: &str) -> bool {
    NEVER_RETURN.contains(&bare(symbol))
        || symbol.starts_with("_ZSt") && symbol.contains("__throw_")
}

/// `name` is demangled, and has no parameters.
pub fn releases(name: &str) -> bool {
    let name = name
        .rsplit("::")
        .next()
        .unwrap_or(name)
        .to_ascii_lowercase();
    name.starts_with('~')
        || RELEASING.iter().any(|word| name.contains(word))
        || RELEASING_ENDS.iter().any(|word| name.ends_with(word))
}
