//! Finds the registers that a call may change. GCC keeps values in the caller-saved registers that
//! a function of the same file is known to leave alone.

use super::code::{Code, decode};
use iced_x86::{FlowControl, Instruction, InstructionInfoFactory, OpAccess};

const ALL: u16 = u16::MAX;
/// A longer function, or one with deeper calls, is sure to use nearly every register.
const MAX_BYTES: u64 = 512;
const MAX_DEPTH: u8 = 2;

/// A bit for each general register, by its number.
pub fn of_call(code: &dyn Code, call: &Instruction) -> u16 {
    of_function(code, call.near_branch_target(), MAX_DEPTH).unwrap_or(ALL)
}

fn of_function(code: &dyn Code, start: u64, depth: u8) -> Option<u16> {
    let end = code
        .end_of_function(start)
        .filter(|end| end - start <= MAX_BYTES)?;
    let (mut address, mut written, mut info) = (start, 0, InstructionInfoFactory::new());
    while address < end {
        let instruction = decode(code, address)?;
        let target = instruction.near_branch_target();
        match instruction.flow_control() {
            FlowControl::Next | FlowControl::Return => {}
            FlowControl::ConditionalBranch | FlowControl::UnconditionalBranch
                if (start..end).contains(&target) => {}
            _ => written |= of_function(code, target, depth.checked_sub(1)?)?,
        }
        for used in info.info(&instruction).used_registers() {
            if used.register().is_gpr()
                && !matches!(used.access(), OpAccess::Read | OpAccess::CondRead)
            {
                written |= 1 << used.register().full_register().number();
            }
        }
        address = instruction.next_ip();
    }
    Some(written)
}
