//! How to step out of the frame at an address, in a form small enough to cache in one word.
//! A hit takes no lock. May run inside malloc.

use super::age::RULES;
use super::cfi::{Fde, Row};
use super::jit;
use super::modules::{self, Role};
use super::side_stack::SideStack;
use super::stack_reader::StackReader;
use crate::glibc::loader;
use crate::sys::arch::{
    CALL_SITE_SHIFT, FP, HAS_LINK_REGISTER, SP, is_bare_signal_return, request_stack_shift,
};
use crate::sys::{Span, WORD};
use gimli::{CfaRule, Operation, RegisterRule, UnwindExpression};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU16, AtomicU64};

/// How to find the canonical frame address (CFA), which is the caller's stack pointer. A step is
/// `sp = CFA; pc = *(top - 8)`, where the *top* is the CFA itself unless calls use a link register.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Cfa {
    /// `CFA = sp + offset`
    Sp = 1,
    /// `CFA = fp + offset`
    Fp,
    /// `CFA = *(fp + offset)`, in a frame that realigned the stack.
    AtFp,
    /// This is the outermost frame.
    None,
    /// Only a walk with every register can tell.
    Complex,
    /// No table covers this address.
    Unknown,
}

/// Where the caller's frame pointer is.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum SavedFp {
    Unchanged,
    /// `fp = *(top - 8 * words)`
    BelowTop(usize),
    /// `fp = *fp`
    AtFp,
}

/// From the lowest bit: the form of the CFA (3 bits), the saved frame pointer, the top, and the offset
/// in words. The top is a number of words below the CFA, or with [`Rule::TOP_FROM_BASE`] above the
/// register that the offset is from: GCC saves the return address below the locals, and Clang above.
#[derive(Clone, Copy)]
pub struct Rule(u32);

impl Rule {
    const FP_BITS: u32 = if HAS_LINK_REGISTER { 3 } else { 7 };
    const TOP_BITS: u32 = if HAS_LINK_REGISTER { 8 } else { 0 };
    const TOP_MASK: usize = (1 << Self::TOP_BITS) - 1;
    const TOP_SHIFT: u32 = 3 + Self::FP_BITS;
    const OFFSET_SHIFT: u32 = Self::TOP_SHIFT + Self::TOP_BITS;
    const FP_AT_FP: u32 = (1 << Self::FP_BITS) - 1;
    const TOP_FROM_BASE: usize = 0x80;

    /// With a link register this finds the caller's frame pointer and code, but not its stack pointer.
    pub const FRAME_POINTER_CHAIN: Self = Self(Cfa::Fp as u32 | 2 << 3 | 2 << Self::OFFSET_SHIFT);

    pub(super) fn only(cfa: Cfa) -> Self {
        Self(cfa as u32)
    }

    pub(super) fn new(cfa: Cfa, offset: i64, saved_fp: SavedFp) -> Option<Self> {
        let fp = match saved_fp {
            SavedFp::Unchanged => 0,
            SavedFp::BelowTop(words) if (1..Self::FP_AT_FP as usize).contains(&words) => {
                words as u32
            }
            SavedFp::BelowTop(_) => return None,
            SavedFp::AtFp => Self::FP_AT_FP,
        };
        let rule =
            Self(cfa as u32 | fp << 3 | ((offset / WORD as i64) as u32) << Self::OFFSET_SHIFT);
        (rule.offset() as i64 == offset).then_some(rule)
    }

    /// The same rule, with its top so many bytes below the CFA.
    pub(super) fn with_top(self, depth: usize) -> Option<Self> {
        let above_base = (self.offset() as usize).wrapping_sub(depth);
        let codes = [depth / WORD, (above_base / WORD) | Self::TOP_FROM_BASE];
        let with = |code: usize| Self(self.0 | ((code & Self::TOP_MASK) as u32) << Self::TOP_SHIFT);
        codes
            .map(with)
            .into_iter()
            .find(|rule| rule.top_depth() == depth)
    }

    /// How many bytes below the CFA the top is.
    #[inline(always)]
    pub fn top_depth(self) -> usize {
        match (self.0 >> Self::TOP_SHIFT) as usize & Self::TOP_MASK {
            words @ ..Self::TOP_FROM_BASE => words * WORD,
            code => (self.offset() as usize).wrapping_sub((code - Self::TOP_FROM_BASE) * WORD),
        }
    }

    #[inline]
    pub fn cfa(self) -> Cfa {
        match self.0 & 7 {
            1 => Cfa::Sp,
            2 => Cfa::Fp,
            3 => Cfa::AtFp,
            4 => Cfa::None,
            5 => Cfa::Complex,
            _ => Cfa::Unknown,
        }
    }

    #[inline]
    pub fn offset(self) -> isize {
        (self.0 as i32 >> Self::OFFSET_SHIFT) as isize * WORD as isize
    }

    #[inline]
    pub fn saved_fp(self) -> SavedFp {
        match self.0 >> 3 & Self::FP_AT_FP {
            0 => SavedFp::Unchanged,
            Self::FP_AT_FP => SavedFp::AtFp,
            words => SavedFp::BelowTop(words as usize),
        }
    }

