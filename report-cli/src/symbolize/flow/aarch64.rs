//! Decodes aarch64, and follows its instructions.
//!
//! Only those that can move a pointer are told apart. Any other overwrites its result register, which
//! is in the same bits throughout. The groups and the fields are named as in Arm's manual.

use super::instruction::{Condition, Control, Instruction, Operation, Processor, Target};
use super::state::{Convention, Effect, State, Value};

/// As a base or in an addition this is the stack pointer. Elsewhere it reads as zero.
const SP: usize = 31;
const BTI_C: u32 = 0xd503_245f;
/// A frame too large for an immediate is taken to have this size, as constants are not followed.
const LARGE_FRAME: i64 = 1 << 24;

const CONVENTION: Convention = Convention {
    arguments: &[0, 1, 2, 3, 4, 5, 8],
    result: 0,
    scratch: 1 << 30 | ((1 << 19) - 1),
    stack_pointer: SP,
    frame_pointer: 29,
};

pub struct Aarch64;

impl Processor for Aarch64 {
    fn convention(&self) -> &'static Convention {
        &CONVENTION
    }

    fn decode(&self, bytes: &[u8], address: u64) -> Option<Instruction> {
        let word = words(bytes).next()?;
        Some(Instruction {
            next: address.wrapping_add(4),
            control: word.control(address),
            operation: Box::new(word),
        })
    }

    fn call_before(&self, code_at: &dyn Fn(u64) -> &'static [u8], next: u64) -> Target {
        let call = self.instruction_at(code_at, next.wrapping_sub(4));
        match call.map(|it| it.control) {
            Some(Control::Call(target)) => target,
            _ => Target::Unknown,
        }
    }

    /// With `-fno-plt` the register is loaded from the GOT, and the arguments may be set after that.
    fn register_target<'a>(&self, code_at: &dyn Fn(u64) -> &'a [u8], address: u64) -> Target {
        let word_at = |address| words(code_at(address)).next();
        let find = || {
            let [_, register, _] = word_at(address)?.registers();
            let earlier = (1..=8).map(|count| address.wrapping_sub(4 * count));
            let (at, load) = earlier
                .map_while(|at| Some((at, word_at(at)?)))
                .take_while(|&(at, word)| matches!(word.control(at), Control::Next))
                .find(|(_, word)| word.written() >> register & 1 != 0)?;
            let at = at.wrapping_sub(4);
            slot_loaded(word_at(at)?, load, at)
        };
        find().unwrap_or(Target::Unknown)
    }

    fn forwards_to(&self, bytes: &[u8], address: u64) -> Target {
        let mut code = words(bytes).peekable();
        let skipped = code.next_if(|word| word.0 == BTI_C).map_or(0, |_| 4);
        let address = address.wrapping_add(skipped);
        let (first, second) = (code.next(), code.next());
        // A stub of the PLT loads x17.
        let loaded = first.zip(second.filter(|load| load.registers()[0] == 17));
        let slot = loaded.and_then(|(page, load)| slot_loaded(page, load, address));
        slot.unwrap_or_else(|| match first.map(|first| first.control(address)) {
            Some(Control::Jump(target)) => target,
            _ => Target::Unknown,
        })
    }
}

/// What `adrp xN, page` at `address` and then `ldr xM, [xN, offset]` read.
fn slot_loaded(page: Word, load: Word, address: u64) -> Option<Target> {
    let is_pair = page.is(0x9f00_0000, 0x9000_0000)
        && load.is(0xffc0_0000, 0xf940_0000)
        && page.registers()[0] == load.registers()[1];
    let pages = page.signed(5, 19) << 2 | i64::from(page.bits(29, 2));
    let offset = (pages << 12) + i64::from(load.bits(10, 12)) * 8;
    is_pair.then(|| Target::Slot((address & !0xfff).wrapping_add_signed(offset)))
}

fn words(bytes: &[u8]) -> impl Iterator<Item = Word> {
    let (chunks, _) = bytes.as_chunks();
    chunks.iter().map(|&chunk| Word(u32::from_le_bytes(chunk)))
}

