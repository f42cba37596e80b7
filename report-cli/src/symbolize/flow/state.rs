//! What is known of the registers and the stack frame at one instruction, and how an x86-64
//! instruction changes that.

use iced_x86::{Instruction, InstructionInfoFactory, Mnemonic, OpAccess, OpKind, Register};
use std::collections::BTreeMap;

/// The registers of the first six integer arguments, in the System V calling convention.
const ARGUMENTS: [Register; 6] = [
    Register::RDI,
    Register::RSI,
    Register::RDX,
    Register::RCX,
    Register::R8,
    Register::R9,
];
const OTHER_SCRATCH: [Register; 3] = [Register::RAX, Register::R10, Register::R11];

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Value {
    Unknown,
    /// The function's own parameter with this number, plus a constant.
    Parameter(u8, i64),
    /// An address in the function's frame.
    Local(i64),
    /// The address of a global, or of a field of some other object.
    Field,
    /// A pointer to or into the block that is being followed.
    Block,
    /// Another block that was allocated after it, such as a child that points back to it.
    Younger,
}

impl Value {
    fn plus(self, distance: i64) -> Self {
        match self {
            Self::Parameter(number, offset) => {
                Self::Parameter(number, offset.wrapping_add(distance))
            }
            Self::Local(offset) => Self::Local(offset.wrapping_add(distance)),
            other => other,
        }
    }
}

/// What one instruction did with the block.
#[derive(Default)]
pub struct Effect {
    /// It read the pointer, if only to copy it.
    pub reads: bool,
    pub dereferences: bool,
    /// It wrote the pointer to this address, which is outside the frame and the block.
    pub stores_at: Option<Value>,
    pub compares_with_null: bool,
}

#[derive(Clone, PartialEq)]
pub struct State {
    registers: [Value; 16],
    /// A bit for each vector register that has the block. Compilers store two pointers at once.
    vectors: u32,
    /// The frame's words whose values are known.
    slots: BTreeMap<i64, Value>,
}

impl State {
    pub fn at_entry() -> Self {
        let mut state = Self::unknown();
        state.set(Register::RBP, Value::Unknown);
        for (register, number) in ARGUMENTS.into_iter().zip(0..) {
            state.set(register, Value::Parameter(number, 0));
        }
        state
    }

    /// For code that cannot be followed from its function's start. `rbp` is taken for a frame
    /// pointer, at a distance that keeps its slots apart from those of `rsp`.
    pub fn unknown() -> Self {
        let mut state = Self {
            registers: [Value::Unknown; 16],
            vectors: 0,
            slots: BTreeMap::new(),
        };
        state.set(Register::RSP, Value::Local(0));
        state.set(Register::RBP, Value::Local(1 << 32));
        state
    }

    fn get(&self, register: Register) -> Value {
        if register.is_vector_register() && self.vectors >> register.number() & 1 == 1 {
            return Value::Block;
        }
        let value = register
            .is_gpr()
            .then(|| self.registers[register.full_register().number()]);
        // A size may be passed on in 32 bits, but an address is whole.
        let is_kept = |value: &Value| register.is_gpr64() || matches!(value, Value::Parameter(..));
        value.filter(is_kept).unwrap_or(Value::Unknown)
    }

    fn set(&mut self, register: Register, value: Value) {
        if register.is_gpr() {
            self.registers[register.full_register().number()] = value;
        } else if register.is_vector_register() {
            self.vectors &= !(1 << register.number());
            self.vectors |= u32::from(value == Value::Block) << register.number();
        }
    }

    pub fn argument(&self, number: u8) -> Value {
        self.get(ARGUMENTS[usize::from(number)])
    }

    pub fn result(&self) -> Value {
        self.get(Register::RAX)
    }

    /// `clobbers` has a bit for each register that the callee may change.
    pub fn return_from_call(&mut self, clobbers: u16) {
        self.vectors = 0;
        for register in ARGUMENTS.into_iter().chain(OTHER_SCRATCH) {
            if clobbers & 1 << register.number() != 0 {
                self.set(register, Value::Unknown);
            }
        }
    }

    pub fn set_result(&mut self, result: Value) {
        self.set(Register::RAX, result);
    }

    pub fn set_slot(&mut self, offset: i64, value: Value) {
        match value {
            Value::Unknown | Value::Field => self.slots.remove(&offset),
            _ => self.slots.insert(offset, value),
        };
    }

    /// The registers, by number, and the slots that have the block.
    pub fn places_of_block(&self) -> (u16, Vec<i64>) {
        let registers = self.registers.iter().rev();
        let mask = registers.fold(0, |mask, &it| mask << 1 | u16::from(it == Value::Block));
        let slots = self.slots.iter().filter(|(_, it)| **it == Value::Block);
        (mask, slots.map(|(&offset, _)| offset).collect())
    }

