//! `leakshim.h` in every kind of build, with the shim and without it, and the example of its use.

use crate::support::{Finish, Scratch, Totals, repository, source, total};

const PRESENT: &str = "present 1, 0 0 0 0 0 0 0 0 0 0 0 0 0 0 0, guards -2 -3 -2, sizes 100 1, \
                       figures 100 1, pool 0 0 1 0 0 0 0, poll 1, calls 2 3 1 x\n";
const ABSENT: &str = "present 0, -1 -1 -1 -1 -1 -1 -1 -1 -1 -1 -1 -1 -1 -1 -1, guards -1 -1 -1, \
                      sizes 0 0, figures 0 0, pool -1 -1 1 -1 -1 -1 -1, poll 0, \
                      calls 0 0 1 x\n";
const STRICT: &str = "-pedantic -Wall -Wextra -Wshadow -Wconversion -Wcast-qual -Werror";

/// Builds with no library named, and gives what the program prints alone and under the shim.
#[track_caller]
fn outputs(flags: &str) -> [String; 2] {
    let scratch = Scratch::new();
    let mut compiler = scratch.command("gcc");
    compiler.args(flags.split(' ').chain(STRICT.split(' ')));
    compiler.arg("-I").arg(repository().join("shim/include"));
    compiler.arg(source("api/everything.c"));
    compiler.finish().assert_success();
    [scratch.command("./a.out"), scratch.preloaded("./a.out")]
        .map(|mut command| command.finish().assert_success().stdout)
}

#[test]
fn it_needs_no_linking_and_does_nothing_without_the_shim() {
    for flags in [
        "-std=c89",
        "-std=c89 -O2 -fno-pie -no-pie",
        "-std=c11 -O2 -fPIC -no-pie -fvisibility=hidden -flto",
        "-xc++ -std=c++98 -fno-exceptions -fno-pie -no-pie",
        "-xc++ -std=c++20 -fno-exceptions -O2",
    ] {
        assert_eq!(outputs(flags), [ABSENT, PRESENT], "{flags}");
    }
}

#[test]
fn it_is_inert_when_disabled_or_static() {
    for flags in ["-O2 -DLEAKSHIM_DISABLE", "-static"] {
        assert_eq!(outputs(flags), [ABSENT, ABSENT], "{flags}");
    }
}

#[test]
fn the_example_blames_only_the_test_that_leaks() {
    for level in ["-O0", "-O2"] {
        let scratch = Scratch::new();
        let program = scratch.compile(repository().join("examples/leak_test.cpp"), &[level]);
        scratch.command(&program).finish().assert_success();
        let outcome = scratch.preloaded(&program).finish().assert_code(1);
        let expected = "FAILED: a line without a value lost 8 bytes\nok: a line with a value\n";
        assert_eq!(outcome.stdout, expected, "{level}");
        assert_eq!(scratch.dump().host.lost(), total(8, 1));
    }
}