#[derive(Clone, Copy)]
struct Word(u32);

/// A load or a store, of one register or of two.
struct Transfer {
    is_load: bool,
    is_vector: bool,
    is_pair: bool,
    /// Of each register, in bytes.
    size: usize,
    index: Option<usize>,
    /// What is added to the base for the access, and what stays added to it.
    offset: i64,
    writeback: i64,
}

impl Word {
    fn is(self, mask: u32, value: u32) -> bool {
        self.0 & mask == value
    }

    fn bits(self, lowest: u32, count: u32) -> u32 {
        self.0 >> lowest & ((1 << count) - 1)
    }

    fn bit(self, number: u32) -> bool {
        self.bits(number, 1) == 1
    }

    fn signed(self, lowest: u32, count: u32) -> i64 {
        i64::from((self.0 << (32 - lowest - count)) as i32 >> (32 - count))
    }

    /// Rd or Rt, Rn, and Rm.
    fn registers(self) -> [usize; 3] {
        [0, 5, 16].map(|lowest| self.bits(lowest, 5) as usize)
    }

    /// Of the operands of an instruction that computes.
    fn width(self) -> usize {
        if self.bit(31) { 8 } else { 4 }
    }

    fn is_select(self) -> bool {
        self.is(0x3fe0_0800, 0x1a80_0000)
    }

    fn control(self, address: u64) -> Control {
        let to = |lowest, count| address.wrapping_add_signed(self.signed(lowest, count) * 4);
        let condition = |code| match code {
            0 | 1 => Condition::Equal(code == 0),
            _ => Condition::Other,
        };
        match self.0 >> 24 {
            0x14..=0x17 => Control::Jump(Target::Address(to(0, 26))),
            0x94..=0x97 => Control::Call(Target::Address(to(0, 26))),
            0x54 => Control::Branch(condition(self.bits(0, 4)), to(5, 19)),
            // cbz and cbnz
            0xb4 | 0xb5 => {
                let [register, ..] = self.registers();
                Control::Branch(Condition::Zero(register, !self.bit(24)), to(5, 19))
            }
            0x34 | 0x35 => Control::Branch(Condition::Other, to(5, 19)),
            // tbz and tbnz
            0x36 | 0x37 | 0xb6 | 0xb7 => Control::Branch(Condition::Other, to(5, 14)),
            // br, blr and ret, with or without authentication
            0xd6 | 0xd7 => match self.bits(21, 3) {
                0 => Control::Jump(Target::Unknown),
                1 => Control::Call(Target::Unknown),
                _ => Control::Return,
            },
            // udf, svc and brk
            0x00 | 0xd4 => Control::Trap,
            _ if self.is_select() => Control::Choice(condition(self.bits(12, 4))),
            _ => Control::Next,
        }
    }

    fn transfer(self) -> Option<Transfer> {
        let (is_vector, scale) = (self.bit(26), self.bits(30, 2));
        let mut transfer = Transfer {
            is_load: self.bit(22),
            is_vector,
            is_pair: false,
            size: 1 << scale,
            index: None,
            offset: 0,
            writeback: 0,
        };
        // The mode is 1 where the base changes after the access, and 3 where it does before.
        let (mode, distance) = if self.is(0x3a00_0000, 0x2800_0000) {
            (transfer.is_pair, transfer.size) = (true, 4 << (scale >> u32::from(!is_vector)));
            (self.bits(23, 2), self.signed(15, 7) * transfer.size as i64)
        } else if self.is(0x3a00_0000, 0x3800_0000) {
            match (self.bit(23), is_vector) {
                (true, true) => transfer.size = 16,
                // A prefetch, or else a load that extends the sign.
                (true, false) if scale == 3 => return None,
                (is_signed, _) => transfer.is_load |= is_signed,
            }
            match (self.bit(24), self.bit(21), self.bits(10, 2)) {
                (true, ..) => (0, i64::from(self.bits(10, 12)) * transfer.size as i64),
                (_, false, mode) => (mode, self.signed(12, 9)),
                (_, true, form) => {
                    // The other forms are atomic operations, which load too.
                    transfer.is_load |= form != 2;
                    transfer.index = (form == 2).then_some(self.registers()[2]);
                    (0, 0)
                }
            }
        } else if self.is(0x3f00_0000, 0x0800_0000) {
            // The exclusive and the ordered ones.
            (0, 0)
        } else {
            return None;
        };
        transfer.offset = if mode == 1 { 0 } else { distance };
        transfer.writeback = if mode % 2 == 1 { distance } else { 0 };
        Some(transfer)
    }

