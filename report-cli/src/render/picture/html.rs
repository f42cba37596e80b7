//! One web page that needs nothing but itself. Its scripts, in `page/`, draw it from embedded JSON.

use super::view::{Viewer, WeightedStack, timeline};
use crate::escape::Escaped;
use crate::render::Document;
use crate::render::Output;
use crate::render::options::Moment;
use crate::render::source::SourceLines;
use crate::render::text::explained;
use crate::render::text::growth::{growth_headline, pressure_headline};
use crate::render::text::log::CommandLine;
use crate::render::text::section::headline;
use crate::report::holders::Path;
use crate::report::{Amount, KINDS, Policy, Report, Space, kind_name};
use crate::signal_name;
use crate::symbolize::{Frame, Stack, Symbol, authorship, names};
use leakshim_schema::{Ending, Unit};
use serde::Serialize;
use serde_json::{Map, Value, json};
use std::collections::HashMap;
use std::io::{self, Write};

const HEAD: &str = concat!(
    "<!DOCTYPE html>\n<html lang=\"en\">\n<meta charset=\"utf-8\">\n",
    "<meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\n",
    "<meta http-equiv=\"Content-Security-Policy\" ",
    "content=\"default-src 'none'; style-src 'unsafe-inline'; script-src 'unsafe-inline'\">\n",
    "<title>leakshim</title>\n<style>\n",
    include_str!("page/style.css"),
    "</style>\n",
    include_str!("page/body.html"),
    "<script id=\"data\" type=\"application/json\">",
);
const TAIL: &str = concat!(
    "</script>\n<script>\n",
    include_str!("page/common.js"),
    include_str!("page/timeline.js"),
    include_str!("page/flame.js"),
    include_str!("page/records.js"),
    include_str!("page/main.js"),
    "</script>\n</html>\n",
);

type Index = usize;

/// Each text, frame and call is held once, and named by its index.
#[derive(Default, Serialize)]
struct Page {
    /// The heading and the unit of each kind of resource, by its key.
    spaces: Map<String, Value>,
    problems: Vec<String>,
    processes: Vec<PageProcess>,
    texts: Vec<String>,
    frames: Vec<PageFrame>,
    /// The call outside this one, which comes earlier, and this one's frame.
    calls: Vec<(Option<Index>, Index)>,
    #[serde(skip)]
    interned: Interned,
}

#[derive(Default)]
struct Interned {
    texts: HashMap<String, Index>,
    frames: HashMap<*const Symbol, Index>,
    calls: HashMap<(Option<Index>, Index), Index>,
    sources: SourceLines,
}

#[derive(Serialize)]
struct PageFrame {
    name: Index,
    /// The name without its parameters and template arguments.
    label: Index,
    /// The source file, or else the binary.
    path: Index,
    line: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    code: Option<Index>,
}

#[derive(Serialize)]
struct PageStack {
    call: Index,
    /// The depths of the user's own frames.
    own: Vec<usize>,
}

#[derive(Serialize)]
struct PageProcess {
    command: String,
    about: Vec<String>,
    errors: u64,
    sections: Vec<Value>,
    timelines: Vec<Value>,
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

#[derive(Serialize)]
struct PageRecord {
    kind: &'static str,
    #[serde(rename = "memory")]
    space: Option<Space>,
    bytes: u64,
    blocks: u64,
    message: String,
    stack: PageStack,
    holders: Vec<Index>,
    /// Other stacks, each with its caption.
    related: Vec<(String, PageStack)>,
}

pub fn write(out: &mut Output<'_>, document: &Document<'_>) -> io::Result<()> {
    let analysis = document.analysis;
    let mut page = Page {
        spaces: Space::ALL.into_iter().map(described).collect(),
        ..Page::default()
    };
    let gaps = super::gaps(document);
    page.problems = gaps
        .iter()
        .chain(&analysis.unreadable)
        .map(escaped)
        .collect();
    for report in &document.reports {
        let process = page.process(report, &analysis.policy);
        page.processes.push(process);
    }
    // Without a `<`, nothing can end the element or open a comment in it.
    let data = serde_json::to_string(&page)?.replace('<', "\\u003c");
    write!(out, "{HEAD}{data}{TAIL}")
}

fn described(space: Space) -> (String, Value) {
    let info = space.info();
    let counts = match info.unit {
        Unit::Count { singular, .. } => Some(singular),
        Unit::Bytes => None,
    };
    (
        info.key.to_owned(),
        json!({"heading": info.page_heading, "counts": counts}),
    )
}

fn escaped(text: impl AsRef<str>) -> String {
    Escaped(text.as_ref()).to_string()
}

impl Page {
    fn text(&mut self, text: &str) -> Index {
        if let Some(&index) = self.interned.texts.get(text) {
            return index;
        }
        self.interned
            .texts
            .insert(text.to_owned(), self.texts.len());
        self.texts.push(escaped(text));
        self.texts.len() - 1
    }

    fn frame(&mut self, frame: Frame<'_>) -> Index {
        let symbol = frame.symbol;
        if let Some(&index) = self.interned.frames.get(&std::ptr::from_ref(symbol)) {
            return index;
        }
        let name = super::folded::function(frame);
        let label = names::plain(symbol).filter(|_| !symbol.is_below_main());
        let new = PageFrame {
            name: self.text(&name),
            label: self.text(&label.map_or(name, str::to_owned)),
            path: self.text(
                symbol
                    .path
                    .as_deref()
                    .or(frame.object())
                    .unwrap_or_default(),
            ),
            line: symbol.line,
            code: None,
        };
        self.interned.frames.insert(symbol, self.frames.len());
        self.frames.push(new);
        self.frames.len() - 1
    }

