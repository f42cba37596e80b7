//! Finds the registers that a call may change. GCC keeps values in the caller-saved registers that
//! a function of the same file is known to leave alone.

use super::code::{Code, decode};
use super::instruction::{Control, Target};

/// A longer function, or one with deeper calls, is sure to use nearly every register.
const MAX_BYTES: u64 = 512;
const MAX_DEPTH: u8 = 2;

/// A bit for each general register, by its number.
pub fn of_call(code: &dyn Code, target: Target) -> u32 {
    of_function(code, target, MAX_DEPTH).unwrap_or(u32::MAX)
}

fn of_function(code: &dyn Code, target: Target, depth: u8) -> Option<u32> {
    let Target::Address(start) = target else {
        return None;
    };
    let end = code
        .end_of_function(start)
        .filter(|end| end - start <= MAX_BYTES)?;
    let (mut address, mut written) = (start, 0);
    while address < end {
        let instruction = decode(code, address)?;
        let callee = match instruction.control {
            Control::Next | Control::Choice(_) | Control::Return => None,
            Control::Branch(_, to) | Control::Jump(Target::Address(to)) => {
                (!(start..end).contains(&to)).then_some(Target::Address(to))
            }
            Control::Call(target) | Control::Jump(target) => Some(target),
            Control::Trap => Some(Target::Unknown),
        };
        if let Some(callee) = callee {
            written |= of_function(code, callee, depth.checked_sub(1)?)?;
        }
        written |= instruction.operation.written();
        address = instruction.next;
    }
    Some(written)
}
