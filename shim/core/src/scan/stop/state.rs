//! What of a thread's registers and stack is live. Runs in a check.

use crate::glibc::code::contains as is_in_libc;
use crate::glibc::{loader, threads};
use crate::sys::Span;
use crate::sys::arch::{
    LEAST_PAGE, RED_ZONE, Registers, SignalContext, is_in_passive_stub, is_in_request_stub,
};
use crate::sys::procfs::Blocked;
use crate::unwind::full_walk::Cursor;

/// How many frames are searched for the start of a signal handler.
const HANDLER_DEPTH: usize = 32;

#[derive(Clone, Default)]
pub struct ThreadState {
    pub tid: i32,
    /// The address of its TCB, where that is known.
    pub pointer: Option<usize>,
    /// The lowest live address of the stack that the thread is running on.
    pub live_from: usize,
    /// The same for the thread's own stack, where it is known to be on a signal stack.
    pub stack_live_from: usize,
    /// From `live_from` to here the stack may hold the allocator's own pointers.
    pub allocator_frames_end: usize,
    /// Frames of libc's in which the thread is waiting or ending. See [`Self::skip_idle_frames`].
    pub idle_frames: Span,
    /// The same further up, where a signal handler has interrupted the wait.
    pub interrupted_frames: Vec<Span>,
    pub registers: Vec<usize>,
    /// Those that the program's innermost frame keeps across calls, so none is the allocator's.
    pub kept: Registers,
    /// Where the kernel has put the vector registers.
    pub saved_vectors: Span,
    /// For a thread that was stopped inside a hook, whose other fields then describe the caller.
    pub hook: Option<HookState>,
}

/// A hook keeps the program's blocks by their starts alone. Any other pointer here is the
/// allocator's, or an old one of which a byte has been overwritten.
#[derive(Clone)]
pub struct HookState {
    pub frames: Span,
    pub registers: Vec<usize>,
}

impl ThreadState {
    /// A thread inside a call, where the red zone and the vector registers hold only leftovers.
    pub fn in_call(thread_pointer: usize, registers: Registers) -> Self {
        Self {
            tid: 0,
            pointer: Some(threads::at(thread_pointer)),
            live_from: registers.sp(),
            stack_live_from: registers.sp(),
            allocator_frames_end: registers.sp(),
            idle_frames: 0..0,
            interrupted_frames: Vec::new(),
            registers: registers.0.to_vec(),
            kept: Registers::default(),
            saved_vectors: 0..0,
            hook: None,
        }
    }

    /// A thread that was stopped at any instruction. `add_vectors` is called unless that was a
    /// system call of libc's, which is as good as a call.
    pub(super) fn interrupted(
        pointer: usize,
        registers: Registers,
        in_syscall: bool,
        add_vectors: impl FnOnce(&mut Self),
    ) -> Self {
        let (allocator_frames_end, kept, hooks_caller) = leave_libc_and_shim(registers);
        if let Some(caller) = hooks_caller {
            let hook = Some(HookState {
                frames: registers.sp().saturating_sub(RED_ZONE)..caller.sp(),
                registers: registers.0.to_vec(),
            });
            return Self {
                allocator_frames_end,
                kept,
                hook,
                ..Self::in_call(pointer, caller.preserved())
            };
        }
        let mut state = Self::in_call(pointer, registers);
        if in_syscall && is_in_libc(registers.pc()) {
            state.skip_idle_frames(Cursor::new(registers, 0..0));
        } else {
            if Cursor::new(registers, 0..0).may_use_red_zone() {
                state.live_from = registers.sp().saturating_sub(RED_ZONE);
                state.stack_live_from = state.live_from;
            }
            add_vectors(&mut state);
        }
        (state.allocator_frames_end, state.kept) = (allocator_frames_end, kept);
        state
    }

    /// Leaves out the frames of `sleep`, `abort` and their like. Their unused slots still hold pointers
    /// from earlier, deeper calls. All that they keep for the program is the registers that they saved,
    /// so those are taken instead.
    pub fn skip_idle_frames(&mut self, cursor: Cursor) {
        self.idle_frames = self.climb_libc(cursor);
    }

