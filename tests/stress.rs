//! Threads, fork, dlopen and signals at once, with a known total lost. `scripts/stress` runs more.

use crate::support::{ALLOCATORS, Dump, Finish, Kind, Scratch, Totals, total};
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::time::Duration;
use std::{env, fs};

/// As in `stress.c`.
const CHILD_BYTES: u64 = 70_001;
const SIGTERM: i32 = 15;

enum Fault {
    Crash(String),
    Hang,
    Wrong(String),
}

fn complete_dump(folder: &Path, pid: &str) -> Result<Dump, Fault> {
    let text = fs::read(folder.join(format!("{pid}.json")));
    let text = text.map_err(|error| Fault::Wrong(format!("no dump of {pid}: {error}")))?;
    let dump: Dump = serde_json::from_slice(&text).unwrap();
    match dump.incomplete.first() {
        Some(reason) => Err(Fault::Wrong(format!("{pid} is incomplete: {reason}"))),
        None => Ok(dump),
    }
}

/// A child inherits some of the planted losses, but must not be blamed for a block that one of its
/// parent's other threads was holding.
fn judge_child(dump: &Dump) -> Result<(), Fault> {
    let (pid, records) = (dump.process.pid, &dump.host.records);
    if !records.iter().any(|record| record.bytes == CHILD_BYTES) {
        return Err(Fault::Wrong(format!("child {pid} lacks its own block")));
    }
    for record in records.iter().filter(|r| r.kind == Kind::Definite) {
        if dump.stacks[record.stack as usize].function != "calloc" {
            return Err(Fault::Wrong(format!("child {pid} blamed for {record:?}")));
        }
    }
    Ok(())
}

fn run(scratch: &Scratch, program: &Path, seed: u64, dumps: &Path) -> Result<(), Fault> {
    let mut command = scratch.preloaded(program);
    command.arg(seed.to_string());
    command.env("LEAKSHIM_ALLOCATOR", ALLOCATORS[(seed / 4 % 2) as usize]);
    let mut running = command.env("LEAKSHIM_OUT", dumps.join("%p.json")).start();
    let outcome = running.outcome_within(Duration::from_secs(30));
    let outcome = outcome.ok_or(Fault::Hang)?;
    if outcome.status.into_raw() != if seed % 4 == 3 { SIGTERM } else { 0 } {
        let how = format!("{} {}", outcome.status, outcome.stderr);
        return Err(Fault::Crash(how));
    }

    let lines = |prefix| {
        outcome
            .stdout
            .lines()
            .filter_map(move |line| line.strip_prefix(prefix))
    };
    let figures = lines("lost ").flat_map(|line| line.split(' '));
    let figures: Vec<u64> = figures.map(|figure| figure.parse().unwrap()).collect();
    let planted = [total(figures[0], figures[1]), total(figures[2], figures[3])];
    let host = complete_dump(dumps, &outcome.pid.to_string())?.host;
    let found = [Kind::Definite, Kind::Indirect].map(|kind| host.total(kind));
    if found != planted {
        return Err(Fault::Wrong(format!("found {found:?} of {planted:?}")));
    }
    lines("child ").try_for_each(|pid| judge_child(&complete_dump(dumps, pid)?))
}

#[test]
fn finds_exactly_the_planted_total() {
    let setting = |name, default| env::var(name).map_or(default, |text| text.parse().unwrap());
    let (first_seed, runs): (u64, u64) = (setting("STRESS_SEED", 0), setting("STRESS_RUNS", 16));
    let scratch = Scratch::new();
    scratch.compile_library("stress.c", "libstress.so", &["-DPLUGIN"]);
    let program = scratch.compile("stress.c", &[]);

    let (mut crashes, mut hangs, mut wrong) = (0, 0, 0);
    for seed in first_seed..first_seed + runs {
        let dumps = scratch.join(format!("seed-{seed}"));
        fs::create_dir(&dumps).unwrap();
        let (count, what) = match run(&scratch, &program, seed, &dumps) {
            Ok(()) => {
                fs::remove_dir_all(dumps).unwrap();
                continue;
            }
            Err(Fault::Crash(how)) => (&mut crashes, format!("crash: {how}")),
            Err(Fault::Hang) => (&mut hangs, "hang".to_owned()),
            Err(Fault::Wrong(how)) => (&mut wrong, how),
        };
        *count += 1;
        println!("seed {seed}: {what}");
    }
    println!("{runs} runs: {crashes} crashes, {hangs} hangs, {wrong} wrong totals");
    assert_eq!(crashes + hangs + wrong, 0);
}
