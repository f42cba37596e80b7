//! Reads the calling thread's Python frames from the interpreter's own structures. May run inside
//! malloc, with or without the GIL: only a thread itself changes its frames.
//!
//! A walk only hashes two words from each frame, and a small cache has the context for most hashes.
//! For a new one, only the frames that differ from the last new stack's are looked up.

use super::context::{self, Context, RawFrame};
use super::interpreter::{self, Interpreter};
use super::layout::Layout;
use crate::sys::arch::thread_pointer;
use crate::sys::lock;
use crate::sys::{WORD, kernel};
use std::cell::UnsafeCell;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicUsize, compiler_fence};
use std::time::Duration;

/// Only so many of the innermost frames are kept.
const DEEPEST: usize = 128;
const CACHE_BITS: u32 = 11;
/// Since 3.12, frames with this owner or a later one are the evaluator's, and run no code.
const FIRST_NATIVE_OWNER: u8 = 3;

/// The thread pointer of the thread that runs the teardown, or zero until then.
static CLOSED_BY: AtomicUsize = AtomicUsize::new(0);

#[derive(Clone, Copy)]
struct Step {
    frame: RawFrame,
    context: Option<&'static Context>,
}

/// Contexts by a hash, which has 64 bits and is trusted.
type Cache = [(usize, Option<&'static Context>); 1 << CACHE_BITS];

struct State {
    /// By all of their frames.
    stacks: Cache,
    /// By their caller and their innermost frame.
    steps: Cache,
    generation: usize,
    depth: usize,
    /// The frames of the last stack that was not in the cache, the outermost first.
    last: [Step; DEEPEST],
    /// Those of this one, the innermost first.
    frames: [RawFrame; DEEPEST],
}

/// One for each thread. All zeroes are a valid one.
pub struct Walker {
    is_walking: AtomicBool,
    has_run_code: AtomicBool,
    state: UnsafeCell<State>,
}

/// # Safety
/// `address` must be that of a `T`.
#[inline(always)]
unsafe fn read<T>(address: usize) -> T {
    // SAFETY: the caller's promise.
    unsafe { (address as *const T).read() }
}

/// Shows `visit` the frames from the innermost on, and `None` after each that the evaluator was entered
/// for. `MINOR` is the first version with the same kind of frames.
///
/// The walk ends at the import machinery. All imports then share their outer frames, which would
/// otherwise multiply the contexts.
///
/// # Safety
/// `frame` must be the calling thread's innermost one, or zero.
#[inline(always)]
unsafe fn walk_as<const MINOR: u32>(
    layout: &Layout,
    mut frame: usize,
    mut visit: impl FnMut(Option<RawFrame>),
) {
    let importlib = context::importlib_file();
    // SAFETY: a frame keeps its caller and its code alive, and the interpreter keeps the chain
    // whole whenever it allocates, since `tracemalloc` reads it then too.
    unsafe {
        for _ in 0..DEEPEST {
            if frame == 0 {
                return;
            }
            let this = frame;
            frame = read(this + layout.frame_previous);
            let flag = || read::<u8>(this + layout.frame_entry);
            if MINOR >= 12 && flag() >= FIRST_NATIVE_OWNER {
                visit(None);
                continue;
            }
            let code = read::<usize>(this + layout.frame_code) & !3;
            let position = match MINOR {
                ..11 => read::<u32>(this + layout.frame_position) as usize,
                _ => read(this + layout.frame_position),
            };
            visit(Some(RawFrame { code, position }));
            if MINOR < 11 || MINOR == 11 && flag() != 0 {
                visit(None);
            }
            if read::<usize>(code + layout.code_file) == importlib {
                return;
            }
        }
    }
}

/// # Safety
/// As [`walk_as`].
#[inline(always)]
unsafe fn walk(layout: &Layout, frame: usize, visit: impl FnMut(Option<RawFrame>)) {
    // SAFETY: the caller's promise.
    unsafe {
        match layout.minor {
            ..=10 => walk_as::<9>(layout, frame, visit),
            11 => walk_as::<11>(layout, frame, visit),
            _ => walk_as::<12>(layout, frame, visit),
        }
    }
}

#[inline(always)]
fn mix(hash: usize, word: usize) -> usize {
    (hash.rotate_left(26) ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15)
}

#[inline(always)]
fn slot_of(hash: usize) -> usize {
    hash >> (usize::BITS - CACHE_BITS)
}

impl Walker {
    /// Whether its thread has had a Python frame while there were several. Any thread may ask.
    pub fn has_run_code(&self) -> bool {
        self.has_run_code.load(Relaxed)
    }

    /// The calling thread's Python stack, if it has one. `is_alone` says that it holds the GIL, and is
    /// the only thread.
    #[inline(always)]
    pub fn context(
        &self,
        interpreter: &'static Interpreter,
        is_alone: bool,
    ) -> Option<&'static Context> {
        // A signal handler may have interrupted a walk.
        if self.is_walking.load(Relaxed) {
            return None;
        }
        self.is_walking.store(true, Relaxed);
        compiler_fence(SeqCst);
        let is_open = !is_closed() && (is_alone || !interpreter.is_finalizing());
        // SAFETY: only this thread uses the state, and the flag keeps its signal handlers out.
        let context = unsafe {
            let state = &mut *self.state.get();
            match is_open {
                true => state.context(interpreter, is_alone),
                false => state.after_close(),
            }
        };
        if !is_alone && context.is_some() {
            self.has_run_code.store(true, Relaxed);
        }
        self.is_walking.store(false, Release);
        context
    }
}

impl State {
    /// The teardown ends a daemon thread in the middle of whatever it is doing, so what that still
    /// allocates is as little the program's fault as an import is.
    #[cold]
    fn after_close(&self) -> Option<&'static Context> {
        let is_daemon = self.depth > 0 && ![0, thread_pointer()].contains(&CLOSED_BY.load(Relaxed));
        is_daemon.then_some(&context::LIBRARY_IMPORT)
    }

    /// # Safety
    /// The interpreter's teardown must not free the thread's state meanwhile.
    #[inline(always)]
    unsafe fn context(
        &mut self,
        interpreter: &'static Interpreter,
        is_alone: bool,
    ) -> Option<&'static Context> {
        let (layout, generation) = (&interpreter.layout, context::generation());
        let find_state = if is_alone {
            interpreter.running_state
        } else {
            interpreter.thread_state
        };
        // SAFETY: the caller's promise, and either function may be called without the GIL.
        unsafe {
            let state = Some(find_state.call([])).filter(|&state| state != 0)?;
            let mut frame: usize = read(state + layout.state_frame);
            if let Some(offset) = layout.indirect_frame.filter(|_| frame != 0) {
                frame = read(frame + offset);
            }
            (frame != 0).then_some(())?;
            let mut hash = mix(1, generation);
            walk(layout, frame, |frame| {
                hash = frame.map_or(hash.wrapping_add(1), |it| mix(hash, it.word()));
            });
            if self.stacks[slot_of(hash)].0 != hash {
                self.stacks[slot_of(hash)] = (hash, self.learn(interpreter, frame, generation)?);
            }
            self.stacks[slot_of(hash)].1
        }
    }

    /// Fails in a signal handler that interrupted the shim.
    ///
    /// # Safety
    /// As [`walk`].
    #[inline(never)]
    unsafe fn learn(
        &mut self,
        interpreter: &'static Interpreter,
        frame: usize,
        generation: usize,
    ) -> Option<Option<&'static Context>> {
        let (frames, mut depth) = (&mut self.frames, 0);
        let add = |frame: Option<RawFrame>| match (frame, depth) {
            (Some(frame), _) => (frames[depth], depth) = (frame, depth + 1),
            (None, 1..) => frames[depth - 1].code |= 1,
            (None, 0) => {}
        };
        // SAFETY: the caller's promise.
        unsafe { walk(&interpreter.layout, frame, add) };
        if self.generation != generation {
            (self.generation, self.depth) = (generation, 0);
        }
        let frames = self.frames[..depth].iter().rev();
        let pairs = frames.zip(&self.last[..self.depth]);
        self.depth = pairs.take_while(|(new, old)| **new == old.frame).count();
        let mut context = self.last[..self.depth].last().and_then(|step| step.context);
        while self.depth < depth {
            let frame = self.frames[depth - 1 - self.depth];
            let caller = context.map_or(0, |caller| std::ptr::from_ref(caller).addr());
            let hash = mix(mix(mix(1, generation), caller), frame.word());
            let cached = &mut self.steps[slot_of(hash)];
            if cached.0 != hash {
                lock::may_record().then_some(())?;
                // SAFETY: the frame has just been read from this thread's stack.
                let push = || unsafe { context::push(interpreter, context, frame) };
                *cached = (hash, kernel::keeping_errno(push));
            }
            context = cached.1;
            self.last[self.depth] = Step { frame, context };
            self.depth += 1;
        }
        Some(context)
    }
}

