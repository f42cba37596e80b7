//! Walks a stack by cached rules, following only the stack and frame pointers, and lists every
//! word that the result depends on. May run inside malloc.

use super::budget;
use super::rules::{self, Base, Rule, SavedFp};
use super::side_stack::SideStack;
use super::stack_reader::StackReader;
use super::trace::Trace;
use crate::sys::arch::Caller;
use crate::sys::{Span, WORD, loader};

/// A frame needs more than this walk keeps track of.
pub struct NeedsEveryRegister;

struct Walk<'a> {
    trace: &'a mut Trace,
    stack: StackReader,
    sp: usize,
    pc: usize,
    /// Where the frame pointer's value is saved. Most code uses that register for other things,
    /// so it becomes an input of the walk only when a rule asks for it.
    fp_address: usize,
}

impl Walk<'_> {
    fn read_pointer(&mut self, address: usize) -> Option<usize> {
        let pointer = self.stack.read(address)?;
        self.trace.push_pointer(address, pointer);
        Some(pointer)
    }

    #[inline(always)]
    fn step(&mut self, rule: Rule) -> Option<()> {
        let mut fp = 0;
        let frame = if rule.base() == Base::Sp {
            self.sp.wrapping_add_signed(rule.offset())
        } else {
            fp = self.read_pointer(self.fp_address)?;
            match fp.wrapping_add_signed(rule.offset()) {
                address if rule.base() == Base::AtFp => self.read_pointer(address)?,
                address => address,
            }
        };
        self.fp_address = match rule.saved_fp() {
            SavedFp::Unchanged => self.fp_address,
            SavedFp::BelowFrame(words) => frame.wrapping_sub(words * WORD),
            SavedFp::AtFp => fp,
        };
        let slot = frame.wrapping_sub(WORD);
        (self.sp, self.pc) = (frame, self.stack.read(slot)?);
        self.trace.push_frame(slot, self.pc).then_some(())
    }

    /// Code without tables usually keeps a chain of frame pointers, as most JIT compilers' does.
    fn guess(&mut self) -> Option<()> {
        let fp = self.stack.read(self.fp_address)?;
        (fp >= self.sp && self.stack.known.contains(&fp)).then_some(())?;
        self.step(Rule::FRAME_POINTER_CHAIN)
    }
}

#[inline(never)]
pub fn walk(
    caller: Caller,
    stack: Span,
    trace: &mut Trace,
    side_stack: &mut SideStack,
) -> Result<(), NeedsEveryRegister> {
    trace.restart(caller, true);
    let mut walk = Walk {
        trace,
        stack: StackReader::new(caller.base(), stack),
        sp: caller.base() + Caller::SP_SLOT * WORD,
        pc: caller.pc(),
        fp_address: caller.base() + Caller::FP_SLOT * WORD,
    };
    let depth = budget::depth(caller.pc());
    // A guess is kept only if it leads back to code that we know.
    let mut trusted_frames = 1;
    loop {
        // Even the last frame is looked up, since that puts its module on the list.
        let rule = rules::lookup(walk.pc - 1, side_stack);
        let frames = walk.trace.frame_count();
        let has_guessed = walk.trace.frames_before_guess != usize::MAX;
        if !has_guessed || rule.base() != Base::Unknown || loader::locate(walk.pc).is_some() {
            trusted_frames = frames;
        }
        let stepped = match rule.base() {
            Base::None => break,
            Base::Unknown if frames == depth => None,
            _ if frames == depth => break,
            Base::Complex => return Err(NeedsEveryRegister),
            Base::Unknown => {
                walk.trace.frames_before_guess = walk.trace.frames_before_guess.min(frames);
                walk.trace.is_repeatable = false;
                walk.guess()
            }
            _ => walk.step(rule),
        };
        if stepped.is_none() {
            walk.trace.is_repeatable = false;
            break;
        }
    }
    walk.trace.truncate(trusted_frames);
    Ok(())
}
