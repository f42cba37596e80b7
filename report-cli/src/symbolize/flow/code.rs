//! The binary whose code is read.

use super::instruction::{Instruction, Processor, Target};

/// How many instructions are followed from one call before the search gives up.
pub const MAX_STEPS: usize = 20_000;

/// What the analysis needs to know of a binary.
pub trait Code {
    fn processor(&self) -> &'static dyn Processor;

    /// From `address` to the end of its segment.
    fn bytes_at(&self, address: u64) -> &[u8];

    /// The symbol of the function that a call or a jump goes to, if it goes to the start of one.
    fn name_of(&self, target: Target) -> Option<&'static str>;

    /// Where the function that begins at `start` ends, if one does.
    fn end_of_function(&self, start: u64) -> Option<u64>;

    fn is_release(&self, symbol: &str) -> bool;

    fn is_in_inlined_release(&self, address: u64) -> bool;
}

pub fn decode(code: &dyn Code, address: u64) -> Option<Instruction> {
    code.processor()
        .instruction_at(&|address| code.bytes_at(address), address)
}
