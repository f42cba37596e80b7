//! Runs the hazard cases on an emulated aarch64 machine, and judges their dumps on this one.
//!
//! `scripts/aarch64-check` puts cross compilers first on `PATH`, and sets `MACHINE` to a system of
//! `scripts/aarch64-machine` and `MACHINE_LIBRARY` to the library that was built for it. `MACHINE_RUNS`
//! names the settings that each case runs with.

use crate::cases::{Case, sources};
use crate::support::{Finish, Report, Scratch, repository};
use std::env;
use std::fmt::Write;
use std::panic::catch_unwind;

/// The name of a run's files, and its settings.
const RUNS: [(&str, &str); 3] = [
    ("auto", "LEAKSHIM_ALLOCATOR=auto"),
    ("system", "LEAKSHIM_ALLOCATOR=system"),
    ("verify", "LEAKSHIM_UNWIND=verify"),
];

fn judge(scratch: &Scratch, case: &Case, run: &str) {
    let status = match case.line("exit")[..] {
        ["signal", signal] => 128 + signal.parse::<i32>().unwrap(),
        [code] => code.parse().unwrap(),
        _ => panic!("`exit` is a status, or `signal` and a number"),
    };
    let output = scratch.read(format!("{run}.out"));
    let (pid, rest) = output.split_once('\n').unwrap();
    assert_eq!(rest.lines().last(), Some(&*status.to_string()), "{rest}");
    let dump = format!("{run}.{pid}.json");
    let mut summarize = scratch.cli(&["summarize", "--num-callers=30", &dump]);
    case.judge(&Report::parse(&summarize.finish().assert_success().stdout));
    let verification = scratch.dump_named(&dump).verification;
    assert_eq!(
        verification.map(|it| it.disagreements),
        run.ends_with("verify").then_some(0)
    );
}

#[test]
#[ignore = "needs an emulator and cross compilers: scripts/aarch64-check runs it"]
fn every_case_passes_on_aarch64() {
    let variables = ["MACHINE", "MACHINE_LIBRARY", "MACHINE_RUNS"];
    let [machine, library, chosen] = variables.map(|name| env::var(name).expect(name));
    let (scratch, mut script, mut runs) = (Scratch::new(), String::new(), Vec::new());
    for source in sources() {
        let name = source.file_stem().unwrap().to_str().unwrap();
        Case::named(name).build(&scratch);
        for (run, settings) in RUNS.into_iter().filter(|(run, _)| chosen.contains(run)) {
            let run = format!("{name}.{run}");
            let start =
                format!("{settings} LEAKSHIM_OUT={run}.%p.json LD_PRELOAD=$0 exec ./{name}");
            let line = format!("timeout -sKILL 300 sh -c 'echo $$; {start}' \"$1\"; echo $?");
            writeln!(script, "{{ {line}; }} >{run}.out 2>&1").unwrap();
            runs.push((name.to_owned(), run));
        }
    }
    scratch.write("script", script);
    let mut emulator = scratch.command(repository().join("scripts/aarch64-machine"));
    let ending = emulator.args([&machine, "sh", "script", &library]).status();
    assert!(ending.unwrap().success());
    let count = runs.len();
    assert_ne!(count, 0, "no run is named in {chosen:?}");
    runs.retain(|(name, run)| catch_unwind(|| judge(&scratch, &Case::named(name), run)).is_err());
    let failed = Vec::from_iter(runs.into_iter().map(|(_, run)| run));
    assert!(
        failed.is_empty(),
        "of {count} runs these failed: {failed:?}"
    );
    println!("{count} runs passed");
}
