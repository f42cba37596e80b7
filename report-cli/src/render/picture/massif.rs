//! Massif's file, for `ms_print` and massif-visualizer. It holds one memory of one process.

use super::view::{Viewer, WeightedStack, timeline};
use crate::escape::complain;
use crate::render::Document;
use crate::render::Output;
use crate::render::options::Moment;
use crate::render::text::log::{CommandLine, FrameText};
use crate::report::Space;
use crate::symbolize::Frame;
use std::collections::BTreeMap;
use std::io::{self, Write};

const ROOT: &str = "(heap allocation functions) malloc/new/new[], --alloc-fns, etc.";
/// Massif's default: what has less than this part of the whole is not named.
const THRESHOLD_DIVISOR: u64 = 100;
/// Massif's default, too. `ms_print` prints every tree, so more would bury the peak's.
const DETAILED_EVERY: usize = 10;
/// A line is indented by its depth, so a tree's size is the square of that. Inlining can make a
/// stack of any depth from a few addresses. Massif itself stops at 200.
const MAX_DEPTH: usize = 600;

struct Snapshot<'a> {
    time: u64,
    total: u64,
    tree: Option<(&'static str, Vec<WeightedStack<'a>>)>,
}

pub fn write(out: &mut Output<'_>, document: &Document<'_>) -> io::Result<()> {
    super::warn_of_unchecked(document);
    let space = document.options.picture.space.unwrap_or(Space::Host);
    let Some(report) = document.first() else {
        return Ok(());
    };
    let process = &report.dump.process;
    if document.reports.len() > 1 {
        complain(format_args!(
            "warning: a massif file holds one process, here {}; --log-file=massif.out.%p writes them all",
            process.pid
        ));
    }
    let (viewer, points) = (
        Viewer::new(report, &document.analysis.policy),
        timeline(report, space),
    );
    let mut snapshots = vec![Snapshot {
        time: 0,
        total: 0,
        tree: None,
    }];
    for (point, number) in points.iter().zip(1..) {
        let is_detailed = point.is_peak || number % DETAILED_EVERY == 0 || number == points.len();
        let label = if point.is_peak { "peak" } else { "detailed" };
        snapshots.push(Snapshot {
            time: point.state.at.allocs,
            total: point.total,
            tree: is_detailed.then(|| (label, viewer.of_state(point.state, space))),
        });
    }
    if points.is_empty() {
        complain("warning: the run had no --growth, so the massif file has its end and no peak");
        let shares = viewer.at(Moment::End, space).unwrap_or_default();
        snapshots.push(Snapshot {
            time: report
                .sections
                .iter()
                .fold(0, |sum, section| sum.saturating_add(section.allocs)),
            total: shares.iter().map(|share| share.weight).sum(),
            tree: Some(("detailed", shares)),
        });
    }

    // Of the format's three units only instructions is a count, and samples are spaced by a count.
    writeln!(
        out,
        "desc: leakshim --memory={} (time is in allocations)",
        space.key()
    )?;
    writeln!(
        out,
        "cmd: {}\ntime_unit: i",
        uncommented(CommandLine(&process.command))
    )?;
    for (number, Snapshot { time, total, tree }) in snapshots.into_iter().enumerate() {
        writeln!(
            out,
            "#-----------\nsnapshot={number}\n#-----------\ntime={time}"
        )?;
        writeln!(
            out,
            "mem_heap_B={total}\nmem_heap_extra_B=0\nmem_stacks_B=0"
        )?;
        writeln!(
            out,
            "heap_tree={}",
            tree.as_ref().map_or("empty", |(label, _)| label)
        )?;
        if let Some((_, shares)) = tree {
            write_tree(out, &shares, total)?;
        }
    }
    Ok(())
}

/// `ms_print` drops a line from its first `#`, which the name of every lambda has.
fn uncommented(text: impl ToString) -> String {
    text.to_string().replace('#', "_")
}

/// The stacks that agree so far, each as its callers and its weight.
struct Branch<'a> {
    label: String,
    weight: u64,
    depth: usize,
    stacks: Vec<&'a (Vec<Frame<'a>>, u64)>,
}

fn write_tree(out: &mut dyn Write, shares: &[WeightedStack<'_>], total: u64) -> io::Result<()> {
    let stacks = shares.iter().map(|share| {
        let callers = share.stack.frames_to_main().skip(1);
        (callers.take(MAX_DEPTH).collect(), share.weight)
    });
    let stacks: Vec<_> = stacks.collect();
    let mut pending = vec![Branch {
        label: ROOT.to_owned(),
        weight: total,
        depth: 0,
        stacks: stacks.iter().collect(),
    }];
    while let Some(branch) = pending.pop() {
        let callers = branch.callers(total.div_ceil(THRESHOLD_DIVISOR));
        let Branch {
            label,
            weight,
            depth,
            ..
        } = branch;
        writeln!(out, "{:depth$}n{}: {weight} {label}", "", callers.len())?;
        pending.extend(callers.into_iter().rev());
    }
    Ok(())
}

impl Branch<'_> {
    /// Largest first, with one for all that are below the threshold or were not recorded.
    fn callers(&self, threshold: u64) -> Vec<Self> {
        let child = |label, weight, stacks| Self {
            label,
            weight,
            depth: self.depth + 1,
            stacks,
        };
        let mut groups = BTreeMap::<_, Vec<_>>::new();
        for &stack in &self.stacks {
            if let Some(frame) = stack.0.get(self.depth) {
                groups.entry(frame.site.key()).or_default().push(stack);
            }
        }
        let (places, mut rest, mut callers) = (groups.len(), self.weight, Vec::new());
        for stacks in groups.into_values() {
            let weight = stacks
                .iter()
                .fold(0, |sum: u64, stack| sum.saturating_add(stack.1));
            if weight >= threshold {
                let frame = stacks[0].0[self.depth];
                let label = format!(
                    "0x{:X}: {}",
                    frame.site.address,
                    uncommented(FrameText(frame))
                );
                callers.push(child(label, weight, stacks));
                rest = rest.saturating_sub(weight);
            }
        }
        callers.sort_by_key(|caller| std::cmp::Reverse(caller.weight));
        if rest > 0 && (places > 0 || self.depth == 0) {
            let label = match places - callers.len() {
                0 | 1 => "in 1 place, below massif's threshold (1.00%)".to_owned(),
                small => format!("in {small} places, all below massif's threshold (1.00%)"),
            };
            callers.push(child(label, rest, Vec::new()));
        }
        callers
    }
}
