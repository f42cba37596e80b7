//! Suppression files, in Valgrind's format and LeakSanitizer's.

use crate::support::{Finish, Kind, Outcome, Report, Scratch, Totals, marked, repository, total};
use serde_json::{Value, json};

const PROGRAM: &str = "suppress/leaks.cpp";

/// A folder with the program's dump.
fn checked() -> Scratch {
    let scratch = Scratch::new();
    scratch.check(scratch.compile(PROGRAM, &["-w"]), &[]);
    scratch
}

fn with_sample() -> Scratch {
    let scratch = Scratch::new();
    let sample = repository().join("tests/samples/dump-v1.json");
    std::fs::copy(sample, scratch.join("dump.json")).unwrap();
    scratch
}

/// An entry of this kind, whose lines are given with ` | ` between them.
fn entry(kind: &str, lines: &str) -> String {
    let lines = lines.replace(" | ", "\n   ");
    format!("{{\n   a name\n   {kind}\n   {lines}\n}}\n")
}

fn leak(lines: &str) -> String {
    entry("Memcheck:Leak", lines)
}

fn attempt(scratch: &Scratch, file: impl AsRef<[u8]>, options: &[&str]) -> Outcome {
    scratch.write("x.supp", file);
    let arguments = ["summarize", "dump.json", "--suppressions=x.supp"];
    scratch.cli(&arguments).args(options).finish()
}

#[track_caller]
fn apply(scratch: &Scratch, file: impl AsRef<[u8]>, options: &[&str]) -> Report {
    Report::parse(&attempt(scratch, file, options).assert_success().stdout)
}

#[test]
fn entries_match_as_in_valgrind() {
    let scratch = checked();
    let source = |marker| format!("src:leaks.cpp:{}", marked(PROGRAM, marker).number);
    for (lines, bytes) in [
        ("fun:malloc", 550),
        ("fun:malloc | fun:inlined | fun:_ZN6shapes5outerEi", 10),
        // An inlined frame cannot be left out, a name is mangled, and a match starts at the top.
        ("fun:malloc | fun:_ZN6shapes5outerEi", 0),
        ("... | fun:shapes::outer*", 0),
        ("fun:inlined", 0),
        ("fun:m?llo? | fun:UnknownInlinedFun | fun:*outer*", 10),
        ("fun:mallo", 0),
        ("... | ... | fun:malloc | ... | fun:keep | ...", 40),
        (
            "obj:*/vgpreload_memcheck* | ... | fun:keep | obj:*/leaks",
            40,
        ),
        ("... | fun:keep | obj:leaks", 0),
        ("... | fun:keep | ... | fun:main | fun:(below main)", 40),
        ("... | fun:keep | ... | fun:__libc_start_main*", 40),
        ("... | fun:keep | ... | fun:_start | obj:* | obj:*", 40),
        ("... | fun:keep@@VERSION_1", 40),
        (&format!("fun:malloc | {}", source("inlined")), 10),
        (&format!("fun:malloc | ... | {}", source("outer")), 10),
        ("... | src:leaks.cpp:1", 0),
        ("match-leak-kinds: reachable | fun:malloc", 40),
        ("match-leak-kinds:indirect, reachable | fun:malloc", 440),
        ("match-leak-kinds: none | fun:malloc", 0),
        // What the suppressed block holds stays indirectly lost.
        ("match-leak-kinds: definite | ... | fun:list", 20),
        ("... | fun:deep", 0),
    ] {
        let report = apply(&scratch, leak(lines), &[]);
        assert_eq!(report.host.suppressed.bytes, bytes, "{lines}");
    }
    let hidden = |lines, option| {
        apply(&scratch, leak(lines), &[option])
            .host
            .suppressed
            .bytes
    };
    assert_eq!(hidden("... | fun:deep", "--num-callers=30"), 50);
    assert_eq!(
        hidden("fun:malloc | fun:inlined | fun:dropped", "--num-callers=2"),
        10
    );
}

