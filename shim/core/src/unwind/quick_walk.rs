//! Walks a stack by cached rules, following only the stack and frame pointers, and lists every
//! word that the result depends on. May run inside malloc.

use super::rules::{self, Cfa, Rule, SavedFp};
use super::side_stack::SideStack;
use super::stack_reader::StackReader;
use super::trace::Trace;
use crate::glibc::loader;
use crate::sys::arch::{Caller, HAS_LINK_REGISTER, unsigned};
use crate::sys::memory::Memory;
use crate::sys::{Span, WORD};

/// A frame needs more than this walk keeps track of.
pub struct NeedsEveryRegister;

/// What a walk needs to know of the program's code.
trait Code {
    /// The rule for the frame that is at `address`.
    fn rule_at(&mut self, address: usize) -> Rule;

    fn is_in_module(&self, address: usize) -> bool;
}

impl Code for SideStack {
    #[inline(always)]
    fn rule_at(&mut self, address: usize) -> Rule {
        rules::lookup(address, self)
    }

    fn is_in_module(&self, address: usize) -> bool {
        loader::locate(address).is_some()
    }
}

struct Walk<'a, M> {
    trace: &'a mut Trace,
    stack: M,
    /// The part of the stack that is known to be the thread's own.
    own_stack: Span,
    sp: usize,
    pc: usize,
    /// Where the frame pointer's value is saved. Most code uses that register for other things,
    /// so it becomes an input of the walk only when a rule asks for it.
    fp_address: usize,
}

impl<M: Memory> Walk<'_, M> {
    fn read_pointer(&mut self, address: usize) -> Option<usize> {
        let pointer = self.stack.word(address)?;
        self.trace.push_pointer(address, pointer);
        Some(pointer)
    }

    #[inline(always)]
    fn step(&mut self, rule: Rule) -> Option<()> {
        let mut fp = 0;
        let cfa = if rule.cfa() == Cfa::Sp {
            self.sp.wrapping_add_signed(rule.offset())
        } else {
            fp = self.read_pointer(self.fp_address)?;
            match fp.wrapping_add_signed(rule.offset()) {
                address if rule.cfa() == Cfa::AtFp => self.read_pointer(address)?,
                address => address,
            }
        };
        let top = cfa.wrapping_sub(rule.top_depth());
        self.fp_address = match rule.saved_fp() {
            SavedFp::Unchanged => self.fp_address,
            SavedFp::BelowTop(words) => top.wrapping_sub(words * WORD),
            SavedFp::AtFp => fp,
        };
        let slot = top.wrapping_sub(WORD);
        (self.sp, self.pc) = (cfa, unsigned(self.stack.word(slot)?));
        self.trace.push_frame(slot, self.pc).then_some(())
    }

    /// Code without tables usually keeps a chain of frame pointers, as most JIT compilers' does.
    fn guess(&mut self) -> Option<()> {
        let fp = self.stack.word(self.fp_address)?;
        (fp >= self.sp && self.own_stack.contains(&fp)).then_some(())?;
        self.step(Rule::FRAME_POINTER_CHAIN)
    }

    /// With a link register, a guess leaves the stack pointer unknown. The next frame is then
    /// placed by its frame pointer, which leads to its own saved one.
    #[cold]
    fn step_after_guess(&mut self, rule: Rule) -> Option<()> {
        if rule.cfa() == Cfa::Sp {
            let SavedFp::BelowTop(words) = rule.saved_fp() else {
                return None;
            };
            let fp = self.stack.word(self.fp_address)?;
            (fp >= self.sp && self.own_stack.contains(&fp)).then_some(())?;
            self.sp = (fp + words * WORD + rule.top_depth()).wrapping_sub(rule.offset() as usize);
        }
        self.step(rule)
    }
}

#[inline(never)]
pub fn walk(
    caller: Caller,
    stack: Span,
    depth: usize,
    trace: &mut Trace,
    side_stack: &mut SideStack,
) -> Result<(), NeedsEveryRegister> {
    let stack = StackReader::new(caller.base(), stack);
    let own_stack = stack.known.clone();
    walk_in(stack, own_stack, side_stack, caller, depth, trace)
}

