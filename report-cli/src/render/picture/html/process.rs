//! What the page shows of one process: its ending, totals, timelines and flame graphs.

use super::records::{PageRecord, records};
use super::tables::{Index, Tables, escaped};
use crate::render::options::Moment;
use crate::render::picture::view::{Viewer, WeightedStack, timeline};
use crate::render::text::growing;
use crate::render::text::log::CommandLine;
use crate::report::{KINDS, Policy, Report, Space, kind_name};
use crate::signal_name;
use crate::symbolize::authorship;
use leakshim_schema::Ending;
use serde::Serialize;
use serde_json::{Value, json};

#[derive(Serialize)]
pub struct PageProcess {
    command: String,
    about: Vec<String>,
    /// It is a snapshot of a process that has a later dump, so the verdict must not count it again.
    is_superseded: bool,
    /// The name of the signal that it died of.
    signal: Option<String>,
    /// Its own code raised that signal.
    has_crashed: bool,
    sections: Vec<Value>,
    timelines: Vec<Value>,
    /// The holders that grew, each with timelines of its own.
    holders: Vec<Value>,
    views: Vec<View>,
    records: Vec<PageRecord>,
}

#[derive(Serialize)]
struct View {
    #[serde(rename = "memory")]
    space: Space,
    moment: &'static str,
    sites: Vec<FlameSite>,
}

/// The innermost call, the same among the user's own frames alone, the weight and the class.
#[derive(Serialize)]
struct FlameSite(Index, Index, u64, &'static str);

pub fn process(
    tables: &mut Tables,
    report: &Report,
    policy: &Policy,
    is_superseded: bool,
) -> PageProcess {
    let sections = report.sections.iter().map(|section| {
        let totals = KINDS.into_iter().map(|kind| (kind_name(kind), section.total(kind)));
        let totals: Vec<_> = totals.chain([("suppressed", section.suppressed())]).collect();
        json!({"memory": section.space, "allocs": section.allocs, "frees": section.frees, "totals": totals})
        });
    PageProcess {
        command: CommandLine(&report.dump.process.command).to_string(),
        about: about(report),
        is_superseded,
        has_crashed: report.crash.is_some(),
        signal: match report.dump.ending {
            Ending::Signal(number) => {
                Some(signal_name::name(number).unwrap_or_else(|| signal_name::describe(number)))
            }
            _ => None,
        },
        sections: sections.collect(),
        timelines: timelines(report, policy),
        holders: holders(report),
        views: views(tables, report, policy),
        records: records(tables, report),
    }
}

fn views(tables: &mut Tables, report: &Report, policy: &Policy) -> Vec<View> {
    let viewer = Viewer::new(report, policy);
    let is_before_exit = report
        .growth
        .as_ref()
        .is_some_and(|growth| growth.is_before_exit);
    let running = if is_before_exit {
        "before exit handlers"
    } else {
        "by growth"
    };
    let end = match report.dump.ending {
        Ending::Running(_) => "at the check",
        _ => "at exit",
    };
    let mut views = Vec::new();
    for space in report.sections.iter().map(|section| section.space) {
        for (moment, words) in [
            (Moment::Running, running),
            (Moment::Peak, "at its peak"),
            (Moment::End, end),
        ] {
            let shares = viewer.at(moment, space).unwrap_or_default();
            let sites = shares.iter().map(|share| site(tables, share));
            views.push(View {
                space,
                moment: words,
                sites: sites.collect(),
            });
        }
    }
    views.retain(|view| !view.sites.is_empty());
    views
}

fn site(tables: &mut Tables, share: &WeightedStack<'_>) -> FlameSite {
    let frames = authorship::frames(share.stack);
    let own = frames
        .iter()
        .enumerate()
        .filter(|&(depth, &(_, is_own))| is_own || depth == 0);
    let own = tables.call(own.map(|(_, &(frame, _))| frame));
    let whole = tables.call(frames.into_iter().map(|(frame, _)| frame));
    FlameSite(whole, own, share.weight, share.class)
}

fn about(report: &Report) -> Vec<String> {
    let (dump, process) = (&report.dump, &report.dump.process);
    let ending = match &dump.ending {
        Ending::Exit(status) => format!("exited with status {status}"),
        Ending::Signal(number) => format!("died of {}", signal_name::describe(*number)),
        Ending::Running(snapshot) => format!("snapshot {}, still running", snapshot.number),
    };
    let rank = process.rank.map(|rank| format!("rank {rank}"));
    let facts = [
        format!("process {} on {}", process.pid, process.host),
        ending,
    ];
    facts
        .iter()
        .chain(&rank)
        .chain(&dump.notes)
        .map(escaped)
        .collect()
}

fn holders(report: &Report) -> Vec<Value> {
    const MOST: usize = 100;
    let drawn = report.growing().filter(|it| !it.timelines.is_empty());
    let holders = drawn.take(MOST).map(|holder| {
        let timelines = holder.timelines.iter().map(|(space, points)| {
            let point = |&(allocs, live)| json!({"allocs": allocs, "live": live, "growing": live});
            json!({"memory": space, "points": points.iter().map(point).collect::<Value>()})
        });
        json!({"headline": growing::headline(holder), "timelines": timelines.collect::<Value>()})
    });
    holders.collect()
}

fn timelines(report: &Report, policy: &Policy) -> Vec<Value> {
    let viewer = Viewer::new(report, policy);
    let chart = |space| {
        let points = timeline(report, space);
        let points = points.iter().map(|point| {
            let shares = viewer.of_state(point.state, space);
            let growing = shares.iter().filter(|share| share.class == "growing");
            let growing = growing.fold(0, |sum: u64, share| sum.saturating_add(share.weight));
            let at = point.state.at;
            json!({"allocs": at.allocs, "micros": at.micros, "live": point.total, "growing": growing.min(point.total)})
        });
        let points: Vec<_> = points.collect();
        (!points.is_empty()).then(|| json!({"memory": space, "points": points}))
    };
    report
        .sections
        .iter()
        .filter_map(|section| chart(section.space))
        .collect()
}
