//! Gives one id to the stacks that differ only in their recursion. May run inside malloc.
//!
//! A parser, or a function that builds a tree, reaches one allocation by millions of paths that never
//! come again. Once a call site has many stacks, a new one keeps its innermost frames and its outer
//! frames that do not recur. So the allocating line and the test both survive. A marker stands for
//! the rest.
//!
//! Such stacks cannot be recalled, so they are walked, but only as far as they have changed since the
//! thread's last walk. A stack that does keep coming is stored whole after all.

use super::depot::{self, Node, mix};
use super::rules::{self, Cfa, SavedFp};
use super::side_stack::SideStack;
use super::site::EntryPoint;
use super::{budget, recursion};
use crate::config;
use crate::sys::arch::Caller;
use crate::sys::{Span, WORD};

/// A deeper stack is not folded.
const CAPACITY: usize = 1024;
/// A stack that has come this often is stored whole.
const POPULAR: u32 = 64;
const POPULARITY_SLOTS: usize = 256;

/// A frame, with sums over it and all the frames outside it.
#[derive(Clone, Copy)]
struct Frame {
    /// Where the return address lies.
    slot: usize,
    address: usize,
    /// A hash of the addresses that do not recur.
    outline: usize,
    /// A hash of all.
    identity: u32,
    /// How many recur.
    recurring: u16,
    /// Zero if this one does not.
    group: u16,
}

/// The thread's last walk, outermost frame first. All zeroes are a valid, empty one.
#[repr(C)]
pub struct Chain {
    length: usize,
    /// The end of the stack that it belongs to.
    stack_end: usize,
    /// A walk from this address or below found too many frames.
    too_deep: usize,
    /// Parts of [`Frame::identity`], each with a count in its low byte.
    popularity: [u32; POPULARITY_SLOTS],
    frames: [Frame; CAPACITY],
    /// The slots of the frames that the present walk has found, innermost first.
    found: [usize; CAPACITY],
}

/// # Safety
/// The address must be aligned, and in the live part of the thread's stack.
#[inline(always)]
unsafe fn read(address: usize) -> usize {
    // SAFETY: the caller's promise.
    unsafe { (address as *const usize).read_volatile() }
}

impl Chain {
    /// Brings the chain up to date, and returns how many of its frames are as they were.
    #[inline(always)]
    fn update(&mut self, caller: Caller, stack: Span, side_stack: &mut SideStack) -> Option<usize> {
        let live = caller.base()..stack.end;
        (stack.contains(&live.start) && live.start > self.too_deep).then_some(())?;
        if std::mem::replace(&mut self.stack_end, stack.end) != stack.end {
            (self.length, self.too_deep) = (0, 0);
        }
        // SAFETY: the slot is in the live stack.
        let is_same = |frame: &&Frame| {
            frame.slot > live.start && unsafe { read(frame.slot) } == frame.address
        };
        let mut kept = self.frames[..self.length]
            .iter()
            .take_while(is_same)
            .count();
        self.length = kept;

        let word = |address: usize| {
            let is_safe = live.contains(&address) && address.is_multiple_of(WORD);
            // SAFETY: that has just been tested.
            is_safe.then(|| unsafe { read(address) })
        };
        let mut slot = caller.base() + Caller::PC_SLOT * WORD;
        let (mut fp_address, mut count) = (caller.base() + Caller::FP_SLOT * WORD, 0);
        loop {
            while kept > 0 && self.frames[kept - 1].slot < slot {
                kept -= 1;
            }
            if kept > 0 && self.frames[kept - 1].slot == slot {
                break;
            }
            if kept + count == CAPACITY {
                self.too_deep = live.start;
                return None;
            }
            let rule = rules::lookup(word(slot)?.checked_sub(1)?, side_stack);
            self.found[count] = slot;
            count += 1;
            let (mut fp, form) = (0, rule.cfa());
            let cfa = match form {
                Cfa::Sp => (slot + WORD).wrapping_add_signed(rule.offset()),
                Cfa::Fp | Cfa::AtFp => {
                    fp = word(fp_address)?;
                    let address = fp.wrapping_add_signed(rule.offset());
                    if form == Cfa::Fp {
                        address
                    } else {
                        word(address)?
                    }
                }
                Cfa::None => {
                    kept = 0;
                    break;
                }
                Cfa::Complex | Cfa::Unknown => return None,
            };
            fp_address = match rule.saved_fp() {
                SavedFp::Unchanged => fp_address,
                SavedFp::BelowCfa(words) => cfa.wrapping_sub(words * WORD),
                SavedFp::AtFp => fp,
            };
            slot = Some(cfa.wrapping_sub(WORD)).filter(|&next| next > slot)?;
        }
        self.length = kept + count;
        for (frame, &slot) in self.frames[kept..]
            .iter_mut()
            .zip(self.found[..count].iter().rev())
        {
            // SAFETY: the walk has read the same word.
            (frame.slot, frame.address) = (slot, unsafe { read(slot) });
        }
        self.sum_from(kept);
        Some(kept)
    }