#[test]
fn generated_entries_hide_everything() {
    let scratch = Scratch::new();
    let program = scratch.compile(PROGRAM, &["-w"]);
    scratch
        .preloaded(program)
        .env("ALLOCATORS", "1")
        .finish()
        .assert_success();
    let kinds = ["--show-leak-kinds=all", "--errors-for-leak-kinds=all"];
    let report = scratch.summarize(&[&kinds[..], &["--gen-suppressions=all"]].concat());
    report.assert_contains(
        "\n{\n   <insert_a_suppression_name_here>\n   Memcheck:Leak\n   \
         match-leak-kinds: definite\n   fun:malloc\n   fun:inlined\n   fun:_ZN6shapes5outerEi\n",
    );
    let entries = report
        .text
        .split_inclusive('\n')
        .filter(|line| !line.starts_with("=="));
    let after = apply(&scratch, entries.collect::<String>(), &kinds);
    assert_eq!(after.host.suppressed, report.host.unfreed());
    after.assert_contains("ERROR SUMMARY: 0 errors from 0 contexts");

    for (lines, bytes) in [
        ("fun:memalign | fun:posix_memalign | fun:allocators", 1001),
        ("fun:memalign | fun:allocators", 1024 + 1003 + 1004),
        ("... | fun:seldom.cold", 1016),
        // Valgrind would not show the frames that are inlined into this lambda.
        ("fun:malloc | fun:_ZZ*allocators*", 1014),
        ("... | fun:start_thread | fun:clone", 1014),
        ("fun:realloc | fun:allocators", 1007 + 1008 + 1009),
        ("fun:malloc | fun:allocators", 1006 + 1008 + 1009),
    ] {
        assert_eq!(
            apply(&scratch, leak(lines), &[]).host.suppressed.bytes,
            bytes,
            "{lines}"
        );
    }
}

/// Each of the program's leaks has a bit of its own in the sum.
#[test]
fn entries_from_another_glibc_match_with_and_without_its_debug_symbols() {
    let scratch = Scratch::new();
    let flags = ["-fno-optimize-sibling-calls"];
    scratch.check(scratch.compile("suppress/callbacks.c", &flags), &[]);
    let whole = scratch.dump();
    // Debug files are found by build id, so without one glibc has only its own symbols.
    let mut stripped = whole.clone();
    for module in &mut stripped.modules {
        let file = std::fs::metadata(&module.path).unwrap();
        let modified = file
            .modified()
            .unwrap()
            .duration_since(std::time::UNIX_EPOCH);
        module.build_id = None;
        module.size_and_mtime = Some((file.len(), modified.unwrap().as_nanos() as u64));
    }
    let cases = [
        ("... | fun:clone", 1),
        ("... | fun:__clone3", 1),
        ("... | fun:__GI___clone3", 1),
        ("... | fun:in_thread | fun:start_thread | fun:__clone", 1),
        ("... | fun:in_thread | fun:start_thread | fun:clone*", 1),
        (
            "... | fun:in_thread | obj:*/libpthread-2.31.so | obj:*/libc-2.31.so",
            1,
        ),
        (
            "... | fun:in_constructor | fun:__libc_csu_init | fun:(below main)",
            4,
        ),
        (
            "... | fun:in_constructor | fun:call_init | fun:__libc_start_main@@GLIBC_2.34",
            4,
        ),
        (
            "... | fun:at_exit | fun:__run_exit_handlers | fun:__GI_exit | fun:main",
            8,
        ),
        ("fun:malloc | fun:__GI___strdup | fun:copies", 16),
        (
            "fun:malloc | obj:*/libc-2.*.so | fun:copies | fun:main | fun:__libc_start_main",
            16,
        ),
        (
            "... | fun:copies | fun:main | fun:__libc_start_main | fun:_start",
            16,
        ),
        (
            "... | fun:copies | fun:main | fun:__libc_start_call_main | fun:__libc_start_main_impl",
            16,
        ),
        (
            "... | fun:copies | fun:main | obj:*/libc.so.6 | fun:__libc_start_main | fun:_start",
            16,
        ),
        // None of that lets an entry hide what it does not describe.
        ("... | fun:in_thread | fun:clone", 0),
        ("... | fun:compares | fun:start_thread", 0),
        ("... | fun:compares | fun:__libc_start_call_main", 0),
        ("... | fun:in_once | fun:__run_exit_handlers", 0),
        ("fun:malloc | fun:copies", 0),
        ("fun:malloc | fun:_dlerror_run", 0),
        ("fun:malloc | fun:_dlerror_run | fun:block", 0),
        ("fun:malloc | obj:*/libc.so.6 | fun:block", 0),
        ("fun:malloc | obj:*/libpthread.so.0", 0),
        ("fun:malloc | fun:_IO_*", 0),
        ("... | fun:__recurses", 0),
        ("... | fun:recurses | fun:recurses", 0),
    ];
    for dump in [whole, stripped] {
        scratch.write("dump.json", serde_json::to_vec(&dump).unwrap());
        for (lines, bytes) in cases {
            let report = apply(&scratch, leak(lines), &["--num-callers=30"]);
            assert_eq!(
                report.host.suppressed.bytes, bytes,
                "{lines}\n{}",
                report.text
            );
        }
    }
}

#[test]
fn a_hostile_name_cannot_add_lines_to_a_generated_entry() {
    let scratch = with_sample();
    let dump = scratch
        .read("dump.json")
        .replace("bin/app", r"a\n}\n{\u001b[2J ");
    scratch.write("dump.json", dump);
    let report = scratch.summarize(&["--gen-suppressions"]);
    report.assert_contains("\n   obj:*/opt/sample/a*}*{*[2J*\n");
    let entries = report
        .text
        .split_inclusive('\n')
        .filter(|line| !line.starts_with("=="));
    apply(&scratch, entries.collect::<String>(), &[]).assert_contains("SUMMARY: 0 errors");
}

