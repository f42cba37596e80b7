//! The client requests that check, count and print. May be entered anywhere.
//!
//! The `valgrind` stand-in judges each check with its options and suppressions, and writes to its
//! log at once. Without it the shim goes by Valgrind's defaults, and prints to standard error.

use super::check::{self, Requester};
use super::process;
use super::request_counts::with_known;
use crate::config;
use crate::events::errors;
use crate::gaps::Gap;
use crate::python::frames;
use crate::sys::socket::Connection;
use crate::sys::stderr;
use leakshim_schema::requests::{Counts, Figures, Question, Request, Selection};
use leakshim_schema::{Amount, Dump, Ending, Origin};
use std::cell::Cell;
use std::io::{BufWriter, Write};

pub fn check_leaks(selection: Option<Selection>) {
    check(Request::CheckLeaks(selection));
}

/// What the last check found lost, possibly lost, reachable and suppressed.
pub fn leak_counts() -> [Amount; 4] {
    with_known(|known| known.leaks).unwrap_or_default()
}

pub fn error_count() -> u64 {
    // It takes a dump to tell whether a new error is suppressed.
    if with_known(|known| known.errors_recorded) != Some(errors::total()) {
        check(Request::CountErrors);
    }
    with_known(|known| known.leak_errors + known.other_errors).unwrap_or_default()
}

/// The caller has asked `lock::may_record`.
pub fn print(text: &str) {
    if ask(Request::Print(text.into()), None).is_none() {
        stderr::write(text.as_bytes());
    }
}

fn check(request: Request) {
    frames::wipe_dead_frames();
    let (outcome, errors_recorded) = (Cell::new(None), errors::total());
    let [lost, possible, ..] = leak_counts();
    let _ = check::with_threads_stopped(Requester::ClientRequest, &|world| {
        let dump = check::describe(&world, Ending::default(), Requester::ClientRequest);
        drop(world);
        let counts = ask(request.clone(), Some(&dump));
        outcome.set(counts.or_else(|| Some(judge(&request, &dump, [lost, possible]))));
    });
    let remember = |counts: Counts| {
        with_known(|known| {
            if request != Request::CountErrors {
                known.leaks = [
                    counts.lost,
                    counts.possible,
                    counts.reachable,
                    counts.suppressed,
                ];
            }
            known.leak_errors += counts.leak_errors;
            (known.other_errors, known.errors_recorded) = (counts.other_errors, errors_recorded);
        })
    };
    if outcome.get().and_then(remember).is_none() {
        Gap::RequestNotAnswered.open();
    }
}

/// `None` if there is no stand-in, or it cannot be reached.
fn ask(request: Request, dump: Option<&Dump>) -> Option<Counts> {
    let connection = Connection::to(config::get().requests_socket.as_ref()?).ok()?;
    let (process, _) = process::describe()?;
    let mut out = BufWriter::with_capacity(64 << 10, connection);
    serde_json::to_writer(&mut out, &Question { process, request }).ok()?;
    out.write_all(b"\n").ok()?;
    if let Some(dump) = dump {
        serde_json::to_writer(&mut out, dump).ok()?;
    }
    serde_json::from_slice(&out.into_inner().ok()?.reply().ok()?).ok()
}

/// Knows no suppression and no loss record. So what is lost is one error, and what is possibly lost
/// another, if the request selects that total as against the one `before`.
fn judge(request: &Request, dump: &Dump, before: [Amount; 2]) -> Counts {
    let mut counts = Counts {
        other_errors: dump.errors.iter().map(|error| error.count).sum(),
        ..Counts::default()
    };
    let records = dump.host.records.iter();
    for record in records.filter(|record| record.cuda.origin != Some(Origin::Driver)) {
        let (bytes, blocks) = (record.bytes, record.blocks);
        counts.add(record.kind, Amount { bytes, blocks });
    }
    if let Request::CheckLeaks(Some(selection)) = *request {
        let selection = match selection {
            Selection::New => Selection::Increased,
            other => other,
        };
        let figures = |direct| Figures {
            direct,
            indirect_bytes: 0,
        };
        let totals = before.into_iter().zip([counts.lost, counts.possible]);
        let selected = totals.filter(|&(old, new)| selection.includes(figures(old), figures(new)));
        counts.leak_errors = selected.count() as u64 + u64::from(!dump.incomplete.is_empty());
    }
    counts
}
