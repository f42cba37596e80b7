//! Walks a stack with every register, straight from the tables: through signal frames, the
//! loader's trampolines and any DWARF expression. Slow, and seldom needed. May run inside malloc
//! and in a check.

use super::cfi::{Bytes, Fde, Row};
use super::side_stack::SideStack;
use super::stack_reader::StackReader;
use super::trace::Trace;
use super::{budget, jit, modules};
use crate::glibc::loader;
use crate::sys::arch::{
    Caller, HAS_LINK_REGISTER, LEAST_PAGE, PC, RED_ZONE, Registers, SP, may_reach_below_sp,
    unsigned,
};
use crate::sys::memory::Memory;
use crate::sys::{Span, WORD};
use gimli::{
    CfaRule, Evaluation, EvaluationResult, Location, RegisterRule, UnwindExpression, Value,
};

#[derive(Clone)]
pub struct Cursor<M = StackReader> {
    pub registers: Registers,
    /// The program counter is an interrupted instruction, and not a return address.
    is_interrupted: bool,
    stack: M,
}

impl Cursor {
    /// The frames that `registers` describe must outlive the cursor.
    pub fn new(registers: Registers, thread_stack: Span) -> Self {
        Self {
            registers,
            is_interrupted: true,
            stack: StackReader::at_any(registers.sp(), thread_stack),
        }
    }
}

impl<M: Memory> Cursor<M> {
    /// An address inside the instruction that this frame is at.
    pub fn address(&self) -> usize {
        let pc = self.registers.pc();
        pc.wrapping_sub(usize::from(!self.is_interrupted))
    }

    /// After a step: whether it crossed a signal frame.
    pub fn is_interrupted(&self) -> bool {
        self.is_interrupted
    }

    /// Whether the interrupted function may be keeping something below the stack pointer. For a
    /// check only.
    pub fn may_use_red_zone(&self) -> bool {
        if RED_ZONE == 0 {
            return false;
        }
        let address = self.address();
        let Some(fde) = jit::fde_covering(address, loader::locate(address)) else {
            return true;
        };
        let start = fde.description.initial_address() as usize;
        let function = start..start.saturating_add(fde.description.len() as usize);
        // A function that makes calls keeps nothing there, and a call leaves its return address.
        let below = self.stack.word(self.registers.sp().wrapping_sub(WORD));
        let has_made_call = below.is_some_and(|word| word != start && function.contains(&word));
        !has_made_call
            && self
                .code(function)
                .is_none_or(|code| may_reach_below_sp(&code))
    }

    /// The bytes of a function that is short and can be read.
    fn code(&self, function: Span) -> Option<Vec<u8>> {
        (function.len() <= LEAST_PAGE).then_some(())?;
        let skipped = function.start % WORD;
        let mut bytes = Vec::new();
        for address in (function.start - skipped..function.end).step_by(WORD) {
            bytes.extend(self.stack.word(address)?.to_ne_bytes());
        }
        Some(bytes[skipped..][..function.len()].to_vec())
    }

    /// Moves to the caller's frame, if there is one.
    pub fn step(&mut self) -> Option<()> {
        if let Some(interrupted) = self.registers.beyond_bare_signal_return(&self.stack) {
            (self.registers, self.is_interrupted) = (interrupted, true);
            return Some(());
        }
        let address = self.address();
        let fde = jit::fde_covering(address, loader::locate(address))?;
        self.registers = fde.with_row(address, |row| self.apply(&fde, row))??;
        self.is_interrupted = fde.is_signal_frame();
        Some(())
    }

    /// A call through a bad pointer faults where there are no tables, with its return address still
    /// where the call left it. Moves to that call, if the address lies in code that has tables.
    pub fn undo_wild_call(&mut self) -> Option<()> {
        let has_tables = |address| jit::fde_covering(address, loader::locate(address)).is_some();
        (self.is_interrupted && !has_tables(self.address())).then_some(())?;
        let (return_address, sp) = self.registers.on_entry(&self.stack)?;
        has_tables(return_address.wrapping_sub(1)).then_some(())?;
        (self.registers.0[PC], self.registers.0[SP]) = (return_address, sp);
        self.is_interrupted = false;
        Some(())
    }

    fn register(&self, register: gimli::Register) -> Option<usize> {
        Registers::index_of(register.0).map(|index| self.registers.0[index])
    }