    /// `shift` is the [`request_stack_shift`] of the call.
    fn from_row(fde: &Fde, row: &Row, shift: i64) -> Option<Self> {
        let rule_for = |register| row.register(gimli::Register(register as u16));
        let return_address = row.register(fde.return_column());
        if return_address == Some(RegisterRule::Undefined) {
            return Some(Self::only(Cfa::None));
        }
        (!fde.is_signal_frame() && rule_for(SP).is_none()).then_some(())?;
        let (cfa, offset) = match row.cfa() {
            CfaRule::RegisterAndOffset { register, offset } => match register.0.into() {
                SP => (Cfa::Sp, *offset + shift),
                FP => (Cfa::Fp, *offset),
                _ => return None,
            },
            CfaRule::Expression(expression) => (Cfa::AtFp, fp_relative(fde, expression, true)?),
        };
        let top = match return_address {
            Some(RegisterRule::Offset(offset @ ..=-8)) => offset + 8,
            // A function that makes no other call has it only where the request has saved it.
            None if HAS_LINK_REGISTER && shift > 0 && cfa == Cfa::Sp => 8 - offset,
            _ => return None,
        };
        let saved_fp = match rule_for(FP) {
            None | Some(RegisterRule::SameValue | RegisterRule::Undefined) => SavedFp::Unchanged,
            Some(RegisterRule::Offset(offset)) if offset < top && offset % WORD as i64 == 0 => {
                SavedFp::BelowTop((top - offset) as usize / WORD)
            }
            Some(RegisterRule::Expression(expression)) if cfa != Cfa::Sp => {
                (fp_relative(fde, &expression, false)? == 0).then_some(SavedFp::AtFp)?
            }
            _ => return None,
        };
        Self::new(cfa, offset, saved_fp)?.with_top(-top as usize)
    }
}

/// The offset in an expression that is just `fp + offset`, or with `loaded` the word there.
fn fp_relative(fde: &Fde, expression: &UnwindExpression<usize>, loaded: bool) -> Option<i64> {
    let expression = expression.get(&fde.section.frames).ok()?;
    let mut operations = expression.operations(fde.description.cie().encoding());
    let Operation::RegisterOffset {
        register, offset, ..
    } = operations.next().ok()??
    else {
        return None;
    };
    let loads = loaded && matches!(operations.next(), Ok(Some(Operation::Deref { .. })));
    let ends = matches!(operations.next(), Ok(None));
    (usize::from(register.0) == FP && loads == loaded && ends).then_some(offset)
}

const SET_BITS: u32 = 14;

/// A two-way set-associative cache of rules, by address.
///
/// An entry is one word, so that it is read and written atomically: the rule in the low half, and a
/// tag in the high half. The set is chosen from the lowest 14 bits that tell call sites apart, and the
/// tag is the bits above those, so the two together identify the call site.
static CACHE: [[AtomicU64; 2]; 1 << SET_BITS] =
    [const { [const { AtomicU64::new(0) }; 2] }; 1 << SET_BITS];

/// The sets that the latest rules went into.
static LATEST: [AtomicU16; 1024] = [const { AtomicU16::new(0) }; 1024];

fn set_and_tag(address: usize) -> (usize, u64) {
    let tag = address >> (SET_BITS + CALL_SITE_SHIFT);
    ((address >> CALL_SITE_SHIFT ^ tag) % CACHE.len(), tag as u64)
}

#[inline(always)]
pub fn lookup(address: usize, side_stack: &mut SideStack) -> Rule {
    let (set, tag) = set_and_tag(address);
    let mut entries = CACHE[set].iter().map(|way| way.load(Relaxed));
    match entries.find(|&entry| entry >> 32 == tag && entry != 0) {
        Some(entry) => Rule(entry as u32),
        None => learn(address, side_stack),
    }
}

#[cold]
#[inline(never)]
fn learn(address: usize, side_stack: &mut SideStack) -> Rule {
    let (set, tag) = set_and_tag(address);
    let ways = &CACHE[set];
    let mut rule = Rule::only(Cfa::Unknown);
    if jit::has_any() || loader::locate(address).is_some() {
        side_stack.run(&mut || rule = work_out(address));
    }
    // Unknown code may be given tables later, or be replaced without notice.
    if rule.cfa() != Cfa::Unknown {
        LATEST[RULES.fetch_add(1, Relaxed) % LATEST.len()].store(set as u16, Relaxed);
        ways[1].store(ways[0].load(Relaxed), Relaxed);
        ways[0].store(tag << 32 | u64::from(rule.0), Relaxed);
    }
    rule
}

#[cold]
#[inline(never)]
fn work_out(address: usize) -> Rule {
    let object = loader::locate(address);
    let role = object.map(|object| modules::note(object).role);
    if is_bare_signal_return(address + 1, &StackReader::for_code()) {
        return Rule::only(Cfa::Complex);
    }
    let Some(fde) = jit::fde_covering(address, object) else {
        // The code that calls constructors, and that which starts a coroutine, have no tables.
        let is_start = matches!(role, Some(Role::Loader | Role::Runtime));
        return Rule::only(if is_start { Cfa::None } else { Cfa::Unknown });
    };
    let shift = request_stack_shift(address + 1) as i64;
    let rule = fde.with_row(address, |row| Rule::from_row(&fde, row, shift));
    rule.map_or(Rule::only(Cfa::Unknown), |rule| {
        rule.unwrap_or(Rule::only(Cfa::Complex))
    })
}