    /// Keeps only what `other` agrees with. Returns whether anything was lost.
    pub fn meet(&mut self, other: &Self) -> bool {
        let (registers, slots) = (self.registers, self.slots.len());
        for (ours, theirs) in self.registers.iter_mut().zip(other.registers) {
            if *ours != theirs {
                *ours = Value::Unknown;
            }
        }
        self.slots
            .retain(|offset, it| other.slots.get(offset) == Some(it));
        (registers, slots) != (self.registers, self.slots.len())
    }

    /// The address in the instruction's memory operand.
    fn address(&self, instruction: &Instruction) -> Value {
        let [base, index] = [instruction.memory_base(), instruction.memory_index()];
        let distance = instruction.memory_displacement64() as i64;
        match (self.get(base), self.get(index)) {
            (Value::Block, _) | (_, Value::Block) => Value::Block,
            _ if index != Register::None => Value::Field,
            (Value::Unknown, _) if distance != 0 => Value::Field,
            (base, _) => base.plus(distance),
        }
    }

    fn operand(&self, instruction: &Instruction, number: u32) -> Value {
        match instruction.op_kind(number) {
            OpKind::Register => self.get(instruction.op_register(number)),
            OpKind::Memory => match self.address(instruction) {
                Value::Local(offset) => self.load(offset, instruction.memory_size().size()),
                _ => Value::Unknown,
            },
            _ => Value::Unknown,
        }
    }

    fn load(&self, offset: i64, size: usize) -> Value {
        let is_kept = |value: &Value| size >= 8 || matches!(value, Value::Parameter(..));
        self.slots
            .get(&offset)
            .copied()
            .filter(is_kept)
            .unwrap_or(Value::Unknown)
    }

    fn write_first_operand(
        &mut self,
        instruction: &Instruction,
        value: Value,
        effect: &mut Effect,
    ) {
        let is_block = value == Value::Block;
        if instruction.op0_kind() != OpKind::Register {
            match self.address(instruction) {
                Value::Local(offset) => self.set_slot(offset, value),
                Value::Block | Value::Younger => {}
                address => effect.stores_at = is_block.then_some(address),
            }
        } else {
            self.set(instruction.op0_register(), value);
        }
    }

    fn move_stack_pointer(&mut self, distance: i64) -> Value {
        let moved = self.get(Register::RSP).plus(distance);
        self.set(Register::RSP, moved);
        moved
    }

    /// For any instruction but a call.
    pub fn step(&mut self, instruction: &Instruction, info: &mut InstructionInfoFactory) -> Effect {
        use Mnemonic::*;
        let (info, mnemonic) = (info.info(instruction), instruction.mnemonic());
        let operands = || 0..instruction.op_count();
        let is_read = |&number: &u32| info.op_access(number) != OpAccess::Write;
        let has_memory = operands().any(|number| instruction.op_kind(number) == OpKind::Memory);
        let is_inside = has_memory && self.address(instruction) == Value::Block;
        let mut sources = operands()
            .filter(is_read)
            .map(|it| self.operand(instruction, it));
        let mut effect = Effect {
            reads: is_inside || sources.any(|value| value == Value::Block),
            dereferences: is_inside && !matches!(mnemonic, Lea | Nop),
            ..Effect::default()
        };
        let [first, second] = [0, 1].map(|number| match number < instruction.op_count() {
            true => self.operand(instruction, number),
            false => Value::Unknown,
        });
        let constant = instruction.try_immediate(1).ok().map(|it| it as i64);
        let has_block = first == Value::Block || second == Value::Block;
        let result = match (mnemonic, constant) {
            (Mov | Movq | Vmovq | Movsxd, _) => second,
            (Movups | Movaps | Movdqu | Movdqa | Vmovups | Vmovaps | Vmovdqu | Vmovdqa, _) => {
                second
            }
            (Punpcklqdq | Vpunpcklqdq | Pinsrq | Vpinsrq | Movhps, _)
                if effect.reads && !is_inside =>
            {
                Value::Block
            }
            (Lea, _) => self.address(instruction),
            (Add, Some(distance)) => first.plus(distance),
            (Sub, Some(distance)) => first.plus(distance.wrapping_neg()),
            // Aligning the stack or a block, or stepping over a header.
            (And, Some(..0)) => first,
            (Add, None) if has_block => Value::Block,
            (Test | Cmp, _) => {
                let is_null_test = constant == Some(0) || mnemonic == Test && second == first;
                effect.compares_with_null = first == Value::Block && is_null_test;
                return effect;
            }
            (Push, _) => {
                if let Value::Local(offset) = self.move_stack_pointer(-8) {
                    self.set_slot(offset, first);
                }
                return effect;
            }
            (Pop, _) => match self.move_stack_pointer(8) {
                Value::Local(offset) => self.load(offset.wrapping_sub(8), 8),
                _ => Value::Unknown,
            },
            _ => {
                for used in info.used_registers() {
                    if !matches!(used.access(), OpAccess::Read | OpAccess::CondRead) {
                        self.set(used.register(), Value::Unknown);
                    }
                }
                if !has_memory || info.op0_access() != OpAccess::Write {
                    return effect;
                }
                Value::Unknown
            }
        };
        self.write_first_operand(instruction, result, &mut effect);
        effect
    }
}
