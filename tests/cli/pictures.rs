//! The massif, folded and HTML formats, and colour. `tests/peers/page/` opens the page.

use crate::support::{CLI, Finish, Outcome, Scratch, marked, repository};
use nix::pty::openpty;
use serde_json::Value;
use std::io::Read;

const PROGRAM: &str = "pictures/phases.c";

fn checked(growth: &str) -> Scratch {
    let scratch = Scratch::new();
    let mut run = scratch.preloaded(scratch.compile(PROGRAM, &[]));
    run.env("LEAKSHIM_GROWTH", growth).finish().assert_success();
    scratch
}

/// The sample dump, with this for its program's path, an argument, an allocator and a note.
fn sample_with(text: &str) -> Scratch {
    let sample = std::fs::read_to_string(repository().join("tests/samples/dump-v1.json")).unwrap();
    let words = ["bin/app", "two words", "_Znam", "A sample"];
    let scratch = Scratch::new();
    scratch.write(
        "dump.json",
        words
            .iter()
            .fold(sample, |dump, word| dump.replace(word, text)),
    );
    scratch
}

fn summarize(scratch: &Scratch, options: &str) -> Outcome {
    scratch
        .cli(&["summarize", "dump.json"])
        .args(options.split(' '))
        .finish()
}

#[track_caller]
fn output(scratch: &Scratch, options: &str) -> String {
    summarize(scratch, options).assert_success().stdout
}

/// The sum of the folded stacks that pass through a function.
fn through(folded: &str, function: &str) -> u64 {
    let lines = folded.lines().map(|line| line.rsplit_once(' ').unwrap());
    let lines = lines.filter(|(stack, _)| stack.split(';').any(|name| name == function));
    lines
        .map(|(_, weight)| weight.parse::<u64>().unwrap())
        .sum()
}

#[test]
fn folded_stacks_are_whole_and_of_the_chosen_moment() {
    let scratch = checked("1");
    let sums = |options| {
        let folded = output(&scratch, &format!("--format=folded {options}"));
        ["spike", "remember", "forget", "settle"].map(|function| through(&folded, function))
    };
    assert_eq!(sums("--num-callers=1"), [0, 100_000, 14_000, 3800]);
    assert_eq!(sums("--at=peak"), [1_000_000, 0, 0, 3800]);
    assert_eq!(sums("--at=end --num-callers=1"), [0, 0, 14_000, 3800]);
    assert_eq!(
        sums("--at=end --show-leak-kinds=definite"),
        [0, 0, 14_000, 0]
    );
    scratch.write("x.supp", "leak:forget");
    assert_eq!(sums("--at=end --suppressions=x.supp"), [0, 0, 0, 3800]);

    let scratch = checked("0");
    assert!(output(&scratch, "--format=folded").contains("main;settle;block;malloc 3800\n"));
    let refusal = summarize(&scratch, "--format=folded --at=peak").assert_code(2);
    assert!(refusal.stderr.contains("needs a run with --growth"));
}

#[test]
fn folded_stacks_keep_memories_apart_and_names_whole() {
    let scratch = sample_with(r"a;b\nc 1");
    let folded = output(&scratch, "--format=folded");
    assert_eq!(through(&folded, "[device]"), 16_384 + 8192);
    assert_eq!(through(&folded, r"a:b\nc 1"), 2080);
    assert_eq!(folded.lines().count(), 4);
    let handles = output(&scratch, "--format=folded --memory=handles");
    assert_eq!(handles, "libk.so+0x2008;cuStreamCreate 2\n");
}

/// Checks that each node has the children that it announces, and that they add up to it.
fn read_node<'a>(lines: &mut impl Iterator<Item = &'a str>, depth: usize) -> u64 {
    let line = lines.next().unwrap();
    let (count, rest) = line
        .strip_prefix(&format!("{:depth$}n", ""))
        .unwrap()
        .split_once(": ")
        .unwrap();
    let weight = rest.split(' ').next().unwrap().parse().unwrap();
    let children: Vec<u64> = (0..count.parse().unwrap())
        .map(|_| read_node(lines, depth + 1))
        .collect();
    assert!(
        children.is_empty() || children.iter().sum::<u64>() == weight,
        "{line}"
    );
    assert!(!line.contains('#'), "{line}");
    weight
}

/// Each snapshot's time, bytes and kind of tree.
fn read_massif(text: &str) -> Vec<(u64, u64, String)> {
    let snapshots = text.split("#-----------\nsnapshot=").skip(1).enumerate();
    let read = |(number, snapshot): (usize, &str)| {
        let mut lines = snapshot.lines();
        assert_eq!(lines.next().unwrap(), number.to_string());
        let fields = [
            "#-----------",
            "time=",
            "mem_heap_B=",
            "mem_heap_extra_B=",
            "mem_stacks_B=",
            "heap_tree=",
        ];
        let [_, time, bytes, _, _, tree] =
            fields.map(|name| lines.next().unwrap().strip_prefix(name).unwrap());
        let bytes = bytes.parse().unwrap();
        assert!(tree == "empty" || read_node(&mut lines, 0) == bytes);
        assert_eq!(lines.next(), None);
        (time.parse().unwrap(), bytes, tree.to_owned())
    };
    snapshots.map(read).collect()
}