#[inline(always)]
fn walk_in(
    stack: impl Memory,
    own_stack: Span,
    code: &mut impl Code,
    caller: Caller,
    depth: usize,
    trace: &mut Trace,
) -> Result<(), NeedsEveryRegister> {
    trace.restart(caller, true);
    let mut walk = Walk {
        trace,
        stack,
        own_stack,
        sp: caller.base() + Caller::SP_SLOT * WORD,
        pc: caller.pc(),
        fp_address: caller.base() + Caller::FP_SLOT * WORD,
    };
    // A guess is kept only if it leads back to code that we know.
    let (mut trusted_frames, mut was_guess) = (1, false);
    loop {
        // Even the last frame is looked up, since that puts its module on the list.
        let rule = code.rule_at(walk.pc - 1);
        let frames = walk.trace.frame_count();
        let has_guessed = walk.trace.frames_before_guess != usize::MAX;
        if !has_guessed || rule.cfa() != Cfa::Unknown || code.is_in_module(walk.pc) {
            trusted_frames = frames;
        }
        let stepped = match rule.cfa() {
            Cfa::None => break,
            Cfa::Unknown if frames == depth => None,
            _ if frames == depth => break,
            Cfa::Complex => return Err(NeedsEveryRegister),
            Cfa::Unknown => {
                walk.trace.frames_before_guess = walk.trace.frames_before_guess.min(frames);
                walk.trace.is_repeatable = false;
                walk.guess()
            }
            _ if HAS_LINK_REGISTER && was_guess => walk.step_after_guess(rule),
            _ => walk.step(rule),
        };
        was_guess = rule.cfa() == Cfa::Unknown;
        if stepped.is_none() {
            walk.trace.is_repeatable = false;
            break;
        }
    }
    walk.trace.truncate(trusted_frames);
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sys::testing::Array;

    /// Return addresses, each in a function with another kind of frame.
    const PLAIN: usize = 0x1001;
    const FRAME_POINTER: usize = 0x2001;
    const OUTERMOST: usize = 0x3001;
    const COMPLEX: usize = 0x4001;
    const GENERATED: usize = 0x9001;

    struct Program;

    impl Code for Program {
        fn rule_at(&mut self, address: usize) -> Rule {
            match address + 1 {
                PLAIN => Rule::new(Cfa::Sp, 16, SavedFp::Unchanged).unwrap(),
                FRAME_POINTER => Rule::FRAME_POINTER_CHAIN,
                OUTERMOST => Rule::only(Cfa::None),
                COMPLEX => Rule::only(Cfa::Complex),
                _ => Rule::only(Cfa::Unknown),
            }
        }

        fn is_in_module(&self, address: usize) -> bool {
            address < GENERATED
        }
    }

    /// The stack starts with the stub's frame: the caller's frame pointer, which is given as an index
    /// into the stack, and its return address. Returns the return addresses, and whether the depot may
    /// recognise them.
    fn walked(stack: &[usize], depth: usize) -> Option<(Vec<usize>, bool)> {
        let words = stack.to_vec().leak();
        let start = words.as_ptr().addr();
        words[0] = start + words[0] * WORD;
        let (memory, mut trace) = (
            Array {
                start,
                words: words.to_vec(),
            },
            Trace::empty(),
        );
        let own = start..start + words.len() * WORD;
        walk_in(
            memory,
            own,
            &mut Program,
            Caller::on(words),
            depth,
            &mut trace,
        )
        .ok()?;
        Some((trace.return_addresses().collect(), trace.is_repeatable))
    }

    #[test]
    fn frames_with_and_without_frame_pointers_are_crossed() {
        let stack = [6, PLAIN, 77, FRAME_POINTER, 77, 77, 0, OUTERMOST];
        assert_eq!(
            walked(&stack, 50),
            Some((vec![PLAIN, FRAME_POINTER, OUTERMOST], true))
        );
        assert_eq!(walked(&stack, 2), Some((vec![PLAIN, FRAME_POINTER], true)));
    }

    #[test]
    fn a_guess_through_generated_code_is_kept_only_if_it_leads_back_to_known_code() {
        assert_eq!(
            walked(&[2, GENERATED, 0, OUTERMOST], 50),
            Some((vec![GENERATED, OUTERMOST], false))
        );
        assert_eq!(
            walked(&[2, GENERATED, 0, GENERATED + 9], 50),
            Some((vec![GENERATED], false))
        );
    }

    #[test]
    fn a_table_that_leads_off_the_stack_ends_the_walk() {
        assert_eq!(
            walked(&[100, FRAME_POINTER], 50),
            Some((vec![FRAME_POINTER], false))
        );
    }

    #[test]
    fn a_complex_frame_is_left_to_the_full_walk() {
        assert_eq!(walked(&[0, PLAIN, 77, COMPLEX], 50), None);
    }
}
