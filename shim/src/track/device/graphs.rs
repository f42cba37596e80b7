//! Memory that graphs allocate and free. It has its address from the start, but exists only from
//! a launch on. Runs in the driver hooks.

use super::block::{Block, key};
use super::driver::Status;
use super::{ledger, queries};
use crate::sys::arch::thread_pointer;
use crate::unwind::StackId;
use cudarc::driver::sys::CUstream;
use leakshim_schema::Resource;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicUsize};

/// The calling thread's default stream.
pub const PER_THREAD_STREAM: CUstream = 2 as CUstream;

#[derive(Clone, Copy)]
pub enum Step {
    Allocate(Block),
    Free(usize, StackId),
}

/// A stream, with its thread where each has its own.
type StreamKey = (usize, usize);

#[derive(Default)]
pub struct Graphs {
    /// By the handle of a graph or of an executable graph.
    steps: BTreeMap<usize, Vec<Step>>,
    /// Steps of captures that have not ended.
    captured: Vec<(StreamKey, Step)>,
    /// The streams on which a capture was begun, with the program's own graph if it gave one.
    origins: BTreeMap<StreamKey, Option<usize>>,
}

/// Captures that have begun, or are about to, and have not ended.
static CAPTURES: AtomicUsize = AtomicUsize::new(0);
static HAS_STEPS: AtomicBool = AtomicBool::new(false);

fn stream_key(stream: usize) -> StreamKey {
    let is_per_thread = stream == PER_THREAD_STREAM as usize;
    (stream, if is_per_thread { thread_pointer() } else { 0 })
}

pub fn any_capture() -> bool {
    CAPTURES.load(SeqCst) != 0
}

#[inline]
pub fn is_capturing(stream: usize) -> bool {
    let is_origin =
        || ledger::with(|ledger| ledger.graphs.origins.contains_key(&stream_key(stream)));
    any_capture()
        && queries::is_capturing(stream)
            .unwrap_or_else(|status| status == Status::UNSUPPORTED && is_origin())
}

/// Also true if the driver will not say, since any stream may have joined a capture by an event.
pub fn may_be_capturing(stream: usize) -> bool {
    any_capture() && queries::is_capturing(stream) != Ok(false)
}

/// Whether a graph allocates or frees. A launch from the device, or from another graph, is not seen.
pub fn any_has_memory() -> bool {
    HAS_STEPS.load(Relaxed)
}

/// `begin` is the call to the driver, and says whether it succeeded.
pub fn begin_capture(stream: usize, into: Option<usize>, begin: impl FnOnce() -> bool) {
    CAPTURES.fetch_add(1, SeqCst);
    super::guards::await_others();
    let enter = |graphs: &mut Graphs| graphs.origins.insert(stream_key(stream), into).is_none();
    if !(begin() && ledger::with(|ledger| enter(&mut ledger.graphs))) {
        CAPTURES.fetch_sub(1, SeqCst);
    }
}

pub fn capture(stream: usize, step: Step) {
    ledger::with(|ledger| ledger.graphs.captured.push((stream_key(stream), step)));
}

/// The capture has ended, with no graph if it failed. The graph is zero if the program did not ask
/// for it. Returns whether it is a new one.
pub fn end_capture(stream: usize, graph: Option<usize>) -> bool {
    let origin = stream_key(stream);
    let (begun, streams) = ledger::with(|ledger| {
        let streams = ledger.graphs.captured.iter().map(|(stream, _)| *stream);
        let streams: BTreeSet<StreamKey> = streams.collect();
        (ledger.graphs.origins.remove(&origin), streams)
    });
    if begun.is_some() {
        CAPTURES.fetch_sub(1, SeqCst);
    }
    // Streams that had joined the capture have left it now.
    let has_left = |other: &StreamKey| {
        *other == origin || *other == stream_key(other.0) && !is_capturing(other.0)
    };
    let ended: Vec<StreamKey> = streams.into_iter().filter(has_left).collect();
    let steps: Vec<Step> = ledger::with(|ledger| {
        let captured = &mut ledger.graphs.captured;
        let steps = captured.extract_if(.., |(stream, _)| ended.contains(stream));
        steps.map(|(_, step)| step).collect()
    });
    if let Some(graph) = graph.map(|graph| begun.flatten().unwrap_or(graph)) {
        steps.into_iter().for_each(|step| add_step(graph, step));
    }
    begun.flatten().is_none()
}

pub fn add_step(graph: usize, step: Step) {
    HAS_STEPS.store(true, Relaxed);
    ledger::with(|ledger| ledger.graphs.steps.entry(graph).or_default().push(step));
}

fn steps_of(graph: usize) -> Vec<Step> {
    let find = || ledger::with(|ledger| ledger.graphs.steps.get(&graph).cloned());
    HAS_STEPS
        .load(Relaxed)
        .then(find)
        .flatten()
        .unwrap_or_default()
}

/// For an executable graph that is made or updated from `graph`, or a parent that takes it in.
pub fn copy_steps(graph: usize, to: usize) {
    for step in steps_of(graph) {
        add_step(to, step);
    }
}

pub fn forget(graph: usize) {
    if HAS_STEPS.load(Relaxed) {
        ledger::with(|ledger| ledger.graphs.steps.remove(&graph));
    }
}

pub fn launch(executable: usize) {
    for step in steps_of(executable) {
        match step {
            Step::Allocate(block) => ledger::add(block),
            Step::Free(address, at) => {
                _ = ledger::take(key(Resource::GraphMemory, address), at, None)
            }
        }
    }
}
