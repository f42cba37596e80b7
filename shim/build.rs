fn main() {
    for argument in [
        // Our constructor runs before every other library's, so our exit and fork handlers are
        // registered first and run last.
        "-Wl,-z,initfirst",
        // References to our own exports must not be bound to a program's replacements.
        "-Wl,-Bsymbolic",
        "-Wl,-z,nodelete",
    ] {
        println!("cargo::rustc-cdylib-link-arg={argument}");
    }
}