/// None of the first `since` rules that were cached is for this code.
pub fn forget(code: Span, since: usize) {
    let tags = set_and_tag(code.start).1..=set_and_tag(code.end).1;
    let forget = |set: &[AtomicU64; 2]| {
        let doomed = set
            .iter()
            .filter(|way| tags.contains(&(way.load(Relaxed) >> 32)));
        doomed.for_each(|way| way.store(0, Relaxed));
    };
    // Half of the log is left to what other threads add meanwhile.
    match since..RULES.load(Relaxed) {
        later if later.len() > LATEST.len() / 2 => CACHE.iter().for_each(forget),
        later => later.for_each(|number| {
            forget(&CACHE[usize::from(LATEST[number % LATEST.len()].load(Relaxed))])
        }),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sys::arch::RETURN_COLUMN;
    use crate::sys::testing::seeded;
    use proptest::prelude::*;

    fn rule(instructions: &[u8], offset: usize) -> Option<(Cfa, isize, SavedFp)> {
        let fde = Fde::with_instructions(instructions);
        let rule = fde.with_row(Fde::TEST_FUNCTION + offset, |row| {
            Rule::from_row(&fde, row, 0)
        });
        rule.unwrap()
            .map(|rule| (rule.cfa(), rule.offset(), rule.saved_fp()))
    }

    /// DWARF's instructions: the register is saved so many words below the CFA, and it is the CFA's base.
    fn saved(register: usize, words: u8) -> [u8; 2] {
        [0x80 | register as u8, words]
    }
    const FROM_FP: [u8; 2] = [0x0d, FP as u8];

    #[test]
    fn the_rule_changes_with_each_instruction_of_a_prologue() {
        // The frame pointer is pushed (1 byte), and then set (3 bytes).
        let prologue = &[&b"\x41\x0e\x10"[..], &saved(FP, 2), b"\x43", &FROM_FP].concat();
        assert_eq!(rule(prologue, 0), Some((Cfa::Sp, 8, SavedFp::Unchanged)));
        assert_eq!(rule(prologue, 1), Some((Cfa::Sp, 16, SavedFp::BelowTop(2))));
        assert_eq!(rule(prologue, 4), Some((Cfa::Fp, 16, SavedFp::BelowTop(2))));
    }

    #[test]
    fn a_realigned_frame_and_the_outermost_one_have_rules() {
        // CFA = *(fp - 8), and the caller's fp is at *fp.
        let (fp, from_fp) = (FP as u8, 0x70 + FP as u8);
        let realigned = [0x0f, 3, from_fp, 0x78, 0x06, 0x10, fp, 2, from_fp, 0];
        assert_eq!(rule(&realigned, 0), Some((Cfa::AtFp, -8, SavedFp::AtFp)));
        // The return address is undefined.
        assert_eq!(rule(&[0x07, RETURN_COLUMN as u8], 0).unwrap().0, Cfa::None);
    }

    #[test]
    fn a_frame_that_needs_another_register_has_none() {
        // CFA = register 3 + 32
        assert_eq!(rule(b"\x0c\x03\x20", 0), None);
    }

    #[test]
    fn with_a_link_register_the_return_address_may_lie_near_either_end_of_a_frame() {
        // CFA = sp + 96, with the frame pointer and the return address at the bottom.
        let at_bottom = [[0x0e, 96], saved(FP, 12), saved(RETURN_COLUMN, 11)].concat();
        let expected = (Cfa::Sp, 96, SavedFp::BelowTop(2));
        assert_eq!(rule(&at_bottom, 0), HAS_LINK_REGISTER.then_some(expected));
        let large = Rule::new(Cfa::Sp, 80_000, SavedFp::Unchanged).unwrap();
        for (depth, fits) in [
            (0, true),
            (64, HAS_LINK_REGISTER),
            (79_984, HAS_LINK_REGISTER),
            (40_000, false),
        ] {
            assert_eq!(
                large.with_top(depth).map(Rule::top_depth),
                fits.then_some(depth)
            );
        }
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn a_rule_is_packed_whole_or_not_at_all(quarters in -1_i64 << 23..1 << 23, words in 0..200_usize) {
            let (offset, saved_fp) = (quarters * 4, SavedFp::BelowTop(words));
            let limit = 4 << (u32::BITS - Rule::OFFSET_SHIFT);
            let fits = offset % 8 == 0 && (-limit..limit).contains(&offset) && (1..Rule::FP_AT_FP as usize).contains(&words);
            let unpacked = Rule::new(Cfa::Fp, offset, saved_fp).map(|rule| (rule.cfa(), rule.offset() as i64, rule.saved_fp()));
            prop_assert_eq!(unpacked, fits.then_some((Cfa::Fp, offset, saved_fp)));
        }
    }
}
