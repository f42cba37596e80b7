//! The findings that lead the page, in the order and the words of the gate's text.

use super::tables::{Index, PageStack, Tables, escaped};
use crate::findings::Evidence;
use crate::gate::{Judged, Standing};
use crate::render::Presentation;
use crate::report::kind_name;
use serde::Serialize;

/// Nobody reads more, and the sites of the rest are among the records.
const MAX_FINDINGS: usize = 1000;

#[derive(Serialize)]
pub struct PageFindings {
    listed: Vec<PageFinding>,
    left_out: usize,
}

#[derive(Serialize)]
struct PageFinding {
    kind: &'static str,
    /// Why it does not count against the run, if it does not.
    excuse: Option<&'static str>,
    headline: String,
    place: Option<String>,
    /// The source line at `place`.
    code: Option<String>,
    /// The frame at `place`.
    frame: Index,
    tests: Vec<Index>,
    remarks: Vec<String>,
    stack: PageStack,
    /// Other stacks, each with its caption.
    related: Vec<(String, PageStack)>,
}

pub fn findings(tables: &mut Tables, shown: &Presentation<'_>) -> PageFindings {
    // The text has only those that fail and the notes, so the others go after them.
    let mut all = Vec::from_iter(&shown.verdict.findings);
    all.sort_by_key(|judged| !matches!(judged.standing, Standing::Fails | Standing::Shown));
    let listed = all.iter().take(MAX_FINDINGS);
    PageFindings {
        listed: listed
            .map(|judged| finding(tables, shown, judged))
            .collect(),
        left_out: all.len().saturating_sub(MAX_FINDINGS),
    }
}

fn finding(tables: &mut Tables, shown: &Presentation<'_>, judged: &Judged<'_>) -> PageFinding {
    let finding = &judged.finding;
    let related = shown.related(finding).into_iter();
    let related = related.map(|(caption, stack)| (escaped(caption), tables.stack(stack)));
    PageFinding {
        related: related.collect(),
        kind: match finding.lead().evidence {
            Evidence::Leak(_, record, _) => kind_name(record.kind),
            Evidence::Growth(..) => "growing",
            Evidence::Error(..) => "error",
            Evidence::Crash(_) => "crash",
        },
        excuse: match judged.standing {
            Standing::Fails => None,
            Standing::Shown => Some("note"),
            Standing::InBaseline => Some("in the baseline"),
            Standing::WithinBudget => Some("within budget"),
            Standing::OfPackage => Some("a package's trifle"),
            Standing::OfTool => Some("a system tool's"),
        },
        headline: shown.message(finding),
        place: shown.location(finding),
        code: shown.source_line(finding).map(|(_, code)| code),
        frame: tables.frame(shown.primary_frame(finding)),
        tests: finding.tests().iter().map(|it| tables.text(it)).collect(),
        remarks: shown.remarks(judged),
        stack: tables.stack(finding.lead().stack()),
    }
}
