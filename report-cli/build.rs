//! Builds the shim, so that `report-cli` can carry it and the tests can preload it.
//!
//! Stable Cargo cannot depend on another package's shared library, so this runs Cargo again.

use std::env;
use std::path::PathBuf;
use std::process::Command;

fn variable(name: &str) -> String {
    env::var(name).unwrap_or_else(|_| panic!("Cargo sets {name}"))
}

fn main() {
    for input in ["../shim", "../Cargo.toml", "../Cargo.lock"] {
        println!("cargo::rerun-if-changed={input}");
    }
    let target = variable("TARGET");
    let target_dir = PathBuf::from(variable("OUT_DIR")).join("shim");
    let status = Command::new(variable("CARGO"))
        .args(["build", "--release", "--locked", "--target", &target])
        .args(["--manifest-path", "../shim/Cargo.toml", "--target-dir"])
        .arg(&target_dir)
        // Lints and instrumentation meant for the outer build must not reach the library.
        .env_remove("RUSTC_WORKSPACE_WRAPPER")
        .env_remove("RUSTFLAGS")
        .env_remove("CARGO_ENCODED_RUSTFLAGS")
        .env_remove("CARGO_BUILD_BUILD_DIR")
        .status()
        .expect("Cargo runs");
    assert!(status.success(), "the shim did not build");
    let library = target_dir.join(target).join("release/libleakshim.so");
    println!("cargo::rustc-env=LEAKSHIM_LIBRARY={}", library.display());
}