#[test]
fn device_records_and_errors_are_suppressed_and_listed() {
    let file = [
        leak("match-leak-kinds: definite | fun:cuMemAlloc* | obj:*/app"),
        entry("Memcheck:Free", "fun:free"),
        entry("Memcheck:SizeMismatch", "fun:*"),
        "leak:cuStreamCreate\nleak:absent\n".to_owned(),
    ];
    let scratch = with_sample();
    let report = apply(&scratch, file.concat(), &["-s"]);
    assert_eq!(report.section("DEVICE").suppressed, total(16_384, 1));
    assert_eq!(report.host.suppressed, total(0, 0));
    assert!(!report.text.contains("Mismatched"));
    // The later entry is tried first, but is for wrong sizes only.
    report.assert_contains("--4242-- used_suppression:      2 a name x.supp:9\n");
    report.assert_contains("--4242-- used_suppression:      1 a name x.supp:14\n");
    report.assert_contains("      1 a name x.supp:2 suppressed: 16,384 bytes in 1 blocks\n");
    report.assert_contains("--4242-- unused suppression: leak:absent x.supp:19\n");
    assert!(
        report
            .text
            .ends_with("2 errors from 2 contexts (suppressed: 5 from 4)\n")
    );

    let json = attempt(&scratch, file.concat(), &["--format=json"]).stdout;
    let json: Value = serde_json::from_str(&json).unwrap();
    let unused = json!([{"name": "leak:absent", "file": "x.supp", "line": 19}]);
    assert_eq!(json["unused_suppressions"], unused);
    assert_eq!(
        json["processes"][0]["used_suppressions"][1]["bytes"],
        16_384
    );
}

#[test]
fn device_errors_have_entries_of_their_own() {
    let scratch = with_sample();
    let mut dump: Value = serde_json::from_str(&scratch.read("dump.json")).unwrap();
    dump["errors"][0]["fault"] = json!({"invalid_device_free": "already_freed"});
    dump["errors"][1]["fault"] =
        json!({"device_overrun": {"offset": 24, "length": 1, "found": [0]}});
    scratch.write("dump.json", dump.to_string());
    let report = scratch.summarize(&["--gen-suppressions"]);
    report.assert_contains("Memcheck:Free\n   fun:free\n");
    report.assert_contains("leakshim:Guard\n   fun:_ZdlPvm\n");
    for (kind, expected) in [
        ("Memcheck:Free", [false, true]),
        ("leakshim:Guard", [true, false]),
    ] {
        let text = apply(&scratch, entry(kind, "fun:*"), &[]).text;
        let shown =
            ["Invalid device free", "Device buffer overrun"].map(|error| text.contains(error));
        assert_eq!(shown, expected, "{kind}");
    }
}

#[test]
fn sanitizer_lines_match_any_frame_and_hide_what_is_held() {
    let scratch = checked();
    for (lines, bytes) in [
        ("leak:shapes::out", 10),
        ("leak:^shapes::outer(int)$", 10),
        ("leak:^outer", 0),
        ("leak:shapes::outer$", 0),
        ("leak:sha*ter", 10),
        ("leak:shapes::o?ter", 0),
        ("leak:suppress/leaks.cpp", 550),
        ("leak:/leaks$", 550),
        ("leak:libleakshim", 0),
        // Beyond --num-callers.
        ("leak:^deep$", 50),
        ("race:other\nleak:^keep$", 40),
        ("leak:^twig$", 300),
    ] {
        assert_eq!(
            apply(&scratch, lines, &[]).host.suppressed.bytes,
            bytes,
            "{lines}"
        );
    }

    // Here the children's stacks have nothing in common with their holders'.
    let scratch = with_sample();
    let mut dump: Value = serde_json::from_str(&scratch.read("dump.json")).unwrap();
    let mut indirect_left = |held: [u64; 2], file| {
        dump["host"]["records"] = json!([
            {"stack": 0, "kind": "definite", "bytes": 8, "blocks": 1, "indirect_bytes": held[0]},
            {"stack": 7, "kind": "definite", "bytes": 8, "blocks": 1, "indirect_bytes": held[1]},
            {"stack": 1, "kind": "indirect", "bytes": held[0], "blocks": 1},
            {"stack": 3, "kind": "indirect", "bytes": held[1], "blocks": 1},
        ]);
        scratch.write("dump.json", dump.to_string());
        apply(&scratch, file, &[]).host.total(Kind::Indirect).bytes
    };
    assert_eq!(indirect_left([100, 300], "leak:^malloc"), 300);
    assert_eq!(indirect_left([300, 100], "leak:^malloc"), 100);
    assert_eq!(indirect_left([100, 100], "leak:^malloc"), 200);
    assert_eq!(
        indirect_left([100, 100], "leak:^malloc\nleak:operator new("),
        0
    );
}

