//! Drivers that have only a part of the API.

use super::{Stage, sized};
use crate::support::{Dump, Finish, Kind, Scratch};
use leakshim_schema::{BadFree, Fault, Resource};

const DRIVER: &str = "./libcuda.so.550.54";

impl Stage {
    fn for_small_drivers() -> Self {
        let (scratch, source) = (Scratch::new(), String::from("cuda/small_client.cpp"));
        let program = scratch.compile(&source, &[]);
        Self {
            scratch,
            source,
            program,
        }
    }

    fn add_small_driver(&self, name: &str, flags: &[&str]) {
        let source = "cuda/small_driver.c";
        self.scratch.compile_library(source, name, flags);
    }
}

fn faults(mut dump: Dump) -> Vec<Fault> {
    dump.errors.sort_by_key(|error| error.size);
    dump.errors.into_iter().map(|error| error.fault).collect()
}

#[test]
fn verdicts_and_invalid_frees_need_no_help_from_the_driver() {
    let stage = Stage::for_small_drivers();
    let fixed_locals = ["-ftls-model=initial-exec", "-Wl,-z,nodelete"];
    for (driver, flags) in [
        (DRIVER, &[][..]),
        (DRIVER, &["-DTRUSTING", "-DROUND", "-Wl,-Bsymbolic"]),
        (DRIVER, &fixed_locals),
        ("./libemulator.so", &["-Wl,-z,nodelete"]),
        ("./libemulator.so", &fixed_locals),
    ] {
        stage.add_small_driver(driver, flags);
        let play = |scene| stage.scratch.check(&stage.program, &[scene, driver]);
        let dump = play("verdicts");
        let verdicts = [1001, 1002, 1003].map(|size| sized(&dump.device, size).kind);
        assert_eq!(verdicts, [Kind::Definite, Kind::Indirect, Kind::Reachable]);
        assert_eq!(sized(&Some(dump.host), 1004).kind, Kind::Reachable);

        for (scene, devices) in [("two_contexts", [0, 1]), ("reset", [0, 0])] {
            let dump = play(scene);
            let records = [1001, 1002].map(|size| sized(&dump.device, size));
            assert_eq!(records.map(|record| record.device), devices.map(Some));
            assert_eq!(records.map(|record| record.cuda.reclaimed), [true, false]);
            assert_eq!(faults(dump), []);
        }

        let problems = [
            BadFree::AlreadyFreed,
            BadFree::Interior(16),
            BadFree::WrongFunction(Resource::Pinned),
        ];
        assert_eq!(
            faults(play("bad_frees")),
            problems.map(Fault::InvalidDeviceFree)
        );
    }
}

#[test]
fn guards_and_poison_use_what_the_driver_has() {
    let stage = Stage::for_small_drivers();
    let play = |scene| {
        let mut command = stage.scratch.preloaded(&stage.program);
        command.envs([("LEAKSHIM_GUARD", "both"), ("LEAKSHIM_POISON", "1")]);
        command.args([scene, DRIVER]).finish().assert_success();
        stage.scratch.dump()
    };
    for flags in [&[][..], &["-DUNEXPORTED"], &["-DIDLE"]] {
        stage.add_small_driver(DRIVER, flags);
        for scene in ["sizes", "exact_fits"] {
            let dump = play(scene);
            assert_eq!((dump.errors, dump.incomplete), (vec![], vec![]), "{scene}");
        }
        let dump = play("in_order_first");
        assert_eq!(
            dump.unchecked_buffers.len(),
            usize::from(flags == ["-DIDLE"])
        );
        assert_eq!(faults(dump), []);
        use Fault::{DeviceOverrun as Overrun, DeviceWriteAfterFree as Late};
        let found = faults(play("overruns"));
        assert!(
            matches!(found[..], [Overrun(_), Overrun(_), Overrun(_), Late(_)]),
            "{flags:?}: {found:?}"
        );
    }
    for flags in [&["-DOPAQUE"][..], &["-DOPAQUE", "-DIDLE"]] {
        stage.add_small_driver(DRIVER, flags);
        assert_eq!(faults(play("sizes")), []);
        let report = stage.scratch.summarize(&[]);
        report.assert_contains("CHECK INCOMPLETE");
        report.assert_contains("1 device buffers were left unchecked, as the driver cannot fill");
    }
    assert_eq!(play("obsolete").incomplete.len(), 1);
}
