//! Every kind of memory and handle.

use super::{Stage, sized};
use crate::support::{Dump, Kind, Totals, total};
use leakshim_schema::Resource::{self, *};

pub fn unreleased(dump: &Dump) -> Vec<(Resource, u64, Kind)> {
    let heaps = [&dump.device, &dump.pinned, &dump.handles]
        .into_iter()
        .flatten();
    let records = heaps.flat_map(|heap| &heap.records);
    let mut all: Vec<_> = records
        .map(|record| (record.cuda.resource.unwrap(), record.bytes, record.kind))
        .collect();
    all.sort();
    all
}

/// The dump of the process that the `ipc` scene starts.
pub fn importers_dump(stage: &Stage) -> Dump {
    let names = stage
        .scratch
        .files()
        .into_iter()
        .filter(|name| name.starts_with("importer."));
    let mut dumps = names.map(|name| stage.scratch.dump_named(name));
    dumps.next().expect("the importer was checked")
}

#[test]
fn each_kind_is_tracked_with_its_size_and_its_release() {
    let stage = Stage::new("resources.cpp");
    let (dump, report) = stage.play("lost");
    let memory = [
        (Plain, 100),
        (Pitched, 3 * 512),
        (Managed, 300),
        (Async, 400),
        (Async, 500),
        (Physical, 2 << 20),
        (Array, 800),
        (MipmappedArray, 64 + 8 + 1),
        (Pinned, 600),
        (Registered, 700),
    ];
    let handles = [
        Context,
        Module,
        Library,
        Stream,
        Event,
        Graph,
        GraphExec,
        Pool,
        Reservation,
        Mapping,
        LinkState,
        UserObject,
        Multicast,
        ExternalSemaphore,
        GraphicsResource,
    ];
    let lost = memory.into_iter().chain(handles.map(|handle| (handle, 0)));
    let mut expected: Vec<_> = lost
        .map(|(resource, bytes)| (resource, bytes, Kind::Definite))
        .collect();
    expected.push((PrimaryContext, 0, Kind::Reachable));
    expected.extend([TextureObject, SurfaceObject].map(|index| (index, 0, Kind::Possible)));
    expected.sort();
    assert_eq!(unreleased(&dump), expected);
    assert_eq!(sized(&dump.device, 500).device, Some(1));
    report.assert_contains("(device 0) [event]");

    let (dump, report) = stage.play("released");
    assert_eq!(unreleased(&dump), []);
    report.assert_contains("total handle usage: 18 created, 18 destroyed");
    report.assert_contains("ERROR SUMMARY: 0 errors");

    let (dump, _) = stage.play("kept_reservation");
    let all = [
        (Physical, 2 << 20),
        (PrimaryContext, 0),
        (Reservation, 0),
        (Mapping, 0),
    ];
    assert_eq!(
        unreleased(&dump),
        all.map(|(resource, bytes)| (resource, bytes, Kind::Reachable))
    );
}

#[test]
fn graph_memory_exists_from_its_launch() {
    let stage = Stage::new("resources.cpp");
    let (_, report) = stage.play("graph_memory");
    let device = report.section("DEVICE");
    assert_eq!(
        device.total_at(&stage.line("graph-result"), Kind::Definite),
        total(2000, 1)
    );
    assert_eq!(
        device.total_at(&stage.line("graph-node"), Kind::Definite),
        total(8000, 1)
    );
    assert_eq!(device.unfreed(), total(10_000, 2));
    report.assert_contains("total device usage: 6 allocs, 4 frees");
}

#[test]
fn an_ipc_mapping_needs_as_many_closes_as_opens() {
    let stage = Stage::new("resources.cpp");
    stage.play("ipc");
    let expected = [
        (Ipc, 2000, Kind::Definite),
        (PrimaryContext, 0, Kind::Reachable),
    ];
    assert_eq!(unreleased(&importers_dump(&stage)), expected);
}