    fn call<'a>(&mut self, frames: impl DoubleEndedIterator<Item = Frame<'a>>) -> Index {
        let mut outer = None;
        for frame in frames.rev() {
            let call = (outer, self.frame(frame));
            outer = Some(*self.interned.calls.entry(call).or_insert_with(|| {
                self.calls.push(call);
                self.calls.len() - 1
            }));
        }
        outer.unwrap_or_default()
    }

    fn stack(&mut self, stack: &Stack) -> PageStack {
        let (frames, mut own) = (authorship::frames(stack), Vec::new());
        for (depth, &(frame, is_own)) in frames.iter().enumerate() {
            if is_own {
                own.push(depth);
                self.quote(frame);
            }
        }
        let call = self.call(frames.into_iter().map(|(frame, _)| frame));
        PageStack { call, own }
    }

    fn site(&mut self, share: &WeightedStack<'_>) -> FlameSite {
        let frames = authorship::frames(share.stack);
        let own = frames
            .iter()
            .enumerate()
            .filter(|&(depth, &(_, is_own))| is_own || depth == 0);
        let own = self.call(own.map(|(_, &(frame, _))| frame));
        let whole = self.call(frames.into_iter().map(|(frame, _)| frame));
        FlameSite(whole, own, share.weight, share.class)
    }

    fn quote(&mut self, frame: Frame<'_>) {
        let index = self.frame(frame);
        if self.frames[index].code.is_none()
            && let Some((path, line)) = frame.symbol.path.as_deref().zip(frame.symbol.line)
            && let Some(code) = self.interned.sources.line(path, line).map(str::to_owned)
        {
            self.frames[index].code = Some(self.text(&code));
        }
    }

    fn process(&mut self, report: &Report, policy: &Policy) -> PageProcess {
        let sections = report.sections.iter().map(|section| {
            let totals = KINDS.into_iter().map(|kind| (kind_name(kind), section.total(kind)));
            let totals: Vec<_> = totals.chain([("suppressed", section.suppressed())]).collect();
            json!({"memory": section.space, "allocs": section.allocs, "frees": section.frees, "totals": totals})
        });
        PageProcess {
            command: CommandLine(&report.dump.process.command).to_string(),
            about: about(report),
            errors: report.error_summary(policy).found.errors,
            sections: sections.collect(),
            timelines: timelines(report, policy),
            views: self.views(report, policy),
            records: self.records(report),
        }
    }

    fn views(&mut self, report: &Report, policy: &Policy) -> Vec<View> {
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
                let sites = shares.iter().map(|share| self.site(share));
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

    fn record(
        &mut self,
        kind: &'static str,
        amount: Amount,
        message: &str,
        stack: &Stack,
    ) -> PageRecord {
        PageRecord {
            kind,
            space: None,
            bytes: amount.bytes,
            blocks: amount.blocks,
            message: escaped(message),
            stack: self.stack(stack),
            holders: Vec::new(),
            related: Vec::new(),
        }
    }

    fn holders(&mut self, paths: &[Path]) -> Vec<Index> {
        paths
            .iter()
            .map(|path| self.text(&explained::describe(path)))
            .collect()
    }

    /// Errors, growing sites, and the moments at which memory ran short.
    fn events(&mut self, report: &Report) -> Vec<PageRecord> {
        let mut records = Vec::new();
        for error in report.shown_errors() {
            let amount = Amount {
                bytes: error.size,
                blocks: error.count,
            };
            let mut record = self.record("error", amount, &error.headline(), &error.stack);
            let related = error
                .related()
                .map(|(caption, stack)| (caption, self.stack(stack)));
            record.related = related.collect();
            records.push(record);
        }
        for event in &report.pressure {
            let amount = Amount {
                bytes: event.size,
                blocks: event.count,
            };
            records.push(PageRecord {
                space: Some(event.space),
                ..self.record("limit", amount, &pressure_headline(event), &event.stack)
            });
        }
        for site in report.growing() {
            records.push(PageRecord {
                space: Some(site.space),
                holders: self.holders(&report.holders.paths(&site.held_by)),
                ..self.record("growing", site.live, &growth_headline(site), &site.stack)
            });
        }
        records
    }

    fn records(&mut self, report: &Report) -> Vec<PageRecord> {
        let mut last_holders = HashMap::new();
        for cause in &report.causes {
            let parts = cause.records.iter();
            last_holders
                .extend(parts.map(|part| ((part.space, part.number), cause.holders.first())));
        }
        let mut records = self.events(report);
        for section in &report.sections {
            for loss in &section.records {
                let (mut kind, mut message) = (kind_name(loss.kind), headline(section, loss));
                if let Some(entry) = &loss.suppressed {
                    kind = "suppressed";
                    message += &format!(
                        ", suppressed by {} ({}:{})",
                        entry.name, entry.file, entry.line
                    );
                }
                let amount = Amount {
                    bytes: loss.total_bytes(),
                    ..loss.direct
                };
                let mut record = self.record(kind, amount, &message, &loss.stack);
                record.space = Some(section.space);
                record.holders = self.holders(&report.holders.of_record(loss));
                let related = loss.cuda.related();
                record.related =
                    Vec::from_iter(related.map(|(caption, stack)| (caption, self.stack(stack))));
                if let Some(Some(holder)) = last_holders.get(&(section.space, loss.number)) {
                    let blocks = explained::blocks(holder);
                    record.related.extend([
                        (
                            format!("The last known pointers were in {blocks} allocated at"),
                            self.stack(&holder.allocated_at),
                        ),
                        (
                            format!("{} at", explained::freed(holder)),
                            self.stack(&holder.freed_at),
                        ),
                    ]);
                }
                records.push(record);
            }
        }
        records
    }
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
