//! Small inputs that would make huge work: compressed sections that swell, and very long stacks.

use super::{assert_has, assert_lacks, diagnostics_sample, summarize};
use crate::support::{CLI, Finish, Outcome, Scratch};
use object::{Object, ObjectSection};
use ruzstd::encoding::{CompressionLevel, compress_to_vec};
use serde_json::{Value, json};
use std::fs;
use std::io::Write;

const ZLIB: u32 = 1;
const ZSTD: u32 = 2;
/// 64 KiB of zeros, as an LZMA2 chunk that starts afresh.
const ZEROS_CHUNK: &[u8] = b"\
    \xe0\xff\xff\x00\x4c\x5d\x00\x00\x6f\xfd\xff\xff\xa3\xb7\xff\x47\x3e\x48\x15\x72\x39\x61\
    \x51\xb8\x92\x28\xe6\xa3\x86\x07\xf9\xee\xe4\x1e\x82\xd3\x2f\xc5\x3a\x3c\x01\x4b\xb1\x7e\
    \xc9\x8a\x8a\x4d\x2f\xa3\x0d\xd9\x7f\xa6\xe3\x8c\x23\x11\x53\xe0\x59\x18\xc5\x75\x8a\xe2\
    \x77\xf8\xb6\x94\x7f\x0c\x6a\xc0\xde\x74\x49\x64\x5c\x9e\x3a\xd1\x00";

