//! Processes that become another user are checked, and other users have no part in the results.

use super::{assert_has, assert_lacks, outside_ci};
use crate::support::{CLI, Finish, Outcome, Running, Scratch, Totals, total};
use std::fs::{self, Permissions};
use std::io::Write;
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

const SERVER: u32 = 60001;
const STRANGER: u32 = 60002;

fn is_root() -> bool {
    nix::unistd::geteuid().is_root()
}

fn set_mode(path: impl AsRef<Path>, mode: u32) {
    fs::set_permissions(path, Permissions::from_mode(mode)).unwrap();
}

fn mode(path: impl AsRef<Path>) -> u32 {
    fs::metadata(path).unwrap().mode() & 0o7777
}

/// A folder that all can read, with the program `server`.
fn with_server() -> Scratch {
    let scratch = Scratch::new();
    set_mode(scratch.compile("gate/server.c", &[]), 0o755);
    set_mode(scratch.path(), 0o755);
    scratch
}

/// The same if users can be changed here. If not, says so past the test harness's capture.
fn with_server_as_root() -> Option<Scratch> {
    let can_change_user = Command::new("true").uid(SERVER).status().is_ok();
    if !(is_root() && can_change_user) {
        let test = std::thread::current();
        let test = test.name().unwrap_or_default();
        let line = format!("NOT TESTED, as it needs root: {test}\n");
        std::io::stderr().write_all(line.as_bytes()).unwrap();
        return None;
    }
    Some(with_server())
}

/// A shell in which `$CLI` is `report-cli` and `$AS` makes the server change its user.
fn shell(scratch: &Scratch, line: &str) -> Command {
    let mut command = outside_ci(scratch.command("sh"));
    command.args(["-c", line]).env("TMPDIR", scratch.path());
    command.env("CLI", CLI).env("AS", format!("user={SERVER}"));
    command
}

#[track_caller]
fn finish(scratch: &Scratch, line: &str, status: i32) -> Outcome {
    shell(scratch, line).finish().assert_code(status)
}

/// Starts a line that comes to the server's `wait`.
fn start(scratch: &Scratch, line: &str) -> Running {
    let mut running = shell(scratch, line).start();
    running.await_stdout("waiting");
    running
}

fn folder(scratch: &Scratch, prefix: &str) -> PathBuf {
    let mut names = scratch.files().into_iter();
    scratch.join(names.find(|name| name.starts_with(prefix)).unwrap())
}

fn only_entry(folder: &Path) -> PathBuf {
    let entries = Vec::from_iter(folder.read_dir().unwrap().map(|it| it.unwrap().path()));
    assert_eq!(entries.len(), 1, "{entries:?}");
    entries[0].clone()
}

#[test]
fn a_runs_folders_are_closed_to_others_whatever_the_umask() {
    for umask in ["0", "077"] {
        let scratch = with_server();
        let running = start(
            &scratch,
            &format!("umask {umask}; $CLI gate -- ./server wait"),
        );
        for outer in ["leakshim-run-", "leakshim-marks-"].map(|it| folder(&scratch, it)) {
            if is_root() {
                let inner = only_entry(&outer);
                assert_eq!((mode(&outer), mode(&inner)), (0o711, 0o3733));
                assert_eq!(inner.file_name().unwrap().len(), 32);
            } else {
                assert_eq!(mode(&outer), 0o700);
            }
        }
        scratch.write("go", "");
        running.finish().assert_success();
        assert_lacks(&scratch.files().join(" "), "leakshim-run-");
        assert_lacks(&scratch.files().join(" "), "leakshim-marks-");
    }
}

#[test]
fn a_kept_dump_is_writable_by_its_owner_alone() {
    let scratch = with_server();
    finish(&scratch, "$CLI gate --out=dump.json -- ./server umask=0", 0);
    assert_eq!(mode(scratch.join("dump.json")), 0o644);
}

