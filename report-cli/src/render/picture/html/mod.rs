//! One web page that needs nothing but itself. Its scripts, in `../page/`, draw it from embedded JSON.

mod process;
mod records;
mod tables;

use crate::render::{Document, Output};
use crate::report::{KINDS, Space, kind_name};
use leakshim_schema::Unit;
use process::{PageProcess, process};
use serde::Serialize;
use serde_json::{Map, Value, json};
use std::collections::HashSet;
use std::io::{self, Write};
use tables::{Tables, escaped};

const HEAD: &str = concat!(
    "<!DOCTYPE html>\n<html lang=\"en\">\n<meta charset=\"utf-8\">\n",
    "<meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\n",
    "<meta http-equiv=\"Content-Security-Policy\" ",
    "content=\"default-src 'none'; style-src 'unsafe-inline'; script-src 'unsafe-inline'\">\n",
    "<title>leakshim</title>\n<style>\n",
    include_str!("../page/style.css"),
    "</style>\n",
    include_str!("../page/body.html"),
    "<script id=\"data\" type=\"application/json\">",
);
const TAIL: &str = concat!(
    "</script>\n<script>\n",
    include_str!("../page/common.js"),
    include_str!("../page/timeline.js"),
    include_str!("../page/flame.js"),
    include_str!("../page/list.js"),
    include_str!("../page/records.js"),
    include_str!("../page/verdict.js"),
    include_str!("../page/main.js"),
    "</script>\n</html>\n",
);

#[derive(Serialize)]
struct Page {
    /// The heading and the unit of each kind of resource, by its key.
    spaces: Map<String, Value>,
    /// `--errors-for-leak-kinds`, which counts here whatever `--leak-check` is.
    error_kinds: Vec<&'static str>,
    problems: Vec<String>,
    processes: Vec<PageProcess>,
    #[serde(flatten)]
    tables: Tables,
}

pub fn write(out: &mut Output<'_>, document: &Document<'_>) -> io::Result<()> {
    let (analysis, mut tables) = (document.analysis, Tables::default());
    let policy = &analysis.policy;
    let superseded = analysis.reports.iter().zip(analysis.superseded());
    let superseded = superseded.filter_map(|(report, is)| is.then_some(&report.path));
    let superseded: HashSet<_> = superseded.collect();
    let processes = document.reports.iter().map(|report| {
        process(
            &mut tables,
            report,
            policy,
            superseded.contains(&report.path),
        )
    });
    let error_kinds = KINDS
        .into_iter()
        .filter(|&kind| policy.errors_for_leak_kinds.contains(kind));
    let gaps = super::gaps(document);
    let page = Page {
        spaces: Space::ALL.into_iter().map(described).collect(),
        error_kinds: error_kinds.map(kind_name).collect(),
        problems: gaps
            .iter()
            .chain(&analysis.unreadable)
            .map(escaped)
            .collect(),
        processes: processes.collect(),
        tables,
    };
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
