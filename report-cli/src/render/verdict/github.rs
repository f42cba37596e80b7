//! Workflow commands, which GitHub Actions shows beside the lines that they name.

use super::{Presentation, wording};
use crate::escape::Escaped;
use crate::gate::Standing;
use std::io::{self, Write};

/// GitHub keeps no more than this for a whole job.
const MAX_ANNOTATIONS: usize = 50;

fn data(text: &str) -> String {
    let text = text.replace('%', "%25").replace("##", "#\\x23");
    text.replace('\r', "%0D").replace('\n', "%0A")
}

fn property(text: &str) -> String {
    let text = data(&Escaped(text).to_string());
    text.replace(':', "%3A").replace(',', "%2C")
}

pub fn write(out: &mut dyn Write, shown: &Presentation<'_>) -> io::Result<()> {
    let verdict = shown.verdict;
    let mut lines = Vec::new();
    let mut error = |place: &str, title: &str, message: &str| {
        let (title, message) = (property(title), data(message));
        lines.push(format!("::error {place}title={title}::{message}"));
    };
    // GitHub shows only the first ten, so what voids the whole verdict comes first.
    for gap in verdict.gaps.iter().filter(|gap| !gap.is_allowed) {
        error("", "Not checked for leaks", &wording::gap(gap));
    }
    for sentence in verdict.obstacles.iter().chain(&verdict.failures) {
        error("", "leakshim", &Escaped(sentence).to_string());
    }
    for judged in verdict.with(Standing::Fails).take(MAX_ANNOTATIONS) {
        let finding = &judged.finding;
        let place = shown
            .position(finding)
            .filter(|at| at.is_in_repository)
            .map(|at| {
                let line = at.line.map(|line| format!("line={line},"));
                format!("file={},{}", property(&at.path), line.unwrap_or_default())
            });
        let message = [vec![shown.message(finding)], shown.details(judged)].concat();
        let title = wording::title(finding);
        error(&place.unwrap_or_default(), &title, &message.join("\n"));
    }
    // A command must begin its line, and the program may have left one unfinished.
    match lines.is_empty() {
        true => Ok(()),
        false => writeln!(out, "\n{}", lines.join("\n")),
    }
}
