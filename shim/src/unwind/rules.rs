//! How to step out of the frame at an address, in a form small enough to cache in one word.
//! A hit takes no lock. May run inside malloc.

use super::cfi::{Entry, Row};
use super::jit;
use super::modules::{self, Role};
use super::side_stack::SideStack;
use crate::sys::arch::{FP, PC, SP};
use crate::sys::{Span, WORD, loader};
use gimli::{CfaRule, Operation, RegisterRule, UnwindExpression};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

/// Where the frame's address (the caller's stack pointer) comes from. The return address lies
/// just below it.
#[derive(Clone, Copy, Eq, PartialEq)]
pub enum Base {
    /// sp + offset
    Sp = 1,
    /// fp + offset
    Fp,
    /// The word at fp + offset, in a frame that realigned the stack.
    AtFp,
    /// This is the outermost frame.
    None,
    /// Only a walk with every register can tell.
    Complex,
    /// No table covers this address.
    Unknown,
}

#[derive(Clone, Copy, Eq, PartialEq)]
pub enum SavedFp {
    Unchanged,
    /// This many words below the frame's address.
    BelowFrame(usize),
    /// Where the frame pointer itself points.
    AtFp,
}

/// From the lowest bit: the base (3 bits), the saved frame pointer (7), the offset in words (22).
#[derive(Clone, Copy)]
pub struct Rule(u32);

impl Rule {
    const FP_AT_FP: u32 = 0x7f;

    pub const FRAME_POINTER_CHAIN: Self = Self(Base::Fp as u32 | 2 << 3 | 2 << 10);

    fn only(base: Base) -> Self {
        Self(base as u32)
    }

    fn new(base: Base, offset: i64, saved_fp: SavedFp) -> Option<Self> {
        let fp = match saved_fp {
            SavedFp::Unchanged => 0,
            SavedFp::BelowFrame(words @ 1..0x7f) => words as u32,
            SavedFp::BelowFrame(_) => return None,
            SavedFp::AtFp => Self::FP_AT_FP,
        };
        let rule = Self(base as u32 | fp << 3 | ((offset / WORD as i64) as u32) << 10);
        (rule.offset() as i64 == offset).then_some(rule)
    }

    #[inline]
    pub fn base(self) -> Base {
        match self.0 & 7 {
            1 => Base::Sp,
            2 => Base::Fp,
            3 => Base::AtFp,
            4 => Base::None,
            5 => Base::Complex,
            _ => Base::Unknown,
        }
    }

    #[inline]
    pub fn offset(self) -> isize {
        (self.0 as i32 >> 10) as isize * WORD as isize
    }

    #[inline]
    pub fn saved_fp(self) -> SavedFp {
        match self.0 >> 3 & 0x7f {
            0 => SavedFp::Unchanged,
            Self::FP_AT_FP => SavedFp::AtFp,
            words => SavedFp::BelowFrame(words as usize),
        }
    }

    fn from_row(entry: &Entry, row: &Row) -> Option<Self> {
        let rule_for = |register| row.register(gimli::Register(register as u16));
        match rule_for(PC)? {
            RegisterRule::Undefined => return Some(Self::only(Base::None)),
            RegisterRule::Offset(-8) if !entry.is_signal_frame() && rule_for(SP).is_none() => {}
            _ => return None,
        }
        let (base, offset) = match row.cfa() {
            CfaRule::RegisterAndOffset { register, offset } => match register.0.into() {
                SP => (Base::Sp, *offset),
                FP => (Base::Fp, *offset),
                _ => return None,
            },
            CfaRule::Expression(expression) => (Base::AtFp, fp_relative(entry, expression, true)?),
        };
        let saved_fp = match rule_for(FP) {
            None | Some(RegisterRule::SameValue | RegisterRule::Undefined) => SavedFp::Unchanged,
            Some(RegisterRule::Offset(offset @ ..0)) if offset % WORD as i64 == 0 => {
                SavedFp::BelowFrame(-offset as usize / WORD)
            }
            Some(RegisterRule::Expression(expression)) if base != Base::Sp => {
                (fp_relative(entry, &expression, false)? == 0).then_some(SavedFp::AtFp)?
            }
            _ => return None,
        };
        Self::new(base, offset, saved_fp)
    }
}

/// The offset in an expression that is just `fp + offset`, or with `loaded` the word there.
fn fp_relative(entry: &Entry, expression: &UnwindExpression<usize>, loaded: bool) -> Option<i64> {
    let expression = expression.get(&entry.section.frames).ok()?;
    let mut operations = expression.operations(entry.description.cie().encoding());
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

/// Two ways a set. An entry is the rule below the address's bits that its set does not imply, so
/// that it is read and written whole.
static CACHE: [[AtomicU64; 2]; 1 << SET_BITS] =
    [const { [const { AtomicU64::new(0) }; 2] }; 1 << SET_BITS];

/// A call is at least two bytes long, so the lowest bit tells no two call sites apart.
fn set_and_tag(address: usize) -> (usize, u64) {
    let tag = address >> (SET_BITS + 1);
    ((address >> 1 ^ tag) % CACHE.len(), tag as u64)
}

#[inline]
pub fn lookup(address: usize, side_stack: &mut SideStack) -> Rule {
    let (set, tag) = set_and_tag(address);
    let ways = &CACHE[set];
    let mut entries = ways.iter().map(|way| way.load(Relaxed));
    if let Some(entry) = entries.find(|&entry| entry >> 32 == tag && entry != 0) {
        return Rule(entry as u32);
    }
    let mut rule = Rule::only(Base::Unknown);
    if jit::has_any() || loader::locate(address).is_some() {
        side_stack.run(&mut || rule = work_out(address));
    }
    // Unknown code may be given tables later, or be replaced without notice.
    if rule.base() != Base::Unknown {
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
    let Some(entry) = jit::entry_covering(address, object) else {
        // The code that calls constructors, and that which starts a coroutine, have no tables.
        let is_start = matches!(role, Some(Role::Loader | Role::Runtime));
        return Rule::only(if is_start { Base::None } else { Base::Unknown });
    };
    let rule = entry.with_row(address, |row| Rule::from_row(&entry, row));
    rule.map_or(Rule::only(Base::Unknown), |rule| {
        rule.unwrap_or(Rule::only(Base::Complex))
    })
}

pub fn forget(code: Span) {
    let tags = set_and_tag(code.start).1..=set_and_tag(code.end).1;
    for way in CACHE.as_flattened() {
        if tags.contains(&(way.load(Relaxed) >> 32)) {
            way.store(0, Relaxed);
        }
    }
}
