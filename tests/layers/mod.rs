//! No source file may depend on itself through other files.
//!
//! The usual cure for a cycle is to move the types that both sides need into a file of their own.

mod graph;
mod modules;

use crate::support::{Scratch, repository};
use graph::ImportGraph;
use std::fs;
use std::path::{Path, PathBuf};

/// The folders that hold a crate's `lib.rs` or `main.rs`.
const ROOTS: [&str; 3] = ["report-cli/src", "shim/core/src", "shim/schema/src"];

#[test]
fn no_crate_has_an_import_cycle() {
    let mut report = String::new();
    for root in ROOTS {
        let graph = ImportGraph::of(&repository().join(root));
        assert!(graph.edge_count() > 0, "no import was found in {root}");
        for cycle in graph.cycles() {
            report += &format!("\nin {root}:\n    {}", cycle.join("\n    "));
        }
    }
    assert!(report.is_empty(), "import cycles:{report}");
}

#[test]
fn each_of_the_cores_layers_uses_only_those_below_it() {
    let root = repository().join("shim/core/src");
    let text = fs::read_to_string(root.join("lib.rs")).unwrap();
    let declared = text
        .lines()
        .filter_map(|line| line.strip_suffix(';')?.split_once("mod "));
    let layers: Vec<&str> = ["lib"]
        .into_iter()
        .chain(declared.map(|(_, name)| name))
        .collect();
    let depth = |file: &str| {
        let layer = file.split(['/', '.']).next().unwrap();
        layers.iter().position(|&known| known == layer).unwrap()
    };
    let graph = ImportGraph::of(&root);
    let upward = graph
        .edges()
        .filter(|(user, owner)| depth(user) > depth(owner));
    assert_eq!(Vec::from_iter(upward), []);
}

#[test]
fn only_one_folder_asks_for_the_processor() {
    fn askers(path: &Path) -> Vec<PathBuf> {
        if let Ok(entries) = fs::read_dir(path) {
            return Vec::from_iter(entries.flat_map(|entry| askers(&entry.unwrap().path())));
        }
        let text = String::from_utf8_lossy(&fs::read(path).unwrap()).to_lowercase();
        let asks = [
            "target_arch",
            "target_feature",
            "std::arch::x86",
            "std::arch::aarch64",
        ];
        Vec::from_iter(
            asks.iter()
                .any(|it| text.contains(it))
                .then(|| path.to_owned()),
        )
    }
    let arch = repository().join("shim/core/src/sys/arch");
    let mut found = Vec::from_iter(
        ["shim", "report-cli"]
            .iter()
            .flat_map(|it| askers(&repository().join(it))),
    );
    assert!(found.contains(&arch.join("mod.rs")));
    found.retain(|path| !path.starts_with(&arch));
    assert!(found.is_empty(), "{found:?}");
}

fn cycles_in(files: &[(&str, &str)]) -> Vec<Vec<String>> {
    let scratch = Scratch::new();
    for (name, text) in files {
        fs::create_dir_all(scratch.join(name).parent().unwrap()).unwrap();
        scratch.write(name, text);
    }
    ImportGraph::of(scratch.path()).cycles()
}

#[test]
fn a_cycle_is_found_however_the_path_is_written() {
    for back in [
        "use crate::a::A;",
        "use super::super::{a::{A as Other}};",
        "fn f() { crate::a::A::new(); }",
        "use crate::a; fn f(_: a::A) {}",
        "use crate::a::{self as first}; fn f() { println!(\"{:?}\", first::A); }",
        "fn f() { use crate::A; }",
        "mod inner { use super::super::super::a::A; }",
        "#[derive(Args)] struct S(#[arg(value_parser = crate::a::A)] u8);",
        "macro_rules! m { () => { $crate::a::A }; }",
    ] {
        let cycles = cycles_in(&[
            ("lib.rs", "mod a; mod b; pub use a::A;"),
            ("a.rs", "use crate::b::B; pub struct A;"),
            ("b/mod.rs", "mod c; pub use c::*;"),
            ("b/c.rs", &format!("pub struct B; {back}")),
        ]);
        let expected = ["a.rs uses B from b/c.rs", "b/c.rs uses A from a.rs"];
        assert_eq!(cycles, [expected], "{back}");
    }
}

#[test]
fn a_child_may_not_use_what_its_importing_parent_defines() {
    let cycles = cycles_in(&[
        (
            "main.rs",
            "mod child; struct Shared; fn main() { child::run() }",
        ),
        ("child.rs", "use super::Shared; pub fn run() {}"),
    ]);
    let expected = [
        "child.rs uses Shared from main.rs",
        "main.rs uses run from child.rs",
    ];
    assert_eq!(cycles, [expected]);
}

#[test]
fn an_exported_macro_belongs_to_the_file_that_defines_it() {
    let cycles = cycles_in(&[
        ("lib.rs", "mod a; mod b;"),
        (
            "a.rs",
            "use crate::b::B; #[macro_export] macro_rules! m { () => {} }",
        ),
        ("b.rs", "pub struct B; crate::m!();"),
    ]);
    assert_eq!(cycles, [["a.rs uses B from b.rs", "b.rs uses m from a.rs"]]);
}

#[test]
fn declarations_re_exports_and_tests_make_no_cycle() {
    let cycles = cycles_in(&[
        (
            "lib.rs",
            "mod high; mod low; pub use {high::High, low::Low};",
        ),
        (
            "high.rs",
            "use crate::Low; use libc; pub struct High(libc::c_int);",
        ),
        (
            "low.rs",
            "pub struct Low; #[cfg(test)] mod tests { use crate::High; }",
        ),
    ]);
    assert!(cycles.is_empty(), "{cycles:?}");
}
