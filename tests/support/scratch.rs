//! A test's own folder, and the commands that run in it.

use super::{CLI, Dump, Finish, LIBRARY, Report, source};
use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, fs, thread};
use tempfile::TempDir;

/// Removed at the end of the test, unless the test fails.
pub struct Scratch(TempDir);

impl Scratch {
    pub fn new() -> Self {
        Self(TempDir::with_prefix("leakshim-test-").unwrap())
    }

    pub fn path(&self) -> &Path {
        self.0.path()
    }

    pub fn join(&self, name: impl AsRef<Path>) -> PathBuf {
        self.path().join(name)
    }

    pub fn write(&self, name: impl AsRef<Path>, contents: impl AsRef<[u8]>) -> PathBuf {
        let path = self.join(name);
        fs::write(&path, contents).unwrap();
        path
    }

    #[track_caller]
    pub fn read(&self, name: impl AsRef<Path>) -> String {
        match fs::read_to_string(self.join(&name)) {
            Ok(text) => text,
            Err(error) => panic!("{:?}: {error}; found {:?}", name.as_ref(), self.files()),
        }
    }

    /// The names in the folder, sorted.
    pub fn files(&self) -> Vec<String> {
        let mut names: Vec<String> = fs::read_dir(self.path())
            .unwrap()
            .map(|entry| entry.unwrap().file_name().to_string_lossy().into_owned())
            .collect();
        names.sort();
        names
    }

    /// Builds a [`source`] into a program named after it. See [`Self::compile_as`].
    #[track_caller]
    pub fn compile(&self, name: impl AsRef<Path>, flags: &[&str]) -> PathBuf {
        let name = name.as_ref();
        self.compile_as(name, name.file_stem().unwrap(), flags)
    }

    /// Builds a [`source`] into a shared library, such as `libplugin.so`.
    #[track_caller]
    pub fn compile_library(&self, name: impl AsRef<Path>, output: &str, flags: &[&str]) -> PathBuf {
        self.compile_as(name, output, &[&["-shared", "-fPIC"], flags].concat())
    }

    /// Builds a [`source`], C or C++ by its extension, with `-g -O2` unless `flags` say otherwise.
    ///
    /// `-lNAME` finds the libraries in this folder, and `#include "case.h"` has the helpers that
    /// keep the optimiser from removing a leak or leaving a stale pointer to it.
    #[track_caller]
    pub fn compile_as(
        &self,
        name: impl AsRef<Path>,
        output: impl AsRef<Path>,
        flags: &[&str],
    ) -> PathBuf {
        let (source_file, output) = (source(name), self.join(output));
        let tests = super::repository().join("tests");
        let is_c = source_file.extension() == Some(OsStr::new("c"));
        self.command(if is_c { "gcc" } else { "g++" })
            .args(["-g", "-O2", "-pthread", "-L.", "-Wl,-rpath,$ORIGIN"])
            .args(
                ["cases", "driver/include", "../shim/include"]
                    .map(|folder| format!("-I{}", tests.join(folder).display())),
            )
            .arg(source_file)
            .arg("-o")
            .arg(&output)
            .args((!is_c).then_some("-std=gnu++17"))
            .args(flags)
            .args(["-ldl", "-lrt"])
            .finish()
            .assert_success();
        output
    }

    /// A native run in this folder, with no input and none of the caller's leakshim settings.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        command.current_dir(self.path()).stdin(Stdio::null());
        // Cargo points the loader at its own folders, where an older library may lie.
        command.env_remove("LD_LIBRARY_PATH");
        for (name, _) in env::vars_os() {
            if name.as_encoded_bytes().starts_with(b"LEAKSHIM_") {
                command.env_remove(name);
            }
        }
        command
    }

    /// A run under bare `LD_PRELOAD`.
    pub fn preloaded(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = self.command(program);
        command.env("LD_PRELOAD", LIBRARY);
        command
    }

    /// `report-cli` with these arguments.
    pub fn cli(&self, arguments: &[&str]) -> Command {
        let mut command = self.command(CLI);
        command.args(arguments);
        command
    }

    /// Runs a program that must succeed under the shim, and gives its dump, which must be complete.
    #[track_caller]
    pub fn check(&self, program: impl AsRef<OsStr>, arguments: &[&str]) -> Dump {
        let outcome = self.preloaded(program).args(arguments).finish();
        let pid = outcome.assert_success().pid;
        let dump = self.dump();
        assert_eq!(dump.process.pid, pid, "dump.json is another process's");
        assert!(dump.incomplete.is_empty(), "{:?}", dump.incomplete);
        dump
    }

    /// Reads `dump.json`.
    #[track_caller]
    pub fn dump(&self) -> Dump {
        self.dump_named("dump.json")
    }

    #[track_caller]
    pub fn dump_named(&self, name: impl AsRef<Path>) -> Dump {
        serde_json::from_str(&self.read(name)).expect("the dump fits the schema")
    }

    /// `report-cli summarize OPTIONS dump.json`, parsed.
    #[track_caller]
    pub fn summarize(&self, options: &[&str]) -> Report {
        let arguments = [&["summarize"], options, &["dump.json"]].concat();
        Report::parse(&self.cli(&arguments).finish().assert_success().stdout)
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        if thread::panicking() {
            self.0.disable_cleanup(true);
            eprintln!("the test's files are kept in {}", self.path().display());
        }
    }
}