    fn move_data(self, transfer: &Transfer, machine: &mut Machine<'_>) {
        let [first, base, _] = self.registers();
        let index = transfer.index.map(|index| machine.read(index));
        let start = machine.read_or_sp(base);
        machine.effect.dereferences = start.indexed(index, 0) == Value::Block;
        let registers = [first, self.bits(10, 5) as usize];
        let count = if transfer.is_pair { 2 } else { 1 };
        for (register, position) in registers.into_iter().zip(0..count) {
            let distance = transfer.offset + position * transfer.size as i64;
            let address = start.indexed(index, distance);
            if transfer.is_load {
                let value = machine.state.load(address).in_bytes(transfer.size);
                machine.effect.reads |= value == Value::Block;
                match transfer.is_vector {
                    true => machine.state.set_vector(register, value),
                    false => machine.write(register, value),
                }
            } else {
                let value = match transfer.is_vector {
                    true => machine.read_vector(register),
                    false => machine.read(register),
                };
                let value = value.in_bytes(transfer.size);
                machine.state.store(address, value, &mut machine.effect);
            }
        }
        if transfer.writeback != 0 {
            machine.state.set(base, start.plus(transfer.writeback));
        }
    }

    /// Addition and subtraction, of which a comparison is one.
    fn add(self, machine: &mut Machine<'_>) {
        let [result, first, second] = self.registers();
        let (sign, sets_flags) = (if self.bit(30) { -1 } else { 1 }, self.bit(29));
        let is_immediate = self.bit(28);
        let may_name_sp = is_immediate || self.bit(21);
        let base = match may_name_sp {
            true => machine.read_or_sp(first),
            false => machine.read(first),
        };
        let distance = i64::from(self.bits(10, 12) << (12 * self.bits(22, 1)));
        let sum = if is_immediate {
            base.indexed(None, sign * distance)
        } else if may_name_sp && first == SP {
            base.plus(sign * LARGE_FRAME)
        } else {
            let index = machine.read(second);
            Some(base.indexed(Some(index), 0))
                .filter(|&sum| sum == Value::Block && sign > 0)
                .unwrap_or(Value::Unknown)
        };
        let sum = sum.in_bytes(self.width());
        if sets_flags {
            let is_null_test = sum == Value::Block && is_immediate && distance == 0;
            machine.effect.compares_with_null = Some(is_null_test);
        }
        match may_name_sp && !sets_flags {
            true => machine.state.set(result, sum),
            false => machine.write(result, sum),
        }
    }

    /// The vector instructions, of which a few move pointers.
    fn compute_vector(self, machine: &mut Machine<'_>) {
        let [result, source, _] = self.registers();
        let conversion = self.is(0x7f20_fc00, 0x1e20_0000).then(|| self.bits(16, 3));
        if self.is(0xff20_fc07, 0x1e20_2000) || self.is(0xff20_0c00, 0x1e20_0400) {
            // fcmp and fccmp
            machine.effect.compares_with_null = Some(false);
        } else if matches!(conversion, Some(0 | 1 | 4 | 5 | 6)) || self.is(0xbfe0_ec00, 0x0e00_2c00)
        {
            // fcvt, fmov, smov and umov to a general register
            let value = machine.read_vector(source);
            machine.write(result, value);
        } else if conversion == Some(7) || self.is(0xffe0_ec00, 0x4e00_0c00) {
            // fmov, dup and ins from one. Only the last keeps the other half.
            let keeps = conversion.is_none() && self.bit(12);
            match machine.read(source) {
                value if keeps && value != Value::Block => {}
                value => machine.state.set_vector(result, value),
            }
        } else {
            machine.state.set_vector(result, Value::Unknown);
        }
    }

