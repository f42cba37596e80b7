//! The hazard cases: small programs in `tests/cases`, each with its right answer in its header.
//!
//! `flags` go to the compiler; `plugin` builds the same file with `-DPLUGIN` as `libNAME.so`;
//! `exit` is the native status; `expect` gives the top process's bytes/blocks; and `frames` must
//! appear in this order in the largest definitely lost record.
//!
//! Each case runs under both `--allocator` settings: as it is, and once addresses are being reused.
//! `CASE_RUNS` repeats all that, and `CASE_ALLOCATOR` names a library to preload after the shim instead.

use crate::support::{ALLOCATORS, Finish, Kind, LIBRARY, Report, Scratch, Totals, repository};
use std::collections::BTreeSet;
use std::path::PathBuf;
use std::{env, fs};

pub fn sources() -> impl Iterator<Item = PathBuf> {
    let entries = fs::read_dir(repository().join("tests/cases")).unwrap();
    let paths = entries.map(|entry| entry.unwrap().path());
    paths.filter(|path| {
        path.extension()
            .is_some_and(|end| end == "c" || end == "cpp")
    })
}

pub struct Case {
    source: PathBuf,
    text: String,
}

impl Case {
    pub fn named(name: &str) -> Self {
        let source = sources().find(|path| path.file_stem().unwrap() == name);
        let source = source.expect("the case has a source file");
        let text = fs::read_to_string(&source).unwrap();
        Self { source, text }
    }

    /// The words of each header line with this key.
    fn lines(&self, key: &str) -> impl Iterator<Item = Vec<&str>> {
        let prefix = format!("// {key}:");
        let lines = self.text.lines();
        lines.filter_map(move |line| Some(line.strip_prefix(&prefix)?.split_whitespace().collect()))
    }

    pub fn line(&self, key: &str) -> Vec<&str> {
        let line = self.lines(key).next();
        line.unwrap_or_else(|| panic!("the header has no `{key}`"))
    }

    pub fn build(&self, scratch: &Scratch) -> PathBuf {
        for plugin in self.lines("plugin") {
            let flags = [&["-DPLUGIN"], &plugin[1..]].concat();
            scratch.compile_library(&self.source, &format!("lib{}.so", plugin[0]), &flags);
        }
        scratch.compile(&self.source, &self.line("flags"))
    }

    pub fn judge(&self, report: &Report) {
        for pair in self.line("expect") {
            let (name, expected) = pair.split_once('=').unwrap();
            let total = report.host.total(match name {
                "definite" => Kind::Definite,
                "indirect" => Kind::Indirect,
                "possible" => Kind::Possible,
                _ => panic!("unknown kind in `{pair}`"),
            });
            if expected != "any" {
                let found = format!("{}/{}", total.bytes, total.blocks);
                assert_eq!(found, expected, "{name} in:\n{}", report.text);
            }
        }
        for frames in self.lines("frames") {
            let record = report.host.largest(Kind::Definite);
            assert!(
                record.has_functions(&frames),
                "no {frames:?} in {:?}",
                record.functions()
            );
        }
    }
}

fn check(name: &str) {
    check_times(
        name,
        env::var("CASE_RUNS").map_or(1, |runs| runs.parse().unwrap()),
    );
}

/// The signal strikes at another instruction each time, and only a few of them are dangerous.
#[test]
fn a_block_that_is_being_allocated_or_freed_is_not_lost() {
    check_times("exit_in_signal_handler", 40);
}

fn check_times(name: &str, runs: usize) {
    let (case, scratch) = (Case::named(name), Scratch::new());
    let program = case.build(&scratch);
    let companions = match env::var("CASE_ALLOCATOR") {
        Ok(allocator) => vec![("auto", allocator)],
        Err(_) => {
            let busy = scratch.compile_library("busy.c", "libbusy.so", &[]);
            let both = |setting| {
                [
                    (setting, String::new()),
                    (setting, busy.display().to_string()),
                ]
            };
            ALLOCATORS.into_iter().flat_map(both).collect()
        }
    };
    for (allocator, companion) in (0..runs).flat_map(|_| &companions) {
        let mut command = scratch.preloaded(&program);
        command.env("LD_PRELOAD", format!("{LIBRARY} {companion}").trim_end());
        command.env("LEAKSHIM_ALLOCATOR", allocator);
        let outcome = command.env("LEAKSHIM_OUT", "dump.%p.json").finish();
        let outcome = match case.line("exit")[..] {
            ["signal", signal] => outcome.assert_signal(signal.parse().unwrap()),
            [code] => outcome.assert_code(code.parse().unwrap()),
            _ => panic!("`exit` is a status, or `signal` and a number"),
        };
        let dump = format!("dump.{}.json", outcome.pid);
        let summary = scratch
            .cli(&["summarize", "--num-callers=30", &dump])
            .finish();
        case.judge(&Report::parse(&summary.assert_success().stdout));
    }
}

macro_rules! cases {
    ($($name:ident)*) => {
        $(
            #[test]
            fn $name() {
                check(stringify!($name));
            }
        )*

        #[test]
        fn every_source_has_a_test() {
            let tested = BTreeSet::from([$(stringify!($name)),*]);
            for path in sources() {
                let name = path.file_stem().unwrap().to_str().unwrap();
                assert!(tested.contains(name), "add {name} to the list in tests/cases.rs");
            }
        }
    };
}

cases! {
    address_space_limit
    aligned_allocators
    allocation_failure
    allocator_links
    bad_alloc_handler
    coroutines
    cross_thread_free
    daemon_habits
    deepbind_plugin
    descriptors_exhausted
    dlclose_reuse
    errno_preserved
    exec_self
    exit_immediate
    exit_in_signal_handler
    fork_while_allocating
    four_kinds
    guard_pages
    heuristic_length64
    heuristic_multiple_inheritance
    heuristic_new_array
    huge_reservation
    interior_pointers
    killed_by_sigterm
    late_destructors
    library_initialiser
    loader_lock
    lost_list
    lost_mapped_block
    main_pthread_exit
    million_node_list
    new_variants
    ptrace_denied
    realigned_callers
    realloc_edges
    replaced_new
    root_anonymous_mapping
    root_dynamic_tls
    root_readonly_mapping
    root_register
    root_static_tls
    root_thread_stack
    small_thread_stack
    spawn_children
    stale_dangling_pointer
    stale_in_dead_stack
    stale_in_freed_block
    stale_in_reused_block
    thread_blocks_signals
    thread_churn
    unusual_frames
    zero_size
}