#[test]
fn a_process_is_judged_whenever_it_changes_its_user() {
    let Some(scratch) = with_server_as_root() else {
        return;
    };
    for steps in [
        "$AS",
        "fork $AS",
        "$AS fork",
        "thread $AS",
        "umask=0777 $AS fork",
        "$AS exec ./server fork",
    ] {
        for (command, failure) in [
            ("gate --", 1),
            ("gate --out=kept.json --", 1),
            ("run --error-exitcode=7", 7),
            (
                "valgrind --leak-check=full --errors-for-leak-kinds=definite --error-exitcode=7",
                7,
            ),
        ] {
            let line = format!("$CLI {command} ./server {steps}");
            assert_lacks(&finish(&scratch, &line, 0).stderr, "NOT CHECKED");
            let text = finish(&scratch, &format!("{line} lose=40"), failure).stderr;
            assert_has(&text, "40 bytes in 1 blocks are definitely lost");
        }
    }
    let text = finish(&scratch, "$CLI gate -- ./server $AS fork raise=9", 2).stderr;
    assert_has(&text, "killed outright");
}

#[test]
fn roots_private_home_and_temporary_folder_do_not_stand_in_the_way() {
    let Some(scratch) = with_server_as_root() else {
        return;
    };
    let private = "umask 077; mkdir -p home tmp; unset XDG_CACHE_HOME; export HOME=$PWD/home";
    for setting in [
        "TMPDIR=$PWD",
        "TMPDIR=$PWD/tmp",
        "XDG_CACHE_HOME=$PWD/cache",
    ] {
        let line = format!("{private} {setting}; $CLI gate -- ./server $AS exec ./server");
        finish(&scratch, &line, 0);
        assert_has(
            &finish(&scratch, &format!("{line} lose=40"), 1).stderr,
            "by serve",
        );
    }
    let line = "$CLI gate --marks-in=tmp -- ./server $AS";
    assert_has(
        &finish(&scratch, line, 2).stderr,
        "name another place with --marks-in",
    );
}

#[test]
fn root_keeps_the_dumps_and_snapshots_of_other_users() {
    let Some(scratch) = with_server_as_root() else {
        return;
    };
    let line =
        "mkdir -pm 700 kept; $CLI run --out=kept --signal=USR2 ./server $AS lose=40 raise=12";
    let running = start(&scratch, &format!("{line} wait"));
    // A snapshot is there while the server still runs.
    let until_there = "until [ -e kept/dump.*.snapshot-001.json ]; do sleep 0.01; done";
    finish(&scratch, until_there, 0);
    scratch.write("go", "");
    assert_has(&running.finish().assert_success().stderr, "/kept/dump.");
    assert_eq!(
        scratch.dump_named("kept/dump.json").host.lost(),
        total(40, 1)
    );
    assert_eq!(
        fs::metadata(scratch.join("kept/dump.json")).unwrap().uid(),
        0
    );

    // An earlier run's dump gives way, and the user's own file does not.
    finish(&scratch, "$CLI gate --out=kept -- ./server $AS", 0);
    assert_eq!(
        scratch.dump_named("kept/dump.json").host.lost(),
        total(0, 0)
    );
    scratch.write("notes.json", "{}");
    finish(
        &scratch,
        "$CLI gate --out=notes.json -- ./server $AS lose=8",
        1,
    );
    assert_eq!(scratch.read("notes.json"), "{}");
    assert_eq!(scratch.dump_named("notes.1.json").host.lost(), total(8, 1));
}