#[test]
fn massif_has_the_timeline_and_the_exact_peak() {
    let text = output(&checked("1"), "--format=massif");
    let snapshots = read_massif(&text);
    assert!(snapshots.len() > 20 && snapshots.is_sorted_by_key(|snapshot| snapshot.0));
    let peaks: Vec<_> = snapshots
        .iter()
        .filter(|snapshot| snapshot.2 == "peak")
        .collect();
    assert_eq!(peaks.len(), 1);
    assert_eq!(peaks[0].1, 1_003_800);
    assert!(text.contains(&format!(
        ": remember (phases.c:{})\n",
        marked(PROGRAM, "remember").number
    )));

    let plain = summarize(&checked("0"), "--format=massif").assert_success();
    assert!(plain.stderr.contains("--growth"));
    assert_eq!(
        read_massif(&plain.stdout)[1],
        (403, 17_800, "detailed".to_owned())
    );

    let device = output(
        &sample_with(r"a#\nn0: 1"),
        "--format=massif --memory=device",
    );
    assert_eq!(read_massif(&device)[1].1, 16_384 + 8192);
}

fn page_data(page: &str) -> Value {
    let (_, rest) = page.split_once(r#"type="application/json">"#).unwrap();
    serde_json::from_str(rest.split('<').next().unwrap()).unwrap()
}

#[test]
fn the_page_has_holders_and_source_lines_and_fetches_nothing() {
    let page = output(&checked("1"), "--format=html");
    let data = page_data(&page);
    let has_text = |part| {
        data["texts"]
            .as_array()
            .unwrap()
            .iter()
            .any(|text| text.as_str().unwrap().contains(part))
    };
    assert!(has_text("static cache -> ") && has_text("cache = block_holding(500, cache);"));
    assert_eq!(data["processes"][0]["views"][0]["sites"][0][3], "growing");
    assert_eq!(data["processes"][0]["timelines"][0]["memory"], "host");
    assert!(
        ["src=", "href=", "url(", "@import"]
            .iter()
            .all(|link| !page.contains(link))
    );
}

#[test]
fn hostile_text_cannot_leave_the_pages_data() {
    let page = output(&sample_with("</script><!--<img>"), "--format=html");
    assert!(!page.contains("<img") && !page.contains("<!--"));
    assert_eq!(page.matches("</script>").count(), 2);
    assert!(
        page_data(&page)["texts"]
            .as_array()
            .unwrap()
            .contains(&"</script><!--<img>".into())
    );
}

#[test]
fn only_a_terminal_gets_colour_and_only_if_it_is_wanted() {
    let scratch = sample_with("app");
    let on_terminal = |variables: &[(&str, &str)], arguments: &[&str]| {
        let terminal = openpty(None, None).unwrap();
        let mut command = scratch.command(CLI);
        command
            .env_remove("NO_COLOR")
            .env("TERM", "xterm")
            .envs(variables.iter().copied());
        command
            .args(arguments)
            .arg("dump.json")
            .stderr(std::process::Stdio::null());
        let mut child = command.stdout(terminal.slave).spawn().unwrap();
        drop(command);
        let mut text = Vec::new();
        // A terminal ends with an error rather than an end of file.
        let _ = std::fs::File::from(terminal.master).read_to_end(&mut text);
        child.wait().unwrap();
        assert!(!text.is_empty());
        text.contains(&0x1b)
    };
    assert!(on_terminal(&[], &["summarize"]) && on_terminal(&[], &["gate"]));
    assert!(on_terminal(&[("NO_COLOR", "")], &["diff", "dump.json"]));
    assert!(!on_terminal(&[("NO_COLOR", "1")], &["summarize"]));
    assert!(!on_terminal(&[("TERM", "dumb")], &["summarize"]));
    assert!(!on_terminal(&[], &["summarize", "--color=never"]));
    assert!(!on_terminal(&[], &["summarize", "--format=json"]));

    let coloured = output(&scratch, "--color=always");
    assert!(coloured.contains("\x1b[1;31m   definitely lost: 1,000 bytes in 1 blocks\x1b[0m"));
    let pieces = coloured.split('\x1b').skip(1);
    let stripped: String = pieces
        .map(|piece| piece.split_once('m').unwrap().1)
        .collect();
    assert_eq!(stripped, output(&scratch, "--color=auto"));
}
