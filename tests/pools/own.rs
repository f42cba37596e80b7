//! `leakshim_pool_*`.

use super::{by_kind, gate};
use crate::support::{Dump, Finish, Kind, Scratch, Total, Totals, marked, total};
use leakshim_schema::{Resource, Space};
use std::path::PathBuf;

const SOURCE: &str = "pools/own.cpp";
const SLAB: u64 = 64 << 10;
const NONE: Total = total(0, 0);

fn build() -> (Scratch, PathBuf) {
    let scratch = Scratch::new();
    scratch.add_driver();
    let program = scratch.compile(SOURCE, &["-lcuda"]);
    (scratch, program)
}

#[test]
fn a_host_block_has_its_own_verdict_wherever_its_slab_is() {
    let (scratch, program) = build();
    // The shim's own heap serves the smaller slab.
    for (slab, bytes) in [
        ("mapping", 0),
        ("variable", 0),
        ("4000", 4000),
        ("300000", 300_000),
    ] {
        for allocator in ["auto", "system"] {
            let play = |scene| {
                let mut command = scratch.preloaded(&program);
                command.envs([("SLAB", slab), ("LEAKSHIM_ALLOCATOR", allocator)]);
                command.arg(scene).finish().assert_success();
                assert!(scratch.dump().incomplete.is_empty());
                scratch.summarize(&[]).host
            };
            // The pool takes 80 bytes, and each node of its map 48.
            let (host, in_slab) = (play("host_leaks"), 96 + 32 + 208 + 304);
            let lost = [total(96, 1), total(1032, 2), total(208, 1)];
            assert_eq!(by_kind(&host)[..3], lost, "{slab} {allocator}");
            let line = marked(SOURCE, "definite");
            assert_eq!(host.total_at(&line, Kind::Definite), total(96, 1));
            assert_eq!(host.unfreed().bytes, bytes.max(in_slab) + 3080 + 4 * 48);

            let host = play("host_clean");
            assert_eq!(host.lost(), NONE, "{slab} {allocator}");
            assert_eq!(host.unfreed().bytes, bytes.max(304) + 2080 + 48);
        }
    }
    let mut command = scratch.cli(&["gate", "--", "./own", "host_leaks"]);
    let outcome = command.env("SLAB", "4000").finish().assert_code(1);
    let blamed = format!("own.cpp:{}: error: ", marked(SOURCE, "definite").number);
    let text = outcome.stdout + &outcome.stderr;
    assert!(text.contains(&blamed), "{text}");
}

#[test]
fn a_device_block_has_its_own_verdict_and_its_slab_has_the_rest() {
    let (scratch, program) = build();
    let play = |scene| scratch.check(&program, &[scene]).device.unwrap();
    for scene in ["device_leaks", "reclaimed"] {
        let device = play(scene);
        let expected = [total(256, 1), total(512, 1), NONE, total(SLAB - 768, 2)];
        assert_eq!(by_kind(&device), expected, "{scene}");
        assert!(device.records.iter().all(|it| it.device == Some(1)));
        assert_eq!((device.allocs, device.bytes_allocated), (4, SLAB));
        let report = scratch.summarize(&[]);
        report.assert_contains("(device 1) [in a pool]");
        report.assert_contains("(device 1) [unused part of a pool");
    }
    for scene in ["device_clean", "owner"] {
        assert_eq!(by_kind(&play(scene)), [NONE, NONE, NONE, total(SLAB, 2)]);
    }
    let expected = [total(512, 1), NONE, NONE, total(SLAB - 512, 2)];
    assert_eq!(by_kind(&play("owned")), expected);

    let pinned = scratch.check(&program, &["pinned"]).pinned.unwrap();
    assert_eq!(
        by_kind(&pinned),
        [total(256, 1), NONE, NONE, total(SLAB - 256, 2)]
    );

    let mut command = scratch.preloaded(&program);
    command
        .arg("mapped")
        .env("LEAKSHIM_GROWTH", "1")
        .finish()
        .assert_success();
    let dump = scratch.dump();
    assert_eq!(
        by_kind(&dump.device.unwrap()),
        [total(3 << 20, 1), NONE, NONE, total(1 << 20, 1)]
    );
    assert_eq!(dump.handles.unwrap().lost(), NONE);
    assert_eq!(
        dump.growth.unwrap().last.total(Space::Device).bytes,
        3 << 20
    );

    let device = play("lost_empty_slab");
    assert_eq!(by_kind(&device), [total(SLAB, 1), NONE, NONE, NONE]);
    assert_eq!(device.records[0].cuda.resource, Some(Resource::Plain));
}

#[test]
fn pools_nest_fork_ignore_and_survive_misuse() {
    let (scratch, program) = build();
    let play = |scene| -> (Dump, _) {
        let dump = scratch.check(&program, &[scene]);
        (dump, scratch.summarize(&[]).host)
    };
    let (dump, host) = play("nested");
    assert_eq!(host.lost(), total(96, 1));
    assert_eq!(host.unfreed().bytes, SLAB + 2 * (80 + 48));
    assert!(dump.device.is_none());

    let (dump, host) = play("ignored");
    assert_eq!(
        [host.lost(), dump.device.unwrap().lost()],
        [total(96, 1); 2]
    );
    assert_eq!(play("misuse").1.unfreed(), total(70, 1));
    assert_eq!(play("counted_once").1.unfreed(), total(SLAB, 1));
    assert_eq!(play("forked").1.lost(), NONE);
}

#[test]
fn growth_is_blamed_on_the_blocks_or_on_the_slabs_and_never_on_both() {
    let (scratch, program) = build();
    for (scene, marker, holder) in [
        ("blocks_grow", "request", "requests"),
        ("slabs_grow", "slab", "slabs"),
    ] {
        let text = gate(&scratch, &program, scene, 1);
        let line = format!("own.cpp:{}", marked(SOURCE, marker).number);
        assert!(text.contains(&line) && text.contains(holder), "{text}");
    }
    gate(&scratch, &program, "steady", 0);
}
