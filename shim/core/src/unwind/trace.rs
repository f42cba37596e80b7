//! The result of one walk: every word of the stack that the walk depended on. May run anywhere.

use crate::sys::WORD;
use crate::sys::arch::{ADDRESS_BITS, Caller, RELATIVE_PROBE};
use leakshim_schema::settings::MAX_DEPTH;

/// "The word at this offset from the hook's frame has this value."
///
/// A return address is compared without its signature, if it has one.
/// A saved frame pointer or CFA is *relative*:
/// it is compared as a distance from the hook's frame, so that the probe suits any thread.
/// The layout is the one that [`first_difference`](crate::sys::arch::first_difference) reads.
#[derive(Clone, Copy, Eq, PartialEq)]
#[repr(transparent)]
pub struct Probe(usize);

impl Probe {
    const RELATIVE: usize = RELATIVE_PROBE;
    const VALUE_SHIFT: u32 = u16::BITS;

    /// Ends a list. It always fails, since the caller's return address is not zero, so the loop
    /// that runs the probes needs no count.
    pub const END: Self = Self(Caller::PC_SLOT);

    #[inline(always)]
    pub fn slot(self) -> usize {
        usize::from(self.0 as u16) & !Self::RELATIVE
    }

    #[inline(always)]
    pub fn is_relative(self) -> bool {
        self.0 & Self::RELATIVE != 0
    }

    #[inline(always)]
    pub fn value(self) -> usize {
        (self.0 & !Self::RELATIVE) >> Self::VALUE_SHIFT
    }

    pub fn return_address(self) -> Option<usize> {
        (!self.is_relative()).then_some(self.value())
    }

    pub fn reads_same_word_as(self, other: Self) -> bool {
        (self.slot(), self.is_relative()) == (other.slot(), other.is_relative())
    }

    /// Keeps a return address without saying where it was found.
    pub fn unplaced(return_address: usize) -> Self {
        Self(return_address << Self::VALUE_SHIFT)
    }
}

/// A frame depends on at most its frame pointer, its CFA and its return address.
const CAPACITY: usize = 3 * MAX_DEPTH;

/// All zeroes are a valid, empty trace.
#[repr(C)]
pub struct Trace {
    base: usize,
    length: usize,
    frames: usize,
    /// The probes are all that the walk depended on, so passing them proves the same stack.
    pub is_repeatable: bool,
    /// How many frames came before the first step that had no unwind table.
    pub frames_before_guess: usize,
    probes: [Probe; CAPACITY],
}

impl Trace {
    #[cfg(test)]
    pub fn empty() -> Box<Self> {
        // SAFETY: all zeroes are valid.
        Box::new(unsafe { std::mem::zeroed() })
    }

    /// Starts with the caller's return address.
    pub fn restart(&mut self, caller: Caller, is_repeatable: bool) {
        (self.base, self.length, self.frames) = (caller.base(), 0, 0);
        (self.is_repeatable, self.frames_before_guess) = (is_repeatable, usize::MAX);
        self.push_frame(caller.base() + Caller::PC_SLOT * WORD, caller.pc());
    }

    pub fn probes(&self) -> &[Probe] {
        &self.probes[..self.length]
    }

    pub fn frame_count(&self) -> usize {
        self.frames
    }

    pub fn return_addresses(&self) -> impl Iterator<Item = usize> + Clone {
        self.probes()
            .iter()
            .filter_map(|probe| probe.return_address())
    }

    /// Adds a return address that was read at `address`. Returns false if it cannot be one.
    #[inline]
    pub fn push_frame(&mut self, address: usize, return_address: usize) -> bool {
        let plausible = return_address != 0 && return_address >> ADDRESS_BITS == 0;
        if plausible {
            self.frames += 1;
            self.push(address, return_address, 0);
        } else {
            self.is_repeatable = false;
        }
        plausible
    }

    /// Notes that the walk used `pointer`, an address in the stack that it read at `address`.
    #[inline]
    pub fn push_pointer(&mut self, address: usize, pointer: usize) {
        let distance = pointer.wrapping_sub(self.base);
        self.is_repeatable &= distance >> ADDRESS_BITS == 0;
        self.push(address, distance, Probe::RELATIVE);
    }

    #[inline]
    fn push(&mut self, address: usize, value: usize, flags: usize) {
        let offset = address.wrapping_sub(self.base);
        let slot = Probe(offset / WORD).slot();
        self.is_repeatable &= slot * WORD == offset;
        self.probes[self.length] = Probe(value << Probe::VALUE_SHIFT | flags | slot);
        self.length += 1;
    }

    /// Drops the outermost frames until `frames` are left.
    pub fn truncate(&mut self, frames: usize) {
        while self.frames > frames {
            self.length -= 1;
            self.frames -= usize::from(!self.probes[self.length].is_relative());
        }
    }
}