    /// A handler that ends the process most often runs on top of a wait in libc. Those frames have
    /// gaps too, and so has the one that the kernel made for the signal.
    pub fn skip_interrupted_frames(&mut self, mut cursor: Cursor, own_stack: &Span) {
        for _ in 0..HANDLER_DEPTH {
            let inner = cursor.registers.sp();
            if cursor.step().is_none() {
                return;
            }
            let registers = cursor.registers;
            if cursor.is_interrupted()
                && registers.in_syscall()
                && is_in_libc(registers.pc())
                && own_stack.contains(&registers.sp())
            {
                let start = match (own_stack.start..registers.sp()).contains(&inner) {
                    true => inner,
                    false => registers.sp() - RED_ZONE,
                };
                self.registers.extend(registers.0);
                let end = self.climb_libc(cursor.clone()).end;
                self.interrupted_frames.push(start..end);
            }
        }
    }

    /// Takes the registers that libc's frames have saved, from `cursor` up, and gives their span.
    fn climb_libc(&mut self, mut cursor: Cursor) -> Span {
        let start = cursor.registers.sp();
        let mut end = start;
        while is_library_code(cursor.address())
            && cursor.step().is_some()
            && !cursor.is_interrupted()
            && (end + 1..start + 16 * LEAST_PAGE).contains(&cursor.registers.sp())
        {
            end = cursor.registers.sp();
            self.registers.extend(cursor.registers.0);
        }
        start..end
    }

    /// A thread that stays in the signal handler which was given `context`.
    pub fn signalled(pointer: usize, context: &SignalContext) -> Self {
        let add_vectors = |state: &mut Self| state.saved_vectors = context.vectors();
        Self::interrupted(
            pointer,
            context.registers(),
            context.in_syscall(),
            add_vectors,
        )
    }

    pub(super) fn asleep(blocked: Blocked) -> Self {
        let live_from = blocked.sp.saturating_sub(RED_ZONE);
        Self {
            live_from,
            stack_live_from: live_from,
            registers: blocked.arguments,
            ..Self::default()
        }
    }

    pub(super) fn unplaced() -> Self {
        Self::default()
    }

    /// Nothing is known of where the thread is, so any stack may be its own.
    pub fn is_unplaced(&self) -> bool {
        self.live_from == 0
    }

    /// For a thread in a signal handler on another stack, finds where its own was interrupted.
    pub fn find_own_stack(&mut self, mut cursor: Cursor, own: &Span) {
        for _ in 0..1000 {
            if own.is_empty() || own.contains(&self.stack_live_from) || cursor.step().is_none() {
                return;
            }
            if own.contains(&cursor.registers.sp()) {
                self.stack_live_from = cursor.registers.sp() - RED_ZONE;
            }
        }
    }
}

/// Whether a frame at `address` keeps nothing for the program but the registers that it saved.
fn is_library_code(address: usize) -> bool {
    is_in_libc(address) || is_in_passive_stub(address)
}

/// The stack pointer of the innermost frame that is neither libc's nor the shim's, the registers
/// that it keeps, and those of the last frame on the way there that called the shim.
fn leave_libc_and_shim(registers: Registers) -> (usize, Registers, Option<Registers>) {
    let (mut cursor, mut end) = (Cursor::new(registers, 0..0), registers.sp());
    let mut hooks_caller = None;
    loop {
        let is_library = is_library_code(cursor.address());
        let is_shims = !is_library
            && loader::shim_span().contains(&cursor.address())
            && !is_in_request_stub(cursor.address());
        if !(is_shims || is_library)
            || cursor.step().is_none()
            // A signal frame may lead to another stack.
            || !(end + 1..end + 4 * LEAST_PAGE).contains(&cursor.registers.sp())
        {
            break;
        }
        end = cursor.registers.sp();
        if is_shims {
            hooks_caller = Some(cursor.registers);
        }
    }
    // Below a thread's first frame of ours is the program's own work, if it made a tail call.
    match is_library_code(cursor.address()) {
        true => (end, Registers::default(), None),
        false => (end, cursor.registers.preserved(), hooks_caller),
    }
}
