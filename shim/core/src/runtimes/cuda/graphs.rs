//! Memory that graphs allocate and free. It has its address from the start, but exists only from
//! a launch on. Runs in the driver hooks.

use super::block::{Block, key};
use super::captures::{self, any_capture};
use super::driver::Status;
use super::queries;
use super::records::LEDGER;
use crate::sys::arch::thread_pointer;
use crate::sys::lock::{Lock, RawLock};
use crate::sys::shared_map::SharedMap;
use crate::unwind::SiteId;
use cudarc::driver::sys::CUstream;
use leakshim_schema::Resource;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

/// The calling thread's default stream.
pub const PER_THREAD_STREAM: CUstream = 2 as CUstream;

#[derive(Clone, Copy)]
pub enum Step {
    Allocate(Block),
    Free(usize, SiteId),
}

/// A stream, with its thread where each has its own.
type StreamKey = (usize, usize);

struct Captures {
    /// Their steps so far.
    captured: Vec<(StreamKey, Step)>,
    /// The streams on which one was begun, with the program's own graph if it gave one.
    origins: BTreeMap<StreamKey, Option<usize>>,
}

impl Captures {
    const NONE: Self = Self {
        captured: Vec::new(),
        origins: BTreeMap::new(),
    };
}

/// Those that have not ended.
static CAPTURES: Lock<Captures> = Lock::new(Captures::NONE);
/// By the handle of a graph or of an executable graph. Any thread may launch one, but the driver
/// lets only one at a time change it.
static STEPS: SharedMap<usize, Arc<Vec<Step>>> = SharedMap::new();
static HAS_STEPS: AtomicBool = AtomicBool::new(false);

fn stream_key(stream: usize) -> StreamKey {
    let is_per_thread = stream == PER_THREAD_STREAM as usize;
    (stream, if is_per_thread { thread_pointer() } else { 0 })
}

pub fn lock() -> &'static RawLock {
    CAPTURES.raw()
}

pub fn abandon() {
    CAPTURES.abandon(Captures::NONE);
    STEPS.abandon();
}

#[inline]
pub fn is_capturing(stream: usize) -> bool {
    let is_origin = || CAPTURES.lock().origins.contains_key(&stream_key(stream));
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
    captures::count_begin();
    if !(begin()
        && CAPTURES
            .lock()
            .origins
            .insert(stream_key(stream), into)
            .is_none())
    {
        captures::count_end();
    }
}

pub fn capture(stream: usize, step: Step) {
    CAPTURES.lock().captured.push((stream_key(stream), step));
}

/// The capture has ended, with no graph if it failed. The graph is zero if the program did not ask
/// for it. Returns whether it is a new one.
pub fn end_capture(stream: usize, graph: Option<usize>) -> bool {
    let origin = stream_key(stream);
    let (begun, streams) = {
        let mut captures = CAPTURES.lock();
        let streams = captures.captured.iter().map(|(stream, _)| *stream);
        let streams: BTreeSet<StreamKey> = streams.collect();
        (captures.origins.remove(&origin), streams)
    };
    if begun.is_some() {
        captures::count_end();
    }
    // Streams that had joined the capture have left it now.
    let has_left = |other: &StreamKey| {
        *other == origin || *other == stream_key(other.0) && !is_capturing(other.0)
    };
    let ended: Vec<StreamKey> = streams.into_iter().filter(has_left).collect();
    let steps: Vec<Step> = {
        let captured = &mut CAPTURES.lock().captured;
        let steps = captured.extract_if(.., |(stream, _)| ended.contains(stream));
        steps.map(|(_, step)| step).collect()
    };
    if let Some(graph) = graph.map(|graph| begun.flatten().unwrap_or(graph)) {
        steps.into_iter().for_each(|step| add_step(graph, step));
    }
    begun.flatten().is_none()
}

pub fn add_step(graph: usize, step: Step) {
    HAS_STEPS.store(true, Relaxed);
    let mut steps = STEPS.remove(graph).unwrap_or_default();
    Arc::make_mut(&mut steps).push(step);
    STEPS.insert(graph, steps);
}

fn for_each_step(graph: usize, action: impl FnMut(Step)) {
    if let Some(steps) = STEPS.get(graph) {
        steps.iter().copied().for_each(action);
    }
}

/// For an executable graph that is made or updated from `graph`, or a parent that takes it in.
pub fn copy_steps(graph: usize, to: usize) {
    for_each_step(graph, |step| add_step(to, step));
}

pub fn forget(graph: usize) {
    STEPS.remove(graph);
}

pub fn launch(executable: usize) {
    for_each_step(executable, |step| match step {
        Step::Allocate(block) => LEDGER.add(block),
        Step::Free(address, at) => _ = LEDGER.take(key(Resource::GraphMemory, address), at, None),
    });
}
