use super::{PLANTED, Stage, assert_loses};
use crate::support::{Totals, total};

#[test]
fn a_bad_value_gets_one_line_and_the_default() {
    let stage = Stage::new("scarcity.c");
    for (name, value, accepted) in [
        ("LEAKSHIM_DEPTH", "0", "from 1 to 500"),
        ("LEAKSHIM_UNWIND", "slow\nly", "fast, reference or verify"),
        ("LEAKSHIM_QUARANTINE", "lots", "a number of bytes"),
        (
            "LEAKSHIM_OUT",
            "%q{NO_SUCH_VARIABLE}.json",
            "a variable that is set",
        ),
    ] {
        let run = stage.run("plain", &[(name, value)]).assert_success();
        let is_clear = run.stderr.contains(name) && run.stderr.contains(accepted);
        assert!(
            is_clear && run.stderr.lines().count() == 1,
            "{}",
            run.stderr
        );
        let dump = stage.scratch.dump();
        assert_eq!(dump.process.pid, run.pid);
        assert_loses(&dump, PLANTED, name);
    }
}

#[test]
fn the_quarantine_is_what_keeps_a_dangling_pointer_from_hiding_a_leak() {
    let stage = Stage::new("roots.c");
    for (bytes, lost) in [("0", total(0, 0)), ("1K", PLANTED), ("64M", PLANTED)] {
        let settings = [
            ("LEAKSHIM_QUARANTINE", bytes),
            ("LEAKSHIM_ALLOCATOR", "system"),
        ];
        let dump = stage.compare("dangling_pointer busy", &settings);
        assert_eq!(dump.host.lost(), lost, "{bytes}");
    }
}
