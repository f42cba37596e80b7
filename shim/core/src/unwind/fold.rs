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
use crate::sys::arch::{Caller, unsigned};
use crate::sys::{Span, WORD};

/// A deeper stack is not folded.
const CAPACITY: usize = 1024;
/// A stack that has come this often is stored whole.
const POPULAR: u32 = 64;
const POPULARITY_SLOTS: usize = 256;

/// The base of the polynomial hash, which lets any run of frames be hashed in constant time.
const BASE: usize = 0x517c_c1b7_2722_0a95;
static POWERS: [usize; 64] = {
    let (mut all, mut index) = ([1_usize; 64], 1);
    while index < all.len() {
        all[index] = all[index - 1].wrapping_mul(BASE);
        index += 1;
    }
    all
};

#[derive(Clone, Copy)]
struct Frame {
    /// Where the return address lies.
    slot: usize,
    address: usize,
}

/// Sums over a frame and all the frames outside it.
#[derive(Clone, Copy, Default)]
struct Sums {
    /// A hash of all their addresses.
    all: usize,
    /// A hash of those that do not recur.
    plain: usize,
    /// How many recur.
    recurring: u16,
    /// The frame's own, or zero if it does not recur.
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
    /// Parts of the hashes of whole stacks, each with a count in its low byte.
    popularity: [u32; POPULARITY_SLOTS],
    /// The index of each frame that recurs.
    recurring: [u16; CAPACITY],
    frames: [Frame; CAPACITY],
    sums: [Sums; CAPACITY],
    /// The frames that the present walk has found, innermost first.
    found: [Frame; CAPACITY],
}

/// # Safety
/// The address must be aligned, and in the live part of the thread's stack.
#[inline(always)]
unsafe fn read(address: usize) -> usize {
    // SAFETY: the caller's promise.
    unsafe { (address as *const usize).read_volatile() }
}

/// The index of the outermost frame whose slot holds something else by now.
///
/// # Safety
/// The slots must be in the live stack.
#[inline(always)]
unsafe fn first_changed(frames: &[Frame]) -> Option<usize> {
    // SAFETY: the caller's promise.
    let change = |frame: &Frame| unsigned(unsafe { *(frame.slot as *const usize) }) ^ frame.address;
    // Mostly none has, so the first pass has no branch for each.
    (frames.iter().fold(0, |all, frame| all | change(frame)) != 0)
        .then(|| frames.iter().position(|frame| change(frame) != 0))?
}

impl Sums {
    /// With one more frame inside.
    #[inline(always)]
    fn and(self, address: usize) -> Self {
        let group = recursion::group_of(address) as u16;
        Self {
            all: self
                .all
                .wrapping_mul(BASE)
                .wrapping_add(mix(0, address).rotate_left(29)),
            plain: std::hint::select_unpredictable(
                group == 0,
                mix(self.plain, address),
                self.plain,
            ),
            recurring: self.recurring + u16::from(group != 0),
            group,
        }
    }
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
        let mut kept = std::mem::take(&mut self.length).min(CAPACITY);
        let word = |address: usize| {
            let is_safe = live.contains(&address) && address.is_multiple_of(WORD);
            // SAFETY: that has just been tested.
            is_safe.then(|| unsafe { read(address) })
        };
        let mut slot = caller.base() + Caller::PC_SLOT * WORD;
        let (mut fp_address, mut count) = (caller.base() + Caller::FP_SLOT * WORD, 0);
        // From the end of the slot to the stack pointer of the frame that it returns to.
        let mut top_depth = 0;
        loop {
            let address = unsigned(word(slot)?);
            while kept > 0 && self.frames[kept - 1].slot < slot {
                kept -= 1;
            }
            if self.frames[..kept]
                .last()
                .is_some_and(|it| (it.slot, it.address) == (slot, address))
            {
                // SAFETY: those frames lie further out in the same stack.
                match unsafe { first_changed(&self.frames[..kept]) } {
                    Some(changed) => kept = changed,
                    None => break,
                }
            }
            if count == CAPACITY {
                break;
            }
            let rule = rules::lookup(address.checked_sub(1)?, side_stack);
            self.found[count] = Frame { slot, address };
            count += 1;
            let (mut fp, form) = (0, rule.cfa());
            let cfa = match form {
                Cfa::Sp => (slot + WORD + top_depth).wrapping_add_signed(rule.offset()),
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
            top_depth = rule.top_depth();
            let top = cfa.wrapping_sub(top_depth);
            fp_address = match rule.saved_fp() {
                SavedFp::Unchanged => fp_address,
                SavedFp::BelowTop(words) => top.wrapping_sub(words * WORD),
                SavedFp::AtFp => fp,
            };
            slot = Some(top.wrapping_sub(WORD)).filter(|&next| next > slot)?;
        }
        if kept + count >= CAPACITY {
            self.too_deep = live.start;
            return None;
        }
        self.length = kept + count;
        for (index, &frame) in (kept..).zip(self.found[..count].iter().rev()) {
            self.frames[index] = frame;
            let outer = self.sums[..index].last().copied().unwrap_or_default();
            self.sums[index] = outer.and(frame.address);
            self.recurring[usize::from(outer.recurring) % CAPACITY] = index as u16;
        }
        Some(kept)
    }