    #[inline(always)]
    fn sum_from(&mut self, first: usize) {
        let outer = first.checked_sub(1).map(|index| self.frames[index]);
        let (mut outline, mut identity, mut recurring) =
            outer.map_or((0, 0, 0), |it| (it.outline, it.identity, it.recurring));
        for frame in &mut self.frames[first..self.length] {
            let group = recursion::group_of(frame.address) as u16;
            outline = if group == 0 {
                mix(outline, frame.address)
            } else {
                outline
            };
            identity = (mix(identity as usize, frame.address) >> 32) as u32;
            recurring += u16::from(group != 0);
            (frame.outline, frame.identity, frame.recurring, frame.group) =
                (outline, identity, recurring, group);
        }
    }

    /// Looks for repeats of the frames from `first` on. Returns whether it found any new one.
    #[cold]
    fn learn(&mut self, first: usize) -> bool {
        let (frames, mut is_any) = (&self.frames[..self.length], false);
        for (index, frame) in frames
            .iter()
            .enumerate()
            .skip(first)
            .filter(|it| it.1.group == 0)
        {
            let Some(earlier) = frames[..index]
                .iter()
                .rposition(|it| it.address == frame.address)
            else {
                continue;
            };
            let near = frames[earlier.saturating_sub(1)..frames.len().min(index + 2)].iter();
            let group = near
                .map(|it| recursion::group_of(it.address))
                .find(|&group| group != 0);
            is_any |= recursion::add(frame.address, group.unwrap_or(0)) != 0;
        }
        is_any.then(|| self.sum_from(0)).is_some()
    }

    /// The outer frames, and the inner ones that are kept as they are. `None` if little would be left out.
    #[inline(always)]
    fn split(&self, fold: budget::Fold) -> Option<(&[Frame], &[Frame])> {
        let frames = &self.frames[..self.length];
        let left_out = frames.last()?.recurring.checked_sub(fold.recurring)?;
        let mut outer = frames.len().checked_sub(fold.callers)?;
        while frames[outer.checked_sub(1)?].recurring > left_out {
            outer -= 1;
        }
        let is_worth_it =
            frames[outer - 1].recurring >= 2 && frames.len() - outer + 2 <= config::get().depth;
        is_worth_it.then(|| frames.split_at(outer))
    }

    #[inline(always)]
    fn is_popular(&mut self) -> bool {
        let identity = self.frames[self.length.saturating_sub(1)].identity;
        let entry = &mut self.popularity[identity as usize % POPULARITY_SLOTS];
        let count = if *entry >> 8 == identity >> 8 {
            *entry & 0xff
        } else {
            0
        };
        *entry = identity & !0xff | (count + 1).min(POPULAR);
        count == POPULAR
    }
}

/// The folded stack of a call to `function`, if it is to be folded.
#[inline(always)]
pub(super) fn capture(
    function: &'static EntryPoint,
    caller: Caller,
    stack: Span,
    chain: &mut Chain,
    side_stack: &mut SideStack,
) -> Option<&'static Node> {
    let fold = budget::fold_at(caller.pc())?;
    let unchanged = chain.update(caller, stack, side_stack)?;
    (!chain.is_popular()).then_some(())?;
    let hash = |(outer, inner): (&[Frame], &[Frame])| {
        let outline = mix(outer[outer.len() - 1].outline, inner.len());
        inner
            .iter()
            .fold(outline, |hash, frame| mix(hash, frame.address))
    };
    let known = chain
        .split(fold)
        .and_then(|parts| depot::find_folded(function, hash(parts)));
    known.or_else(|| {
        chain.learn(unchanged);
        let (outer, inner) = chain.split(fold)?;
        let marker = outer
            .iter()
            .rev()
            .find(|frame| frame.group != 0)?
            .group
            .into();
        let plain = outer.iter().rev().filter(|frame| frame.group == 0);
        let addresses = inner.iter().rev().map(|frame| frame.address);
        let addresses = addresses
            .chain([marker])
            .chain(plain.map(|frame| frame.address));
        let addresses = addresses.take(config::get().depth);
        depot::store_folded(function, hash((outer, inner)), caller.pc(), addresses)
    })
}