#[test]
fn other_users_cannot_reach_the_results() {
    let Some(scratch) = with_server_as_root() else {
        return;
    };
    scratch.write("script", "./server lose=40; ./server $AS wait");
    let running = start(&scratch, "$CLI gate -- sh script");
    let succeeds = |user, line: &str| {
        let mut command = shell(&scratch, line);
        command.uid(user).gid(user).finish().status.success()
    };
    let outer = folder(&scratch, "leakshim-run-");
    let inner = only_entry(&outer);
    let dump = only_entry(&inner);
    let [outer, inner, dump] = [outer, inner, dump].map(|path| path.display().to_string());
    assert!(succeeds(STRANGER, "ls ."));
    for line in [
        format!("ls {outer}"),
        format!("touch {outer}/new"),
        format!("mv {outer} {outer}2"),
    ] {
        assert!(!succeeds(STRANGER, &line), "{line}");
    }
    // The server's own user knows the way, and still cannot touch root's dump.
    assert!(succeeds(
        SERVER,
        &format!("touch {inner}/own && rm {inner}/own")
    ));
    for line in [
        format!("ls {inner}"),
        format!("cat {dump}"),
        format!("rm -f {dump}"),
        format!("echo >> {dump}"),
        format!("mv {dump} {inner}/other"),
    ] {
        assert!(!succeeds(SERVER, &line), "{line}");
    }
    scratch.write("go", "");
    assert_has(&running.finish().assert_code(1).stderr, "40 bytes");
}

#[test]
fn a_message_does_not_give_the_folder_away() {
    let Some(scratch) = with_server_as_root() else {
        return;
    };
    // No file may grow, so the dump fails, and the shim's line goes through a pipe.
    scratch.write(
        "script",
        "echo $LEAKSHIM_SPOOL; (ulimit -f 0; exec ./server $AS) 2>&1 | cat >&2",
    );
    let outcome = finish(&scratch, "$CLI gate -- sh script", 2);
    assert_has(&outcome.stderr, "leakshim: cannot write");
    assert_lacks(
        &outcome.stderr,
        outcome.stdout.trim().rsplit('/').next().unwrap(),
    );
}

#[test]
fn what_is_no_plain_file_among_the_dumps_is_not_read_or_followed() {
    let Some(scratch) = with_server_as_root() else {
        return;
    };
    finish(
        &scratch,
        "mkdir kept; $CLI run --out=kept/old.json ./server lose=4242",
        0,
    );
    // Any kernel lets a file's owner make a hard link to it.
    fs::copy(scratch.join("kept/old.json"), scratch.join("owned")).unwrap();
    chown(scratch.join("owned"), Some(SERVER), None).unwrap();
    for plant in [
        "ln -s $PWD/kept/old.json",
        "ln -s $PWD/kept",
        "ln owned",
        "mkfifo",
        "mkdir",
    ] {
        scratch.write("script", format!("{plant} $LEAKSHIM_SPOOL/dump.0.json"));
        for out in ["", "--out=dump.json"] {
            let line = format!("$CLI gate {out} -- ./server $AS exec sh script");
            let text = finish(&scratch, &line, 2).stderr;
            assert_has(
                &text,
                "dump.0.json, among the run's dumps, is not a plain file",
            );
            assert_lacks(&text, "4,242");
            assert!(
                scratch.join("kept/old.json").exists() && !scratch.join("dump.0.json").exists()
            );
        }
    }
}

#[test]
fn a_dump_of_the_wrong_user_is_not_believed() {
    let Some(scratch) = with_server_as_root() else {
        return;
    };
    finish(
        &scratch,
        "mkdir -m 1777 open; $CLI run --out=old.json ./server lose=4242",
        0,
    );

    // The server's user names root's file as a dump of its own.
    let mark = r#"ln -s "$(printf "host\037$PWD/old.json\037")" $LEAKSHIM_MARKS/1.1.1.1.1.dumped"#;
    scratch.write("script", mark);
    let text = finish(&scratch, "$CLI gate -- ./server $AS exec sh script", 2).stderr;
    assert_has(&text, "was not written by the user that it ran as");
    assert_lacks(&text, "4,242");

    // A stranger's file appears where --out points.
    let running = start(&scratch, "$CLI gate --out=open -- ./server $AS wait");
    let mut dump = scratch.dump_named("old.json");
    dump.process.started_unix_ms += 3_600_000;
    let planted = scratch.write("open/dump.1.json", serde_json::to_vec(&dump).unwrap());
    chown(planted, Some(STRANGER), None).unwrap();
    scratch.write("go", "");
    assert_has(
        &running.finish().assert_success().stderr,
        "which is another user's",
    );
}
