//! Builds the shim, so that `report-cli` can carry it and the tests can preload it.
//!
//! Stable Cargo cannot depend on another package's shared library, so this runs Cargo again.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

fn variable(name: &str) -> String {
    env::var(name).unwrap_or_else(|_| panic!("Cargo sets {name}"))
}

fn main() {
    for input in ["../shim", "../Cargo.toml", "../Cargo.lock"] {
        println!("cargo::rerun-if-changed={input}");
    }
    let target = variable("TARGET");
    let out_dir = PathBuf::from(variable("OUT_DIR"));
    // The library is the same for every profile, so they share one build in Cargo's target folder.
    let is_target_folder = |folder: &&Path| folder.join("CACHEDIR.TAG").exists();
    let shared = out_dir.ancestors().find(is_target_folder);
    let target_dir = shared.unwrap_or(&out_dir).join("carried-shim");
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
    let built = target_dir.join(target).join("release/libleakshim.so");
    let library = out_dir.join("libleakshim.so");
    // A running process may have the old copy mapped, so it is not written over.
    let _ = fs::remove_file(&library);
    fs::copy(built, &library).expect("the shim can be copied");
    println!("cargo::rustc-env=LEAKSHIM_LIBRARY={}", library.display());
}
