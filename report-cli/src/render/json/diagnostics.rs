//! The parts of the JSON report that the opt-in diagnostics add.

use super::stack::StackJson;
use crate::render::text::explained::describe;
use crate::render::text::growing::{headline, site_headline};
use crate::render::text::growth::pressure_headline;
use crate::report::causes::Cause;
use crate::report::growth::{GrowingHolder, GrowingSite, Growth, Pressure, PressureEvent, State};
use crate::report::holders::{Path, Step};
use crate::report::{Report, Space};
use serde_json::{Map, Value, json};

/// Of the peaks and the last state, which have every site.
const MOST_SITES: usize = 16;

/// The members that the process's object gains.
pub fn of_process(report: &Report) -> Map<String, Value> {
    let list = |items: Vec<Value>| (!items.is_empty()).then(|| items.into());
    let members = [
        (
            "growth",
            report.growth.as_ref().map(|found| growth(report, found)),
        ),
        (
            "resident",
            report.resident.as_ref().map(super::resident::describe),
        ),
        ("causes", list(report.causes.iter().map(cause).collect())),
        (
            "pressure",
            list(report.pressure.iter().map(pressure).collect()),
        ),
    ];
    let members = members.into_iter();
    members
        .filter_map(|(name, value)| Some((name.to_owned(), value?)))
        .collect()
}

pub fn paths(paths: &[Path]) -> Vec<Value> {
    let step = |step: &Step| json!({"label": step.label, "repeats": step.repeats, "skips": step.skips, "stack": StackJson(&step.stack)});
    let path = |path: &Path| {
        json!({
            "path": describe(path),
            "root": path.root.name,
            "variable": path.root.variable,
            "bytes": path.end.live.bytes,
            "blocks": path.end.live.blocks,
            "through": path.steps.iter().map(step).collect::<Value>(),
        })
    };
    paths.iter().map(path).collect()
}

fn moment_and_totals(state: &State) -> Value {
    json!({"at": state.at, "totals": state.totals})
}

fn state(state: &State) -> Value {
    let sites = state.sites.iter().take(MOST_SITES).map(|site| {
        json!({"memory": site.space, "bytes": site.live.bytes, "blocks": site.live.blocks, "stack": StackJson(&site.stack)})
    });
    let mut value = moment_and_totals(state);
    value["largest"] = sites.collect();
    value
}

fn growth(report: &Report, growth: &Growth) -> Value {
    let site = |site: &GrowingSite| {
        json!({
            "memory": site.space,
            "message": site_headline(site),
            "bytes": site.live.bytes,
            "blocks": site.live.blocks,
            "gained": site.gained,
            "since": site.since,
            "until": site.until,
            "steps": site.steps,
            "per_second": site.per_second(),
            "stack": StackJson(&site.stack),
            "held_by": paths(&report.holders.paths(&site.held_by)),
            "unheld": site.unheld,
        })
    };
    let holder = |holder: &GrowingHolder| {
        let root = holder.root.as_ref();
        json!({
            "root": root.map(|root| &root.name),
            "variable": root.and_then(|root| root.variable.as_ref()),
            "fate": holder.fate,
            "message": headline(holder),
            "steps": holder.steps,
            "lines": holder.lines.iter().map(site).collect::<Value>(),
            "timelines": holder.timelines,
        })
    };
    let peaks = growth
        .peaks
        .iter()
        .map(|(&space, peak)| (space, state(peak)));
    json!({
        "timeline": growth.samples.iter().map(moment_and_totals).collect::<Value>(),
        "peaks": peaks.collect::<std::collections::BTreeMap<Space, _>>(),
        "last": state(&growth.last),
        "is_before_exit": growth.is_before_exit,
        "growing": report.growing_sites().into_iter().map(site).collect::<Value>(),
        "holders": report.growing().map(holder).collect::<Value>(),
        "warm_up_done": growth.warm_up_done,
    })
}

fn cause(cause: &Cause) -> Value {
    let records = cause.records.iter().map(|part| {
        json!({"memory": part.space, "number": part.number, "bytes": part.lost.bytes, "blocks": part.lost.blocks})
    });
    let holders = cause.holders.iter().map(|holder| {
        json!({
            "size": holder.size,
            "lost": holder.lost,
            "outgrown": holder.was_outgrown(),
            "allocated_at": StackJson(&holder.allocated_at),
            "freed_at": StackJson(&holder.freed_at),
        })
    });
    json!({"records": records.collect::<Value>(), "holders": holders.collect::<Value>()})
}

fn pressure(pressure: &Pressure) -> Value {
    let mut value = match pressure.event {
        PressureEvent::PassedLimit { limit, raised_to } => {
            json!({"kind": "passed_limit", "limit": limit, "raised_to": raised_to})
        }
        PressureEvent::Failed => json!({"kind": "failed"}),
        PressureEvent::NegativeSize => json!({"kind": "negative_size"}),
    };
    value["message"] = pressure_headline(pressure).into();
    value["memory"] = json!(pressure.space);
    value["size"] = (pressure.size as i64).into();
    value["count"] = pressure.count.into();
    value["stack"] = json!(StackJson(&pressure.stack));
    value["state"] = state(&pressure.state);
    value
}
