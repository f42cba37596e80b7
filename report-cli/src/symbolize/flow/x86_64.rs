//! Decodes x86-64, and follows its instructions.

use super::instruction::{self, Condition, Control, Operation, Processor, Target};
use super::state::{Convention, Effect, State, Value};
use iced_x86::{
    Code, ConditionCode, Decoder, DecoderOptions, FlowControl, Instruction, InstructionInfoFactory,
    Mnemonic, OpAccess, OpKind, Register,
};

const ENDBR64: &[u8] = &[0xf3, 0x0f, 0x1e, 0xfa];
const BND_PREFIX: &[u8] = &[0xf2];

/// System V's.
const CONVENTION: Convention = Convention {
    // rdi, rsi, rdx, rcx, r8 and r9
    arguments: &[7, 6, 2, 1, 8, 9],
    result: 0,
    scratch: 0b1111_1100_0111,
    stack_pointer: 4,
    frame_pointer: 5,
};

pub struct X86_64;

impl Processor for X86_64 {
    fn convention(&self) -> &'static Convention {
        &CONVENTION
    }

    fn decode(&self, bytes: &[u8], address: u64) -> Option<instruction::Instruction> {
        let decoded = Decoder::with_ip(64, bytes, address, DecoderOptions::NONE).decode();
        (!decoded.is_invalid()).then(|| instruction::Instruction {
            next: decoded.next_ip(),
            control: control(&decoded),
            operation: Box::new(decoded),
        })
    }

    fn call_before(&self, code_at: &dyn Fn(u64) -> &'static [u8], next: u64) -> Target {
        match *code_at(next.wrapping_sub(6)) {
            // call *slot(%rip)
            [0xff, 0x15, a, b, c, d, ..] => Target::Slot(relative(next, [a, b, c, d])),
            // call target
            [_, 0xe8, a, b, c, d, ..] => Target::Address(relative(next, [a, b, c, d])),
            _ => Target::Unknown,
        }
    }

    fn forwards_to(&self, bytes: &[u8], address: u64) -> Target {
        let code = bytes.strip_prefix(ENDBR64).unwrap_or(bytes);
        let code = code.strip_prefix(BND_PREFIX).unwrap_or(code);
        let first = self.decode(
            code,
            address.wrapping_add((bytes.len() - code.len()) as u64),
        );
        match first.map(|first| first.control) {
            Some(Control::Jump(target)) => target,
            _ => Target::Unknown,
        }
    }
}

fn relative(next_instruction: u64, displacement: [u8; 4]) -> u64 {
    next_instruction.wrapping_add_signed(i32::from_le_bytes(displacement).into())
}

fn control(instruction: &Instruction) -> Control {
    let target = match instruction.near_branch_target() {
        _ if instruction.is_ip_rel_memory_operand() => {
            Target::Slot(instruction.ip_rel_memory_address())
        }
        0 => Target::Unknown,
        address => Target::Address(address),
    };
    let condition = match instruction.condition_code() {
        ConditionCode::e => Condition::Equal(true),
        ConditionCode::ne => Condition::Equal(false),
        _ => Condition::Other,
    };
    let is_conditional = instruction.condition_code() != ConditionCode::None;
    match instruction.flow_control() {
        FlowControl::Next if is_conditional && instruction.op_count() == 2 => {
            Control::Choice(condition)
        }
        FlowControl::Next => Control::Next,
        FlowControl::Call | FlowControl::IndirectCall => Control::Call(target),
        FlowControl::ConditionalBranch => {
            Control::Branch(condition, instruction.near_branch_target())
        }
        FlowControl::UnconditionalBranch | FlowControl::IndirectBranch => Control::Jump(target),
        FlowControl::Return => Control::Return,
        _ => Control::Trap,
    }
}

impl Operation for Instruction {
    fn execute(&self, state: &mut State) -> Effect {
        let mut effect = Machine(state).step(self);
        if self.rflags_modified() != 0 {
            effect.compares_with_null.get_or_insert(false);
        }
        effect
    }

    fn choose(&self, state: &mut State, holds: bool) -> Effect {
        let mut plain = *self;
        plain.set_code(Code::Mov_r64_rm64);
        match holds {
            true => plain.execute(state),
            false => Effect::default(),
        }
    }

    fn written(&self) -> u32 {
        let general = written_registers(self).into_iter().filter(|it| it.is_gpr());
        general.fold(0, |all, register| {
            all | 1 << register.full_register().number()
        })
    }
}

fn written_registers(instruction: &Instruction) -> Vec<Register> {
    let mut info = InstructionInfoFactory::new();
    let used = info.info(instruction).used_registers().iter();
    used.filter(|used| !matches!(used.access(), OpAccess::Read | OpAccess::CondRead))
        .map(|used| used.register())
        .collect()
}

/// A state, with the registers under their names.
struct Machine<'a>(&'a mut State);

impl Machine<'_> {
    fn get(&self, register: Register) -> Value {
        if register.is_vector_register() {
            self.0.vector(register.number())
        } else if register.is_gpr() {
            let value = self.0.get(register.full_register().number());
            value.in_bytes(register.size())
        } else {
            Value::Unknown
        }
    }

    fn set(&mut self, register: Register, value: Value) {
        if register.is_gpr() {
            self.0.set(register.full_register().number(), value);
        } else if register.is_vector_register() {
            self.0.set_vector(register.number(), value);
        }
    }

    /// The address in the instruction's memory operand.
    fn address(&self, instruction: &Instruction) -> Value {
        let index = Some(instruction.memory_index()).filter(|&it| it != Register::None);
        let distance = instruction.memory_displacement64() as i64;
        let base = self.get(instruction.memory_base());
        base.indexed(index.map(|index| self.get(index)), distance)
    }

    fn operand(&self, instruction: &Instruction, number: u32) -> Value {
        match instruction.op_kind(number) {
            OpKind::Register => self.get(instruction.op_register(number)),
            OpKind::Memory => {
                let value = self.0.load(self.address(instruction));
                value.in_bytes(instruction.memory_size().size())
            }
            _ => Value::Unknown,
        }
    }

    fn move_stack_pointer(&mut self, distance: i64) -> Value {
        let moved = self.get(Register::RSP).plus(distance);
        self.set(Register::RSP, moved);
        moved
    }

    fn step(&mut self, instruction: &Instruction) -> Effect {
        use Mnemonic::*;
        let mut info = InstructionInfoFactory::new();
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
                effect.compares_with_null = Some(first == Value::Block && is_null_test);
                return effect;
            }
            (Push, _) => {
                if let Value::Local(offset) = self.move_stack_pointer(-8) {
                    self.0.set_slot(offset, first);
                }
                return effect;
            }
            (Pop, _) => {
                let top = self.move_stack_pointer(8).plus(-8);
                self.0.load(top)
            }
            _ => {
                for register in written_registers(instruction) {
                    self.set(register, Value::Unknown);
                }
                if !has_memory || info.op0_access() != OpAccess::Write {
                    return effect;
                }
                Value::Unknown
            }
        };
        match instruction.op0_kind() {
            OpKind::Register => self.set(instruction.op0_register(), result),
            _ => self.0.store(self.address(instruction), result, &mut effect),
        }
        effect
    }
}
