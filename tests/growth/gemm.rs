//! The two leaks of test-gemm, as its authors would want them told.

use super::{find, items, json, passes};
use crate::support::*;

const GEMM: &str = "gemm/gemm.cpp";
const PREDICTOR: &str = "gemm/predictor.cpp";

fn diagnose(scratch: &Scratch, program: &str) -> serde_json::Value {
    let mut command = scratch.preloaded(program);
    command.envs([("LEAKSHIM_GROWTH", "1"), ("LEAKSHIM_EXPLAIN", "1")]);
    command.finish().assert_success();
    json(scratch, &[])
}

#[test]
fn the_cache_is_traced_to_its_static_and_the_lost_vectors_to_one_free() {
    let scratch = Scratch::new();
    scratch.add_gemm();
    let report = diagnose(&scratch, "./test-gemm");
    let growing = &report["growth"]["holders"][0]["lines"];
    for (marker, memory, end) in [
        (
            "kernel-source",
            "host",
            "Kernel -> string (43,009 bytes, 30 times)",
        ),
        (
            "kernel-buffer",
            "device",
            "Kernel -> 16,384 device bytes, 30 times",
        ),
        ("kernel-module", "handles", "Kernel -> 30 handles"),
        ("stream", "handles", "30 handles"),
    ] {
        let site = find(growing, "stack", &marked(GEMM, marker));
        assert_eq!(site["memory"], memory);
        assert_eq!(
            site["held_by"][0]["path"],
            format!("static GEMM()::kernels -> map node -> {end}")
        );
    }
    let [holder] = items(&report["growth"]["holders"]) else {
        panic!("{:#}", report["growth"]["holders"]);
    };
    assert_eq!(
        holder["message"],
        "static GEMM()::kernels keeps growing, by 43,129 bytes, 16,384 bytes of device memory, a \
         module and a stream with each of 30 steps"
    );
    // The other two are the map's nodes and the kernels. The driver's own blocks are not listed.
    assert_eq!(items(&holder["lines"]).len(), 6);
    let verdict = scratch
        .cli(&["gate", "--fail-on-growth", "dump.json"])
        .finish();
    let finding = verdict
        .stdout
        .split("\n\n")
        .find(|it| it.contains("keeps growing"));
    assert!(finding.unwrap().lines().count() < 25, "{}", verdict.stdout);

    let last_sample = scratch.dump().growth.unwrap().samples.pop().unwrap();
    let spaces = Vec::from_iter(last_sample.sites.iter().map(|site| site.space));
    assert!(spaces.contains(&leakshim_schema::Space::Handles));

    let [cause] = items(&report["causes"]) else {
        panic!("{:#}", report["causes"]);
    };
    let holder = &cause["holders"][0];
    assert!(
        holder["lost"]["blocks"] == 14
            && passes(&holder["allocated_at"], &marked(PREDICTOR, "layer"))
    );
    let text = scratch.summarize(&[]);
    let findings = text
        .host
        .records
        .iter()
        .filter(|record| record.has_functions(&["Layer::read(unsigned long, unsigned long)"]));
    assert_eq!(
        Vec::from_iter(findings.map(|record| record.direct.blocks)),
        [14]
    );
    text.assert_contains("~Network");
    text.assert_contains("==  allocated in Kernel::Kernel(");

    let fixed = diagnose(&scratch, "./test-gemm-fixed");
    assert!(items(&fixed["growth"]["growing"]).is_empty() && fixed["causes"].is_null());
}

#[test]
fn device_memory_has_its_own_limit_failures_and_last_holders() {
    const DEVICE: &str = "growth/device.c";
    let scratch = Scratch::new();
    scratch.add_driver();
    let mut command = scratch.preloaded(scratch.compile(DEVICE, &["-lcuda"]));
    command.envs([("LEAKSHIM_SOFT_MAX", "40M"), ("LEAKSHIM_EXPLAIN", "1")]);
    command.finish().assert_success();
    let report = json(&scratch, &[]);
    for (marker, kind) in [("fill", "passed_limit"), ("huge", "failed")] {
        let event = find(&report["pressure"], "stack", &marked(DEVICE, marker));
        assert!(
            event["kind"] == kind && event["memory"] == "device",
            "{event:#}"
        );
        assert_eq!(event["state"]["largest"][0]["bytes"], 48 << 20);
    }
    let [snapshot] = &super::snapshots(&scratch)[..] else {
        panic!("{:?}", scratch.files());
    };
    assert_eq!(
        snapshot.device.as_ref().unwrap().total(Kind::Reachable),
        total(48 << 20, 3)
    );
    let cause = &report["causes"][0];
    assert!(
        cause["records"][0]["memory"] == "device" && cause["holders"][0]["lost"]["blocks"] == 3
    );
    assert!(passes(
        &cause["holders"][0]["freed_at"],
        &marked(DEVICE, "free")
    ));
}

#[test]
fn what_only_the_last_end_of_a_context_frees_has_grown() {
    let scratch = Scratch::new();
    scratch.add_driver();
    scratch.compile("growth/contexts.c", &["-lcuda"]);
    let report = diagnose(&scratch, "./contexts");
    let [held, lost] = items(&report["growth"]["holders"]) else {
        panic!("{:#}", report["growth"]["holders"]);
    };
    assert!(held["root"] == "global buffers" && held["lines"][0]["blocks"] == 30);
    assert!(lost["fate"] == "lost" && lost["lines"][0]["unheld"]["blocks"] == 30);

    let mut renewing = scratch.preloaded("./contexts");
    renewing.arg("renew").env("LEAKSHIM_GROWTH", "1");
    renewing.finish().assert_success();
    assert!(items(&json(&scratch, &[])["growth"]["holders"]).is_empty());
}
