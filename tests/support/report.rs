//! The text report of one process, parsed.

use super::{Kind, Line, Total, Totals, total};

const KINDS: [(&str, Kind); 4] = [
    ("definitely lost", Kind::Definite),
    ("indirectly lost", Kind::Indirect),
    ("possibly lost", Kind::Possible),
    ("still reachable", Kind::Reachable),
];

#[derive(Debug, Default)]
pub struct Report {
    /// All of it, as it was printed.
    pub text: String,
    pub host: Section,
    /// The other sections, by the words before `SUMMARY:`, such as `DEVICE`.
    others: Vec<(String, Section)>,
}

/// A summary of one kind of memory: its records and its leak summary.
#[derive(Debug, Default)]
pub struct Section {
    pub records: Vec<LossRecord>,
    pub suppressed: Total,
    totals: Vec<(Kind, Total)>,
}

#[derive(Debug)]
pub struct LossRecord {
    pub kind: Kind,
    pub direct: Total,
    pub indirect_bytes: u64,
    /// The first stack under the heading, from the allocation function outwards.
    pub frames: Vec<Frame>,
}

#[derive(Debug)]
pub struct Frame {
    pub function: String,
    pub line: Option<Line>,
}

impl Report {
    /// Lines that do not start with `==PID==`, such as the program's own, are passed over.
    #[track_caller]
    pub fn parse(text: &str) -> Self {
        assert!(text.contains("HEAP SUMMARY:"), "no report in:\n{text}");
        let mut report = Self {
            text: text.to_owned(),
            ..Self::default()
        };
        let mut lines = text.lines().filter_map(without_pid).peekable();
        while let Some(line) = lines.next() {
            let section = match report.others.last_mut() {
                Some((_, section)) => section,
                None => &mut report.host,
            };
            if let Some(mut record) = LossRecord::parse_heading(line) {
                while let Some(frame) = lines.peek().and_then(|line| Frame::parse(line)) {
                    record.frames.push(frame);
                    lines.next();
                }
                section.records.push(record);
            } else if let Some(title) = line.strip_suffix(" SUMMARY:") {
                if title != "HEAP" && !title.ends_with("LEAK") {
                    report.others.push((title.to_owned(), Section::default()));
                }
            } else {
                section.parse_total(line);
            }
        }
        report
    }

    /// The section headed `TITLE SUMMARY:`, such as `DEVICE`.
    #[track_caller]
    pub fn section(&self, title: &str) -> &Section {
        match self.others.iter().find(|(name, _)| name == title) {
            Some((_, section)) => section,
            None => panic!("no {title} SUMMARY in:\n{}", self.text),
        }
    }

    #[track_caller]
    pub fn assert_contains(&self, text: &str) {
        assert!(self.text.contains(text), "no `{text}` in:\n{}", self.text);
    }
}

impl Section {
    /// The shown record of this kind that has the most direct bytes.
    #[track_caller]
    pub fn largest(&self, kind: Kind) -> &LossRecord {
        let records = self.records.iter().filter(|record| record.kind == kind);
        match records.max_by_key(|record| record.direct.bytes) {
            Some(record) => record,
            None => panic!("no {kind:?} record in {self:#?}"),
        }
    }

    /// The sum of the shown records of this kind whose stack passes through `line`.
    pub fn total_at(&self, line: &Line, kind: Kind) -> Total {
        self.records
            .iter()
            .filter(|record| record.kind == kind && record.passes(line))
            .map(|record| record.direct)
            .sum()
    }

    fn parse_total(&mut self, line: &str) -> Option<()> {
        let (label, figures) = line.split_once(": ")?;
        let total = match numbers(figures)[..] {
            [bytes, blocks] => total(bytes, blocks),
            _ => return None,
        };
        match label {
            "suppressed" => self.suppressed = total,
            _ => self.totals.push((kind_starting(label)?, total)),
        }
        Some(())
    }
}

impl Totals for Section {
    fn total(&self, kind: Kind) -> Total {
        let lines = self.totals.iter().filter(|line| line.0 == kind);
        lines.map(|line| line.1).sum()
    }
}

impl LossRecord {
    pub fn passes(&self, line: &Line) -> bool {
        self.frames.iter().any(|f| f.line.as_ref() == Some(line))
    }

    pub fn functions(&self) -> Vec<&str> {
        self.frames.iter().map(|f| f.function.as_str()).collect()
    }

    /// Whether the stack has these functions in this order, with or without others between them.
    pub fn has_functions(&self, names: &[&str]) -> bool {
        let mut remaining = self.functions().into_iter();
        names
            .iter()
            .all(|name| remaining.any(|function| function == *name))
    }

    fn parse_heading(line: &str) -> Option<Self> {
        let (figures, verdict) = line.split_once(" blocks are ")?;
        let (direct, indirect_bytes) = match numbers(figures)[..] {
            [bytes, blocks] => (total(bytes, blocks), 0),
            [_, bytes, indirect, blocks] => (total(bytes, blocks), indirect),
            _ => return None,
        };
        Some(Self {
            kind: kind_starting(verdict)?,
            direct,
            indirect_bytes,
            frames: Vec::new(),
        })
    }
}

impl Frame {
    fn parse(line: &str) -> Option<Self> {
        let rest = line.strip_prefix("at 0x").or(line.strip_prefix("by 0x"))?;
        let (_address, rest) = rest.split_once(": ")?;
        let (function, place) = rest.rsplit_once(" (").unwrap_or((rest, ""));
        let line = place.trim_end_matches(')').rsplit_once(':');
        Some(Self {
            function: function.to_owned(),
            line: line.and_then(|(file, number)| {
                let (file, number) = (file.to_owned(), number.parse().ok()?);
                Some(Line { file, number })
            }),
        })
    }
}

fn without_pid(line: &str) -> Option<&str> {
    Some(line.strip_prefix("==")?.split_once("==")?.1.trim())
}

fn kind_starting(text: &str) -> Option<Kind> {
    let (_, kind) = KINDS.iter().find(|(words, _)| text.starts_with(words))?;
    Some(*kind)
}

fn numbers(text: &str) -> Vec<u64> {
    text.replace(',', "")
        .split([' ', '('])
        .filter_map(|word| word.parse().ok())
        .collect()
}

#[test]
fn reads_records_and_totals_by_section() {
    let report = Report::parse(
        "the program's own line
==7== HEAP SUMMARY:
==7== 3,000 (1,000 direct, 2,000 indirect) bytes in 1 blocks are definitely lost in loss record 2 of 2
==7==    at 0x48417B4: malloc (in /path/lib.so)
==7==    by 0x1093C0: f(void (*)(int)) (a.cpp:21)
==7==
==7== LEAK SUMMARY:
==7==    definitely lost: 1,000 bytes in 1 blocks
==7==    indirectly lost: 2,000 bytes in 4 blocks
==7== DEVICE SUMMARY:
==7== DEVICE LEAK SUMMARY:
==7==    still reachable: 8,192 bytes in 2 blocks
",
    );
    let record = report.host.largest(Kind::Definite);
    assert_eq!(record.indirect_bytes, 2000);
    assert_eq!(record.functions(), ["malloc", "f(void (*)(int))"]);
    let line = Line {
        file: "a.cpp".into(),
        number: 21,
    };
    assert_eq!(report.host.total_at(&line, Kind::Definite), total(1000, 1));
    assert_eq!(report.host.unfreed(), total(3000, 5));
    assert_eq!(report.section("DEVICE").unfreed(), total(8192, 2));
}
