//! What many tests need and takes seconds to compile, built once: the stand-in driver and test-gemm.

use super::{Finish, Scratch, repository};
use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;
use tempfile::TempDir;

static DRIVER: LazyLock<PathBuf> = LazyLock::new(|| build("tests/driver", &[]));
static GEMM: LazyLock<PathBuf> =
    LazyLock::new(|| build("tests/programs/gemm", &["tests/driver/include"]));

impl Scratch {
    /// Puts the stand-in driver here, as `libcuda.so.1` and `libcuda.so`, and gives its path.
    ///
    /// Programs compiled in this folder find it by `-lcuda` or `dlopen`; others need the folder in
    /// `LD_LIBRARY_PATH`. Its header is `stand_in_cuda.h`.
    pub fn add_driver(&self) -> PathBuf {
        for name in ["libcuda.so.1", "libcuda.so"] {
            symlink(DRIVER.join(name), self.join(name)).unwrap();
        }
        self.join("libcuda.so.1")
    }

    /// Puts `test-gemm`, `test-gemm-fixed`, their libraries and the driver here.
    pub fn add_gemm(&self) {
        self.add_driver();
        // The loader resolves a symbolic link before it looks beside a program. `cp` does the
        // copying, since a file that this process had open for writing might refuse to run.
        let mut copy = self.command("cp");
        copy.arg("-R").arg(GEMM.join(".")).arg(".");
        copy.finish().assert_success();
    }
}

/// Runs the `build` script of a folder, unless an earlier run built the same sources.
fn build(sources: &str, other_inputs: &[&str]) -> PathBuf {
    let mut hasher = DefaultHasher::new();
    // `scripts/systems` runs the tests with several compilers and glibcs.
    let compiler = Command::new("g++")
        .arg("--version")
        .finish()
        .assert_success();
    compiler.stdout.hash(&mut hasher);
    for input in [&[sources], other_inputs].concat() {
        hash_tree(&repository().join(input), &mut hasher);
    }
    let cache = Path::new(env!("CARGO_TARGET_TMPDIR"));
    let folder = cache.join(format!("built-{:016x}", hasher.finish()));
    if !folder.exists() {
        fs::create_dir_all(cache).unwrap();
        let unfinished = TempDir::new_in(cache).unwrap();
        let mut script = Command::new(repository().join(sources).join("build"));
        script.arg(unfinished.path()).finish().assert_success();
        // If this fails, another test process got there first.
        let _ = fs::rename(&unfinished, &folder);
    }
    folder
}

fn hash_tree(path: &Path, hasher: &mut DefaultHasher) {
    path.hash(hasher);
    match fs::read_dir(path) {
        Ok(entries) => {
            let mut paths: Vec<_> = entries.map(|entry| entry.unwrap().path()).collect();
            paths.sort();
            paths.iter().for_each(|path| hash_tree(path, hasher));
        }
        Err(_) => fs::read(path).unwrap().hash(hasher),
    }
}
