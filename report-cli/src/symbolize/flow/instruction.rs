//! An instruction as the analysis sees it, whichever processor it is for.

use super::state::{Convention, Effect, State};

/// What the analysis needs to know of a processor.
pub trait Processor {
    fn convention(&self) -> &'static Convention;

    /// `bytes` lie at `address`.
    fn decode(&self, bytes: &[u8], address: u64) -> Option<Instruction>;

    /// The call that ends at `next`, if the bytes before that tell where it goes.
    fn call_before(&self, code_at: &dyn Fn(u64) -> &'static [u8], next: u64) -> Target;

    /// Where the call or jump through a register at `address` leads, by the code before it.
    fn register_target<'a>(&self, _code_at: &dyn Fn(u64) -> &'a [u8], _address: u64) -> Target {
        Target::Unknown
    }

    /// [`Self::decode`], with the [`Self::register_target`] of a call or jump through a register.
    fn instruction_at<'a>(
        &self,
        code_at: &dyn Fn(u64) -> &'a [u8],
        address: u64,
    ) -> Option<Instruction> {
        let mut instruction = self.decode(code_at(address), address)?;
        if let Control::Call(target @ Target::Unknown) | Control::Jump(target @ Target::Unknown) =
            &mut instruction.control
        {
            *target = self.register_target(code_at, address);
        }
        Some(instruction)
    }

    /// Where the function with these bytes jumps, if that is all it does.
    fn forwards_to(&self, bytes: &[u8], address: u64) -> Target;
}

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Target {
    Address(u64),
    /// The address that the loader puts into this slot of the global offset table (GOT).
    Slot(u64),
    Unknown,
}

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Condition {
    /// By the flags.
    Equal(bool),
    /// Whether the register with this number is zero.
    Zero(usize, bool),
    Other,
}

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Control {
    Next,
    /// A conditional move.
    Choice(Condition),
    Call(Target),
    Branch(Condition, u64),
    Jump(Target),
    Return,
    Trap,
}

pub struct Instruction {
    pub next: u64,
    pub control: Control,
    pub operation: Box<dyn Operation>,
}

/// What an instruction does to the registers and to memory.
pub trait Operation {
    /// For [`Control::Next`], or a [`Control::Choice`] of which it is not known how it goes.
    fn execute(&self, state: &mut State) -> Effect;

    /// For a [`Control::Choice`].
    fn choose(&self, state: &mut State, holds: bool) -> Effect;

    /// A bit for each general register that it may change.
    fn written(&self) -> u32;
}
