//! Folded stacks, as flame graph tools read them: `main;parse;malloc 4096`.

use super::view::Viewer;
use crate::escape::Escaped;
use crate::render::Document;
use crate::render::Output;
use crate::render::options::Moment;
use crate::report::Space;
use crate::symbolize::Frame;
use std::collections::BTreeMap;
use std::io::{self, Write};

pub fn write(out: &mut Output<'_>, document: &Document<'_>) -> io::Result<()> {
    super::warn_of_unchecked(document);
    let options = &document.options.picture;
    // A count, as of handles, cannot be added to bytes, and reserved addresses would dwarf the rest.
    let is_chosen = |space: Space| {
        options
            .space
            .map_or(space.has_bytes() && !space.is_system(), |chosen| {
                chosen == space
            })
    };
    let mut lines = BTreeMap::<String, u64>::new();
    for report in &document.reports {
        let viewer = Viewer::new(report, &document.analysis.policy);
        let usual = report
            .growth
            .as_ref()
            .map_or(Moment::End, |_| Moment::Running);
        let spaces = report.sections.iter().map(|section| section.space);
        for space in spaces.filter(|&space| is_chosen(space)) {
            let shares = viewer.at(options.at.unwrap_or(usual), space);
            let shares = shares.ok_or_else(|| {
                let path = report.path.display();
                io::Error::other(format!(
                    "that --at needs a run with --growth, which {path} is not from"
                ))
            })?;
            let is_labelled = space != Space::Host && options.space.is_none();
            for share in shares {
                let mut names: Vec<_> = share.stack.frames_to_main().map(name).collect();
                names.extend(is_labelled.then(|| format!("[{}]", space.key())));
                names.reverse();
                let sum = lines.entry(names.join(";")).or_default();
                *sum = sum.saturating_add(share.weight);
            }
        }
    }
    lines
        .iter()
        .try_for_each(|(stack, weight)| writeln!(out, "{stack} {weight}"))
}

/// The format has no escapes, and a semicolon would add a frame.
fn name(frame: Frame<'_>) -> String {
    Escaped(&function(frame)).to_string().replace(';', ":")
}

/// The function, or else its place in its binary.
pub(super) fn function(Frame { site, symbol }: Frame<'_>) -> String {
    match (&symbol.function, &site.object) {
        (Some(function), _) => function.to_string(),
        (None, Some(object)) => format!("{}+0x{:x}", object.file_name(), site.offset),
        (None, None) => format!("0x{:x}", site.address),
    }
}