/// Ends all walks for good. The teardown frees the frames of daemon threads, which may be inside
/// malloc at that moment.
pub fn close<'a>(walkers: impl Iterator<Item = &'a Walker>, has_threads: bool) {
    if CLOSED_BY.swap(thread_pointer(), SeqCst) == 0 && has_threads {
        // A walk has no fence, so its flag needs a moment to become visible.
        kernel::sleep(Duration::from_micros(100));
        for walker in walkers {
            kernel::wait_until(Duration::from_secs(1), || !walker.is_walking.load(Acquire));
        }
    }
}

#[inline(always)]
pub fn is_closed() -> bool {
    CLOSED_BY.load(Relaxed) != 0
}

/// Since 3.11, frames lie one after another in a mapping. Those that have returned still point to
/// their objects, which would hide the latest leaks. This wipes the calling thread's.
pub fn wipe_dead_frames() {
    /// The search stays inside the state of every version.
    const STATE_WORDS: usize = 40;
    let is_open = |it: &&Interpreter| it.layout.minor >= 11 && !is_closed() && !it.is_finalizing();
    let Some(interpreter) = interpreter::get().filter(is_open) else {
        return;
    };
    // SAFETY: the state is this thread's own. It has the mapping, the top and the limit side by
    // side, and the mapping's second word is its size.
    unsafe {
        let state = interpreter.thread_state.call([]);
        let words = (state != 0).then(|| read::<[usize; STATE_WORDS]>(state));
        for fields in words.iter().flat_map(|words| words.windows(3)) {
            let (chunk, top, limit) = (fields[0], fields[1], fields[2]);
            let size = limit.wrapping_sub(chunk);
            if (chunk..limit).contains(&top)
                && size.is_power_of_two()
                && chunk.is_multiple_of(WORD)
                && crate::sys::peek::value(chunk + WORD) == Some(size)
            {
                (top as *mut u8).write_bytes(0, limit - top);
            }
        }
    }
}
