//! Many dumps become one report, with each site once.

use super::{assert_has, assert_lacks, cli, sample, with_leaks};
use crate::support::{Finish, Scratch};
use serde_json::{Value, json};
use std::fs;

#[test]
fn ranks_merge_by_site_with_their_counts() {
    let scratch = with_leaks();
    fs::create_dir(scratch.join("dumps")).unwrap();
    // Another host may have the same build at another path.
    scratch
        .command("cp")
        .args(["leaks", "copy"])
        .finish()
        .assert_success();
    for (rank, line) in ["./leaks first=40", "./copy first=50 second=7", "./leaks"]
        .iter()
        .enumerate()
    {
        let words = Vec::from_iter(line.split(' '));
        let mut command = scratch.preloaded(words[0]);
        command
            .env("LEAKSHIM_OUT", "dumps/")
            .env("PMIX_RANK", rank.to_string());
        command.args(&words[1..]).finish().assert_success();
    }
    for text in [
        cli(&scratch, "summarize dumps", 0).stdout,
        cli(&scratch, "gate dumps", 1).stdout,
    ] {
        assert_has(&text, "90 bytes in 2 blocks are definitely lost");
        assert_has(&text, "in 2 of 3 processes: rank 0 (");
        assert_has(&text, "in 1 of 3 processes: rank 1 (");
    }
    let text = cli(&scratch, "summarize dumps", 0).stdout;
    assert_has(&text, "definitely lost: 97 bytes in 3 blocks");
    assert_has(&text, "ERROR SUMMARY: 3 errors from 2 contexts");
    let text = cli(&scratch, "summarize --per-process dumps", 0).stdout;
    assert_eq!(text.matches("HEAP SUMMARY").count(), 3);

    let text = cli(&scratch, "summarize --format=json dumps", 0).stdout;
    let sites = &serde_json::from_str::<Value>(&text).unwrap()["sites"];
    assert_eq!(
        (&sites[1]["bytes"], &sites[1]["processes"]),
        (&json!(90), &json!(2))
    );
}

#[test]
fn one_incomplete_dump_shows_among_many_and_huge_sums_do_not_wrap() {
    let (scratch, mut dump) = (Scratch::new(), sample());
    dump["host"]["records"] =
        json!([{"stack": 0, "kind": "definite", "bytes": 1_u64 << 63, "blocks": 1}]);
    dump["errors"] = json!([]);
    scratch.write("dump.1.json", dump.to_string());
    dump["device"]["records"][0]["device"] = json!(1);
    scratch.write("dump.2.json", dump.to_string());
    cli(
        &scratch,
        "gate --errors-for-device-leak-kinds=none --max-bytes=1 .",
        1,
    );
    dump["incomplete"] = json!(["Out of time."]);
    scratch.write("dump.3.json", dump.to_string());
    let text = cli(&scratch, "summarize -q .", 0).stdout;
    assert_has(&text, "CHECK INCOMPLETE");
    assert_has(
        &text,
        "49,152 bytes in 3 blocks are definitely lost in loss record 2 of 2\n",
    );
}

#[test]
fn a_snapshot_is_not_added_to_its_process() {
    let (scratch, mut dump) = (Scratch::new(), sample());
    scratch.write("dump.json", dump.to_string());
    dump["ending"] = json!({"running": {"number": 1, "reason": {"signal": 12}}});
    dump["host"]["records"][0]["bytes"] = json!(777);
    scratch.write("dump.snapshot.json", dump.to_string());
    let text = cli(&scratch, "gate .", 1).stdout;
    assert_has(&text, "in 1 process");
    assert_lacks(&text, "777");
    assert_has(&cli(&scratch, "gate dump.snapshot.json", 1).stdout, "777");
}