/// `report-cli` in 400 MB of address space, which no bomb here would fit in.
fn confined(scratch: &Scratch, arguments: &[&str]) -> Outcome {
    let mut command = scratch.command("sh");
    command.args(["-c", r#"ulimit -v 400000; exec "$@""#, "sh", CLI]);
    command.args(arguments).finish()
}

/// A folder with the program `names`, whose `.debug_info` is compressed as `style`, and its dump.
fn checked(style: &str) -> Scratch {
    let scratch = Scratch::new();
    let flag = format!("-Wl,--compress-debug-sections={style}");
    scratch.check(scratch.compile("cli/names.cpp", &[&flag]), &[]);
    scratch
}

/// Points a section of `names` at new contents, which are appended to the file.
fn replace_section(scratch: &Scratch, name: &str, contents: &[u8]) {
    let mut bytes = fs::read(scratch.join("names")).unwrap();
    let file = object::File::parse(&*bytes).unwrap();
    let index = file.section_by_name(name).unwrap().index().0;
    let headers = u64::from_le_bytes(bytes[0x28..0x30].try_into().unwrap()) as usize;
    let place = [bytes.len() as u64, contents.len() as u64].map(u64::to_le_bytes);
    bytes[headers + index * 64 + 24..][..16].copy_from_slice(place.as_flattened());
    bytes.extend(contents);
    scratch.write("names", bytes);
}

fn with_header(format: u32, size: u64, packed: &[u8]) -> Vec<u8> {
    let header = [format.into(), size, 1].map(u64::to_le_bytes);
    [header.as_flattened(), packed].concat()
}

fn zlib(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::ZlibEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

fn zstd(bytes: &[u8]) -> Vec<u8> {
    compress_to_vec(bytes, CompressionLevel::Uncompressed)
}

/// A frame of 8 GiB: blocks of 128 KiB that each repeat one byte.
fn zstd_bomb() -> Vec<u8> {
    let [more, last] = [[2, 0, 0x10, 0], [3, 0, 0x10, 0]];
    [
        &[0x28, 0xb5, 0x2f, 0xfd, 0, 0x38][..],
        &more.repeat(65535),
        &last,
    ]
    .concat()
}

/// The leak is still reported, under the names of the symbol table.
#[track_caller]
fn assert_passed_over(scratch: &Scratch, cause: &str) {
    let outcome = confined(scratch, &["summarize", "dump.json"]).assert_success();
    assert_eq!(
        outcome.stderr.matches(cause).count(),
        1,
        "{}",
        outcome.stderr
    );
    assert_has(&outcome.stdout, "shapes::make");
}

#[test]
fn a_section_that_claims_too_much_or_swells_is_passed_over() {
    let scratch = checked("zlib-gabi");
    let zeros = zlib(&[0; 1 << 20]);
    for (format, size, packed, cause) in [
        (
            ZLIB,
            u64::MAX,
            &zeros,
            "claims to hold 18446744073709551615 bytes",
        ),
        (ZLIB, 1 << 30, &zeros, "claims to hold 1073741824 bytes"),
        (ZLIB, 1000, &zeros, "does not hold the 1000 bytes"),
        (ZLIB, 2 << 20, &zeros, "does not hold the 2097152 bytes"),
        (ZLIB, 1000, &vec![7; 50], "is damaged"),
        (
            ZSTD,
            8 << 30,
            &zstd_bomb(),
            "claims to hold 8589934592 bytes",
        ),
        (ZSTD, 1000, &zstd_bomb(), "does not hold the 1000 bytes"),
        (ZSTD, 1000, &vec![7; 50], "is damaged"),
    ] {
        replace_section(&scratch, ".debug_info", &with_header(format, size, packed));
        assert_passed_over(&scratch, &format!("names: .debug_info {cause}"));
    }

    let scratch = checked("zlib-gnu");
    let header = [&b"ZLIB"[..], &(3_u64 << 30).to_be_bytes()].concat();
    replace_section(&scratch, ".debug_info", &[header, zeros].concat());
    assert_passed_over(&scratch, "claims to hold 3221225472 bytes");
}

#[test]
fn a_sound_section_is_read_however_it_is_compressed() {
    let assert_has_lines = |scratch: &Scratch| {
        let outcome = confined(scratch, &["summarize", "dump.json"]).assert_success();
        assert_has(&outcome.stdout, "inlined (names.cpp:");
        assert_eq!(outcome.stderr, "");
    };
    assert_has_lines(&checked("zlib-gnu"));
    let scratch = checked("zlib-gabi");
    assert_has_lines(&scratch);

    let bytes = fs::read(scratch.join("names")).unwrap();
    let file = object::File::parse(&*bytes).unwrap();
    let info = file.section_by_name(".debug_info").unwrap();
    let info = info.uncompressed_data().unwrap();
    let frames = [zstd(&info[..100]), zstd(&info[100..])].concat();
    replace_section(
        &scratch,
        ".debug_info",
        &with_header(ZSTD, info.len() as u64, &frames),
    );
    assert_has_lines(&scratch);
}

/// An xz stream of one block, whose data is stored rather than compressed.
fn xz_stored(data: &[u8]) -> Vec<u8> {
    let chunks = data.chunks(1 << 16).enumerate().map(|(number, chunk)| {
        let control = [if number == 0 { 1 } else { 2 }];
        [
            &control[..],
            &((chunk.len() - 1) as u16).to_be_bytes(),
            chunk,
        ]
        .concat()
    });
    xz(&chunks.flatten().collect::<Vec<_>>(), data.len())
}

/// An xz stream with no checksum of its data, around the LZMA2 chunks of one block.
fn xz(chunks: &[u8], size: usize) -> Vec<u8> {
    let checksum = |bytes: &[u8]| crc32fast::hash(bytes).to_le_bytes();
    let summed = |bytes: &[u8]| [bytes, &checksum(bytes)].concat();
    let padded = |bytes: &[u8]| [bytes, &vec![0; bytes.len().wrapping_neg() % 4]].concat();
    let number = |value: usize| -> Vec<u8> {
        let rests = std::iter::successors(Some(value), |it| Some(it >> 7).filter(|&it| it > 0));
        rests
            .map(|it| it as u8 & 0x7f | u8::from(it > 0x7f) << 7)
            .collect()
    };
    let block = [&summed(&[2, 0, 0x21, 1, 16, 0, 0, 0]), chunks, &[0]].concat();
    let index = summed(&padded(
        &[vec![0, 1], number(block.len()), number(size)].concat(),
    ));
    let footer = [&(index.len() as u32 / 4 - 1).to_le_bytes()[..], &[0, 0]].concat();
    let start = [&b"\xfd7zXZ\0"[..], &summed(&[0, 0])].concat();
    [
        &start,
        &padded(&block),
        &index,
        &checksum(&footer)[..],
        &footer,
        b"YZ",
    ]
    .concat()
}

#[test]
fn mini_debug_info_is_read_unless_it_swells() {
    let scratch = checked("none");
    let symbols = fs::read(scratch.join("names")).unwrap();
    scratch.write("mini", xz_stored(&symbols));
    let mut strip = scratch.command("objcopy");
    strip.args(["--strip-all", "--add-section=.gnu_debugdata=mini", "names"]);
    strip.finish().assert_success();
    let outcome = confined(&scratch, &["summarize", "dump.json"]).assert_success();
    assert_has(&outcome.stdout, "shapes::make");

    replace_section(
        &scratch,
        ".gnu_debugdata",
        &xz(&ZEROS_CHUNK.repeat(1 << 13), 1 << 29),
    );
    let outcome = confined(&scratch, &["summarize", "dump.json"]).assert_success();
    assert_has(&outcome.stderr, ".gnu_debugdata holds more than the limit");
    assert_lacks(&outcome.stdout, "shapes::make");
}

fn with_stacks_of(frames: usize) -> Value {
    let mut dump = diagnostics_sample();
    for stack in dump["stacks"].as_array_mut().unwrap() {
        let callers = (1..frames).map(|depth| 1 + depth % 4);
        stack["frames"] = [0].into_iter().chain(callers).collect();
    }
    dump
}

#[test]
fn a_very_long_stack_is_cut_in_every_format() {
    let scratch = Scratch::new();
    scratch.write("dump.json", with_stacks_of(100_000).to_string());
    scratch.write("short.json", with_stacks_of(2).to_string());
    let formats = [
        "text", "json", "xml", "massif", "folded", "html", "sarif", "junit",
    ];
    let mut lines = formats
        .map(|it| format!("summarize --format={it} dump.json"))
        .to_vec();
    lines.extend(["diff short.json dump.json", "gate dump.json"].map(String::from));
    for line in lines {
        let words = Vec::from_iter(line.split(' ').chain(["--num-callers=500"]));
        let outcome = confined(&scratch, &words).assert_code(line.starts_with("gate").into());
        let length = outcome.stdout.len();
        assert!((100..5_000_000).contains(&length), "{line}: {length}");
    }
    let text = confined(&scratch, &["summarize", "dump.json"]).stdout;
    assert_has(
        &text,
        "stacks of up to 100000 frames were cut to their innermost 1000",
    );
}

#[test]
fn the_longest_stack_that_can_be_recorded_is_whole() {
    let dump = with_stacks_of(501).to_string();
    let folded = summarize(&dump, &["--format=folded"])
        .assert_success()
        .stdout;
    assert!(
        folded.lines().any(|line| line.split(';').count() == 501),
        "{folded}"
    );
    let massif = summarize(&dump, &["--format=massif"])
        .assert_success()
        .stdout;
    assert_has(&massif, &format!("\n{}n0: ", " ".repeat(500)));
}

#[test]
fn what_a_report_would_repeat_without_end_is_refused() {
    let long = json!("x".repeat(20_000));
    let link = |index: u32| json!({"space": "host", "stack": 0, "bytes": 1, "blocks": 1, "from": {"blocks": index}});
    let first = diagnostics_sample()["holders"][0].clone();
    let chain = [first].into_iter().chain((0..10_000).map(link)).collect();
    for (pointer, value, cause) in [
        ("/modules/1/path", long.clone(), "longer than 16 KiB"),
        ("/stacks/0/function", long, "longer than 16 KiB"),
        ("/holders", chain, "more than 64 steps"),
    ] {
        let mut dump = diagnostics_sample();
        *dump.pointer_mut(pointer).unwrap() = value;
        assert_has(
            &summarize(dump.to_string(), &[]).assert_code(2).stderr,
            cause,
        );
    }
}
