//! C++ and Rust names as their authors wrote them.

use crate::os::cxa_demangle;

/// Returns a name that is not mangled, or not understood, as it is.
pub fn demangle(symbol: &str) -> String {
    let (name, version) = symbol.split_at(symbol.find('@').unwrap_or(symbol.len()));
    match rust(name).or_else(|| cxx(name)) {
        Some(name) => name + version,
        None => symbol.to_owned(),
    }
}

fn rust(name: &str) -> Option<String> {
    // The crate also takes names without the underscore, which C functions may have, and
    // without the hash, which C++ variables have.
    let is_rusts = name.starts_with("_R") || name.starts_with("_ZN") && name.contains("17h");
    let name = is_rusts.then_some(name)?;
    let name = rustc_demangle::try_demangle(name).ok()?;
    // The alternate form leaves out the hash.
    Some(format!("{name:#}"))
}

fn cxx(name: &str) -> Option<String> {
    // Without this test a C function named `f` would read as the type `float`.
    let name = name.starts_with("_Z").then_some(name)?;
    // libstdc++'s demangler is the one whose spelling users know, and is right more often.
    cxa_demangle::demangle(name).or_else(|| cpp_demangle::Symbol::new(name).ok()?.demangle().ok())
}

#[cfg(test)]
mod tests {
    use super::demangle;

    #[test]
    fn each_language_gets_its_own_spelling() {
        for (mangled, shown) in [
            ("_Znam", "operator new[](unsigned long)"),
            ("_ZN1n1fEv.cold", "n::f() [clone .cold]"),
            ("_ZN1n1fEv@@V_1", "n::f()@@V_1"),
            ("_ZN4demo4leak17h0123456789abcdefE", "demo::leak"),
            ("_RNvCs1234_4demo4leak", "demo::leak"),
            ("_ZN12_GLOBAL__N_14seenE", "(anonymous namespace)::seen"),
            ("f", "f"),
            ("_Z", "_Z"),
        ] {
            assert_eq!(demangle(mangled), shown);
        }
    }
}