#[test]
fn files_load_as_people_save_them() {
    let scratch = with_sample();
    let others = [
        entry("Helgrind,drd:Race", "anything at all"),
        entry("Memcheck:Param", "write(buf) | fun:write"),
        entry("Memcheck:Addr16", "fun:malloc"),
    ];
    let ours = entry(
        "Helgrind, Memcheck:Leak",
        "match-leak-kinds: definite, possible | fun:malloc",
    );
    let plain = format!("# A comment\n{}{ours}", others.concat());
    let utf16 = |text: &str| text.encode_utf16().flat_map(u16::to_le_bytes).collect();
    let files: [Vec<u8>; 9] = [
        plain.replace('\n', "\r\n").into(),
        plain.replace('\n', "\r").into(),
        format!("\u{feff}{}\u{feff}{ours}", others[0]).into(),
        utf16(&format!("\u{feff}{plain}")),
        [utf16(&format!("\u{feff}{plain}")), b"\n".to_vec()].concat(),
        plain
            .replace("   ", "\t")
            .replace('\n', " \t\n\n  # why\n")
            .into(),
        plain.trim_end().into(),
        plain.replace(':', ": ").into(),
        [b"# caf\xe9\n", plain.as_bytes()].concat(),
    ];
    for file in files {
        let outcome = attempt(&scratch, &file, &[]).assert_success();
        assert!(!outcome.stderr.contains("x.supp"), "{}", outcome.stderr);
        let suppressed = Report::parse(&outcome.stdout).host.suppressed;
        assert_eq!(
            suppressed,
            total(1137, 4),
            "{}",
            String::from_utf8_lossy(&file)
        );
    }
    assert_eq!(apply(&scratch, "", &[]).host.suppressed, total(0, 0));
}

#[test]
fn a_mistake_names_the_file_and_line() {
    let scratch = with_sample();
    for (file, complaint) in [
        (leak("fun:malloc | function:f"), "x.supp:5: expected `fun:`"),
        (
            leak("match-leak-kinds: lost | fun:f"),
            "x.supp:4: `match-leak-kinds: lost`",
        ),
        (leak("... | ..."), "x.supp:5: an entry needs a `fun:`"),
        (
            leak("src:a.c:x"),
            "x.supp:4: `src:a.c:x` must end with a line number",
        ),
        (entry("Memcheck:Laek", "fun:f"), "x.supp:3: unknown kind"),
        (entry("Leak", "fun:f"), "x.supp:3: expected a kind"),
        (
            leak("fun:f").replace('}', ""),
            "x.supp:1: this entry has no `}`",
        ),
        (
            leak("fun:f").replace('}', "") + &leak("fun:g"),
            "x.supp:6: the entry from line 1",
        ),
        (leak("fun:f") + "}", "x.supp:6: expected `{`"),
        ("{\n}".into(), "x.supp:1: an entry needs a name"),
        (
            "leak:f\nleek:\x1b[2J".into(),
            r"x.supp:2: expected `{` alone, or `leak:PATTERN`, and found `leek:\x1b[2J`",
        ),
        ("leak:".into(), "x.supp:1: `leak:` needs a pattern"),
    ] {
        let stderr = attempt(&scratch, file, &[]).assert_code(2).stderr;
        assert!(stderr.contains(complaint), "{stderr}");
    }
    for kind in ["memcheck:Leak", "Memcheck:Novelty", "fun:malloc"] {
        let stderr = attempt(&scratch, entry(kind, "fun:f"), &[])
            .assert_success()
            .stderr;
        assert!(stderr.contains("warning: x.supp:3: "), "{stderr}");
    }
    for path in ["absent", ".", "/dev/zero"] {
        let mut run = scratch.cli(&["run", "--suppressions", path, "touch", "ran"]);
        let stderr = run.finish().assert_code(2).stderr;
        assert!(stderr.contains(&format!("{path}: ")), "{stderr}");
        assert!(!scratch.join("ran").exists());
    }
}

#[test]
fn many_gaps_do_not_multiply_the_work() {
    let scratch = with_sample();
    let mut dump: Value = serde_json::from_str(&scratch.read("dump.json")).unwrap();
    dump["stacks"][0]["frames"] = json!(vec![1; 400]);
    scratch.write("dump.json", dump.to_string());
    let file = leak(&("... | obj:* | ".repeat(100) + "fun:absent"));
    let report = apply(&scratch, file, &["--num-callers=500"]);
    assert_eq!(report.host.suppressed, total(0, 0));
}