    fn compute(self, machine: &mut Machine<'_>) {
        let [result, first, second] = self.registers();
        let value = if self.is(0x7fe0_ffe0, 0x2a00_03e0) {
            // mov
            machine.read(second).in_bytes(self.width())
        } else if self.is(0xffff_fc00, 0x9340_7c00) {
            // sxtw
            machine.read(first).in_bytes(4)
        } else if self.is(0x1f00_0000, 0x1000_0000) {
            // adr and adrp
            Value::Field
        } else if self.is(0xffc0_0000, 0x9240_0000) && self.bits(10, 6) + 1 == self.bits(16, 6) {
            // `and` with all but some low bits, which aligns the stack or a block.
            let value = machine.read(first);
            return machine.state.set(result, value);
        } else if self.is(0x3fe0_0000, 0x3a40_0000) {
            // ccmp and ccmn
            machine.read(first);
            return machine.effect.compares_with_null = Some(false);
        } else {
            // ands, with an immediate or a register
            if self.is(0x7f80_0000, 0x7200_0000) || self.is(0x7f00_0000, 0x6a00_0000) {
                machine.effect.compares_with_null = Some(false);
            }
            // All but `movz` and its kin have a source.
            if !self.is(0x1f80_0000, 0x1280_0000) {
                machine.read(first);
            }
            Value::Unknown
        };
        machine.write(result, value);
    }
}

impl Operation for Word {
    fn execute(&self, state: &mut State) -> Effect {
        let (mut machine, [result, ..]) = (Machine::new(state), self.registers());
        if let Some(transfer) = self.transfer() {
            self.move_data(&transfer, &mut machine);
        } else if self.is(0x1f80_0000, 0x1100_0000) || self.is(0x1f00_0000, 0x0b00_0000) {
            self.add(&mut machine);
        } else if self.is(0x1c00_0000, 0x1000_0000) || self.is(0x0e00_0000, 0x0a00_0000) {
            self.compute(&mut machine);
        } else if self.is(0x0e00_0000, 0x0e00_0000) {
            self.compute_vector(&mut machine);
        } else if self.is(0xbf00_0000, 0x1800_0000) || self.is(0xfff0_0000, 0xd530_0000) {
            // ldr of a literal, and mrs
            machine.write(result, Value::Unknown);
        }
        machine.effect
    }

    fn choose(&self, state: &mut State, holds: bool) -> Effect {
        let (mut machine, [result, first, second]) = (Machine::new(state), self.registers());
        // All but `csel` change the second source.
        let value = match holds {
            true => machine.read(first),
            false if self.bit(30) || self.bit(10) => Value::Unknown,
            false => machine.read(second),
        };
        machine.write(result, value.in_bytes(self.width()));
        machine.effect
    }

    fn written(&self) -> u32 {
        let mark = |register| Value::Parameter(register as u8, 1 << 40);
        let mut state = State::unknown(&CONVENTION);
        (0..SP).for_each(|register| state.set(register, mark(register)));
        self.execute(&mut state);
        let changed = (0..SP).filter(|&register| state.get(register) != mark(register));
        changed.fold(0, |all, register| all | 1 << register)
    }
}

/// A state, and what one instruction has done to it so far.
struct Machine<'a> {
    state: &'a mut State,
    effect: Effect,
}

impl<'a> Machine<'a> {
    fn new(state: &'a mut State) -> Self {
        let effect = Effect::default();
        Self { state, effect }
    }

    fn read_or_sp(&mut self, register: usize) -> Value {
        self.effect.reads |= self.state.get(register) == Value::Block;
        self.state.get(register)
    }

    fn read(&mut self, register: usize) -> Value {
        match register {
            SP => Value::Unknown,
            _ => self.read_or_sp(register),
        }
    }

    fn read_vector(&mut self, register: usize) -> Value {
        self.effect.reads |= self.state.vector(register) == Value::Block;
        self.state.vector(register)
    }

    fn write(&mut self, register: usize, value: Value) {
        if register != SP {
            self.state.set(register, value);
        }
    }
}

#[cfg(test)]
mod tests;
