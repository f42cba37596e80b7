//! What is known of the registers and the stack frame at one instruction.

use std::collections::BTreeMap;

/// A calling convention, by the numbers of the general registers.
pub struct Convention {
    /// The first six integer arguments, and then any register for the address of a large result.
    pub arguments: &'static [usize],
    pub result: usize,
    /// A bit for each register that a call may change.
    pub scratch: u32,
    pub stack_pointer: usize,
    pub frame_pointer: usize,
}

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
    pub(super) fn plus(self, distance: i64) -> Self {
        match self {
            Self::Parameter(number, offset) => {
                Self::Parameter(number, offset.wrapping_add(distance))
            }
            Self::Local(offset) => Self::Local(offset.wrapping_add(distance)),
            other => other,
        }
    }

    /// The address that has this as its base.
    pub(super) fn indexed(self, index: Option<Self>, distance: i64) -> Self {
        match (self, index) {
            (Self::Block, _) | (_, Some(Self::Block)) => Self::Block,
            (_, Some(_)) => Self::Field,
            (Self::Unknown, _) if distance != 0 => Self::Field,
            (base, _) => base.plus(distance),
        }
    }

    /// What is left of it in so many bytes. A size may be passed on in 32 bits, but an address is whole.
    pub(super) fn in_bytes(self, size: usize) -> Self {
        match size >= 8 || matches!(self, Self::Parameter(..)) {
            true => self,
            false => Self::Unknown,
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
    /// If it set the flags: whether by comparing the block with null.
    pub compares_with_null: Option<bool>,
}

#[derive(Clone)]
pub struct State {
    convention: &'static Convention,
    registers: [Value; 32],
    /// A bit for each vector register that has the block. Compilers store two pointers at once.
    vectors: u32,
    /// The frame's words whose values are known.
    slots: BTreeMap<i64, Value>,
}

impl State {
    pub fn at_entry(convention: &'static Convention) -> Self {
        let mut state = Self::unknown(convention);
        state.set(convention.frame_pointer, Value::Unknown);
        for (&register, number) in convention.arguments.iter().zip(0..) {
            state.set(register, Value::Parameter(number, 0));
        }
        state
    }

    /// For code that cannot be followed from its function's start. It is taken to have a frame
    /// pointer, at a distance that keeps its slots apart from those of the stack pointer.
    pub fn unknown(convention: &'static Convention) -> Self {
        let mut state = Self {
            convention,
            registers: [Value::Unknown; 32],
            vectors: 0,
            slots: BTreeMap::new(),
        };
        state.set(convention.stack_pointer, Value::Local(0));
        state.set(convention.frame_pointer, Value::Local(1 << 32));
        state
    }

    pub fn get(&self, register: usize) -> Value {
        self.registers[register]
    }

    pub fn set(&mut self, register: usize, value: Value) {
        self.registers[register] = value;
    }

    pub fn vector(&self, register: usize) -> Value {
        match self.vectors >> register & 1 {
            0 => Value::Unknown,
            _ => Value::Block,
        }
    }

    pub fn set_vector(&mut self, register: usize, value: Value) {
        self.vectors &= !(1 << register);
        self.vectors |= u32::from(value == Value::Block) << register;
    }

    pub fn argument(&self, number: u8) -> Value {
        let register = self.convention.arguments.get(usize::from(number));
        register.map_or(Value::Unknown, |&register| self.get(register))
    }

    pub fn result(&self) -> Value {
        self.get(self.convention.result)
    }

    /// `clobbers` has a bit for each register that the callee may change.
    pub fn return_from_call(&mut self, clobbers: u32) {
        self.vectors = 0;
        for (number, value) in self.registers.iter_mut().enumerate() {
            if clobbers & self.convention.scratch & 1 << number != 0 {
                *value = Value::Unknown;
            }
        }
    }

    pub fn set_result(&mut self, result: Value) {
        self.set(self.convention.result, result);
    }

    pub fn load(&self, address: Value) -> Value {
        match address {
            Value::Local(offset) => self.slots.get(&offset).copied().unwrap_or(Value::Unknown),
            _ => Value::Unknown,
        }
    }

    pub fn store(&mut self, address: Value, value: Value, effect: &mut Effect) {
        match address {
            Value::Local(offset) => self.set_slot(offset, value),
            Value::Block | Value::Younger => {}
            _ if value == Value::Block => effect.stores_at = Some(address),
            _ => {}
        }
    }

    pub fn set_slot(&mut self, offset: i64, value: Value) {
        match value {
            Value::Unknown | Value::Field => self.slots.remove(&offset),
            _ => self.slots.insert(offset, value),
        };
    }

    /// The registers, by number, and the slots that have the block.
    pub fn places_of_block(&self) -> (u32, Vec<i64>) {
        let registers = self.registers.iter().rev();
        let mask = registers.fold(0, |mask, &it| mask << 1 | u32::from(it == Value::Block));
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
}