    fn apply(&self, fde: &Fde, row: &Row) -> Option<Registers> {
        let cfa = match row.cfa() {
            CfaRule::RegisterAndOffset { register, offset } => {
                self.register(*register)?.wrapping_add(*offset as usize)
            }
            CfaRule::Expression(expression) => self.evaluate(fde, expression, None)?,
        };
        let mut outer = self.registers;
        (outer.0[SP], outer.0[PC]) = (cfa, 0);
        for (register, rule) in row.registers() {
            if let Some(index) = Registers::index_of(register.0) {
                outer.0[index] = self.recover(fde, *register, rule, cfa).unwrap_or(0);
            }
        }
        if HAS_LINK_REGISTER {
            let column = fde.return_column();
            let link = unsigned(outer.0[Registers::index_of(column.0)?]);
            // A call has overwritten a link register that was not saved, unless it was a request's.
            if self.is_interrupted || row.register(column).is_some() || link != self.registers.pc()
            {
                outer.0[PC] = link;
            }
        }
        (outer.pc() != 0).then_some(outer)
    }

    fn recover(
        &self,
        fde: &Fde,
        register: gimli::Register,
        rule: &RegisterRule<usize>,
        cfa: usize,
    ) -> Option<usize> {
        match rule {
            RegisterRule::SameValue => self.register(register),
            RegisterRule::Register(other) => self.register(*other),
            RegisterRule::Offset(offset) => self.stack.word(cfa.wrapping_add(*offset as usize)),
            RegisterRule::ValOffset(offset) => Some(cfa.wrapping_add(*offset as usize)),
            RegisterRule::Expression(expression) => {
                let address = self.evaluate(fde, expression, Some(cfa))?;
                self.stack.word(address)
            }
            RegisterRule::ValExpression(expression) => self.evaluate(fde, expression, Some(cfa)),
            _ => None,
        }
    }

    #[inline(never)]
    fn evaluate(
        &self,
        fde: &Fde,
        expression: &UnwindExpression<usize>,
        initial: Option<usize>,
    ) -> Option<usize> {
        let code = expression.get(&fde.section.frames).ok()?.0;
        let mut machine = Evaluation::<Bytes>::new(code, fde.description.cie().encoding());
        machine.set_max_iterations(1000);
        if let Some(value) = initial {
            machine.set_initial_value(value as u64);
        }
        let mut state = machine.evaluate();
        loop {
            state = match state.ok()? {
                EvaluationResult::Complete => break,
                EvaluationResult::RequiresRegister { register, .. } => {
                    machine.resume_with_register(Value::Generic(self.register(register)? as u64))
                }
                EvaluationResult::RequiresMemory {
                    address, size: 8, ..
                } => machine
                    .resume_with_memory(Value::Generic(self.stack.word(address as _)? as u64)),
                _ => return None,
            };
        }
        match machine.as_result().first()?.location {
            Location::Address { address } => Some(address as usize),
            _ => None,
        }
    }
}

/// Starts in its own frame, since only there are all registers known, and climbs out of the shim.
#[cold]
#[inline(never)]
pub fn walk(caller: Caller, stack: Span, trace: &mut Trace, side_stack: &mut SideStack) {
    trace.restart(caller, false);
    let mut cursor = Cursor::new(Registers::capture(), stack);
    side_stack.run(&mut || climb(&mut cursor, caller, trace));
}

fn climb(cursor: &mut Cursor, caller: Caller, trace: &mut Trace) {
    while cursor.registers.sp() <= caller.base() {
        if cursor.step().is_none() {
            return;
        }
    }
    while trace.frame_count() < budget::depth(caller.pc())
        && cursor.step().is_some()
        && trace.push_frame(0, cursor.address().wrapping_add(1))
    {
        modules::note_at(cursor.address());
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sys::arch::FP;
    use crate::sys::testing::Array;

    #[test]
    fn a_step_restores_the_registers_that_the_frame_saved() {
        const BASE: usize = 3;
        // CFA = register 3 + 32, with the caller's at CFA - 24 and its frame pointer at CFA - 16.
        let fde = Fde::with_instructions(&[0x0c, 3, 32, 0x83, 3, 0x80 | FP as u8, 2]);
        let stack = Array {
            start: 0x8000,
            words: vec![0, 0xb0b0, 0xf0f0, 0x4000],
        };
        let mut registers = Registers::default();
        registers.0[BASE] = 0x8000;
        let cursor = Cursor {
            registers,
            is_interrupted: true,
            stack,
        };
        let outer = fde
            .with_row(Fde::TEST_FUNCTION, |row| cursor.apply(&fde, row))
            .flatten()
            .unwrap();
        assert_eq!(
            [SP, PC, FP, BASE].map(|register| outer.0[register]),
            [0x8020, 0x4000, 0xf0f0, 0xb0b0]
        );
    }
}