    /// Looks among the frames from `first` on for more that recur.
    #[cold]
    fn learn(&mut self, first: usize, fold: budget::Fold) {
        const GAP: usize = 8;
        let (frames, mut is_any) = (&self.frames[..self.length], false);
        let group_among = |frames: &mut dyn Iterator<Item = &Frame>| {
            frames
                .map(|it| recursion::group_of(it.address))
                .find(|&group| group != 0)
        };
        for index in (first..frames.len()).filter(|&index| self.sums[index].group == 0) {
            let (address, outer) = (frames[index].address, &frames[..index]);
            let inside = group_among(&mut frames[index..].iter().take(GAP));
            let group = match outer.iter().rposition(|it| it.address == address) {
                Some(earlier) => Some(
                    group_among(&mut outer[earlier..].iter().rev())
                        .or(inside)
                        .unwrap_or(0),
                ),
                None if fold.closes_gaps => {
                    inside.filter(|_| inside == group_among(&mut outer.iter().rev().take(GAP)))
                }
                None => None,
            };
            is_any |= group.is_some_and(|group| recursion::add(address, group) != 0);
        }
        let mut outer = Sums::default();
        for (index, frame) in frames.iter().enumerate().filter(|_| is_any) {
            self.recurring[usize::from(outer.recurring)] = index as u16;
            outer = outer.and(frame.address);
            self.sums[index] = outer;
        }
    }

    /// How many frames lie outside those that are kept as they are, and the hash of the folded stack.
    /// `None` if little would be left out.
    #[inline(always)]
    fn split(&self, fold: budget::Fold) -> Option<(usize, usize)> {
        let top = self.sums[..self.length].last()?;
        let last_kept = self.recurring[usize::from(top.recurring.checked_sub(fold.recurring)?)];
        let count = self.length.checked_sub(fold.callers)?.min(last_kept.into());
        let (outer, inner_count) = (self.sums[..count].last()?, self.length - count);
        let inner = top
            .all
            .wrapping_sub(outer.all.wrapping_mul(*POWERS.get(inner_count)?));
        let is_worth_it = outer.recurring >= 2 && inner_count + 2 <= config::get().depth;
        is_worth_it.then(|| (count, mix(outer.plain, inner)))
    }

    #[inline(always)]
    fn is_popular(&mut self) -> bool {
        let identity = (self.sums[self.length.saturating_sub(1)]
            .all
            .wrapping_mul(BASE)
            >> 32) as u32;
        let entry = &mut self.popularity[identity as usize % POPULARITY_SLOTS];
        let count = u32::from(*entry >> 8 == identity >> 8) * (*entry & 0xff);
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
    let known = chain
        .split(fold)
        .and_then(|(_, hash)| depot::find_folded(function, hash));
    known.or_else(|| {
        chain.learn(unchanged, fold);
        let (count, hash) = chain.split(fold)?;
        let frames = chain.frames[..chain.length].iter().zip(&chain.sums).rev();
        let inner = frames
            .clone()
            .take(chain.length - count)
            .map(|(frame, _)| frame.address);
        let outer = frames.skip(chain.length - count);
        let marker = outer
            .clone()
            .find(|(_, sums)| sums.group != 0)?
            .1
            .group
            .into();
        let plain = outer
            .filter(|(_, sums)| sums.group == 0)
            .map(|(frame, _)| frame.address);
        let addresses = inner.chain([marker]).chain(plain).take(config::get().depth);
        depot::store_folded(function, hash, caller.pc(), addresses)
    })
}
