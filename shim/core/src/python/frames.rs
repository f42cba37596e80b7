//! Reads the calling thread's Python frames from the interpreter's own structures. May run inside
//! malloc, with or without the GIL: only a thread itself changes its frames.
//!
//! The walk only copies two words from each frame. Those that the last walk had too keep their
//! contexts, and a small cache has the contexts of most others.

use super::context::{self, Context, RawFrame};
use super::interpreter::{self, Interpreter};
use super::layout::Layout;
use crate::sys::lock;
use crate::sys::{WORD, kernel};
use std::cell::UnsafeCell;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, compiler_fence};
use std::time::Duration;

/// Only so many of the innermost frames are kept.
const DEEPEST: usize = 100;
const CACHE_BITS: u32 = 10;
/// Since 3.12, frames with this owner or a later one are the evaluator's, and run no code.
const FIRST_NATIVE_OWNER: u8 = 3;

static IS_CLOSED: AtomicBool = AtomicBool::new(false);

#[derive(Clone, Copy)]
struct Step {
    frame: RawFrame,
    context: Option<&'static Context>,
}

#[derive(Clone, Copy)]
struct Cached {
    caller: usize,
    generation: usize,
    step: Step,
}

struct State {
    generation: usize,
    depth: usize,
    /// The last walk's frames, the outermost first.
    last: [Step; DEEPEST],
    /// This walk's, the innermost first.
    frames: [RawFrame; DEEPEST],
    cache: [Cached; 1 << CACHE_BITS],
}

/// One for each thread. All zeroes are a valid one.
pub struct Walker {
    is_walking: AtomicBool,
    state: UnsafeCell<State>,
}

/// # Safety
/// `address` must be that of a `T`.
#[inline(always)]
unsafe fn read<T>(address: usize) -> T {
    // SAFETY: the caller's promise.
    unsafe { (address as *const T).read() }
}

/// Fills `frames` from the innermost on, and returns how many there are. `MINOR` is the first
/// version with the same kind of frames.
///
/// The walk ends at the import machinery. All imports then share their outer frames, which would
/// otherwise multiply the contexts.
///
/// # Safety
/// `frame` must be the calling thread's innermost one, or zero.
#[inline(always)]
unsafe fn walk<const MINOR: u32>(
    layout: &Layout,
    mut frame: usize,
    frames: &mut [RawFrame; DEEPEST],
) -> usize {
    let (mut count, importlib) = (0, context::importlib_file());
    // SAFETY: a frame keeps its caller and its code alive, and the interpreter keeps the chain
    // whole whenever it allocates, since `tracemalloc` reads it then too.
    unsafe {
        while frame != 0 && count < DEEPEST {
            let this = frame;
            frame = read(this + layout.frame_previous);
            let flag = if MINOR >= 11 {
                read(this + layout.frame_entry)
            } else {
                1_u8
            };
            if MINOR >= 12 && flag >= FIRST_NATIVE_OWNER {
                frames[..count]
                    .last_mut()
                    .into_iter()
                    .for_each(|it| it.code |= 1);
                continue;
            }
            let code = read::<usize>(this + layout.frame_code) & !3;
            frames[count] = RawFrame {
                code: code | usize::from(MINOR < 12 && flag != 0),
                position: match MINOR {
                    ..11 => read::<u32>(this + layout.frame_position) as usize,
                    _ => read(this + layout.frame_position),
                },
            };
            count += 1;
            if read::<usize>(code + layout.code_file) == importlib {
                break;
            }
        }
    }
    count
}

impl Walker {
    /// The calling thread's Python stack, if it has one. `has_gil` says that it is known to hold the
    /// interpreter's lock.
    #[inline(always)]
    pub fn context(
        &self,
        interpreter: &'static Interpreter,
        has_gil: bool,
    ) -> Option<&'static Context> {
        // A signal handler may have interrupted a walk.
        if self.is_walking.load(Relaxed) {
            return None;
        }
        self.is_walking.store(true, Relaxed);
        compiler_fence(SeqCst);
        let is_open = !IS_CLOSED.load(Relaxed) && (has_gil || !interpreter.is_finalizing());
        // SAFETY: only this thread uses the state, and the flag keeps its signal handlers out.
        let context = is_open.then(|| unsafe { (*self.state.get()).context(interpreter) });
        self.is_walking.store(false, Release);
        context.flatten()
    }
}

impl State {
    /// # Safety
    /// The interpreter's teardown must not free the thread's state meanwhile.
    #[inline(always)]
    unsafe fn context(&mut self, interpreter: &'static Interpreter) -> Option<&'static Context> {
        let layout = &interpreter.layout;
        // SAFETY: the caller's promise, and the function may be called without the GIL.
        let depth = unsafe {
            let state = Some(interpreter.thread_state.call([])).filter(|&state| state != 0)?;
            let mut frame: usize = read(state + layout.state_frame);
            if let Some(offset) = layout.indirect_frame.filter(|_| frame != 0) {
                frame = read(frame + offset);
            }
            match layout.minor {
                ..=10 => walk::<9>(layout, frame, &mut self.frames),
                11 => walk::<11>(layout, frame, &mut self.frames),
                _ => walk::<12>(layout, frame, &mut self.frames),
            }
        };
        let generation = context::generation();
        if self.generation != generation {
            (self.generation, self.depth) = (generation, 0);
        }
        let frames = self.frames[..depth].iter().rev();
        let pairs = frames.zip(&self.last[..self.depth]);
        let kept = pairs.take_while(|(new, old)| **new == old.frame).count();
        let mut context = self.last[..kept].last().and_then(|step| step.context);
        if kept < depth {
            self.depth = kept;
        }
        for level in kept..depth {
            let step = self.step(interpreter, context, self.frames[depth - 1 - level])?;
            (self.last[level], self.depth, context) = (step, level + 1, step.context);
        }
        context
    }

    #[inline(always)]
    fn step(
        &mut self,
        interpreter: &'static Interpreter,
        outer: Option<&'static Context>,
        frame: RawFrame,
    ) -> Option<Step> {
        let caller = outer.map_or(0, |outer| std::ptr::from_ref(outer).addr());
        let hash = caller ^ frame.code.rotate_left(17) ^ frame.position.rotate_left(34);
        let hash = hash.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (usize::BITS - CACHE_BITS);
        let cached = &mut self.cache[hash];
        if (cached.caller, cached.generation, cached.step.frame) != (caller, self.generation, frame)
        {
            lock::may_record().then_some(())?;
            // SAFETY: the frame has just been read from this thread's stack.
            let context =
                kernel::keeping_errno(|| unsafe { context::push(interpreter, outer, frame) });
            *cached = Cached {
                caller,
                generation: self.generation,
                step: Step { frame, context },
            };
        }
        Some(cached.step)
    }
}

/// Ends all walks for good. The teardown frees the frames of daemon threads, which may be inside
/// malloc at that moment.
pub fn close<'a>(walkers: impl Iterator<Item = &'a Walker>, has_threads: bool) {
    if !IS_CLOSED.swap(true, SeqCst) && has_threads {
        // A walk has no fence, so its flag needs a moment to become visible.
        kernel::sleep(Duration::from_micros(100));
        for walker in walkers {
            kernel::wait_until(Duration::from_secs(1), || !walker.is_walking.load(Acquire));
        }
    }
}

pub fn is_closed() -> bool {
    IS_CLOSED.load(Relaxed)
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
