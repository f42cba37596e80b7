//! Reads what an x86-64 call instruction named. A function that ends in a jump leaves no frame,
//! so this is the only trace of it.

use super::symbol_table::SymbolTable;
use iced_x86::Instruction;
use object::{
    Architecture, Object, ObjectSegment, ObjectSymbol, ObjectSymbolTable, RelocationTarget,
};
use std::collections::HashMap;

const ENDBR64: &[u8] = &[0xf3, 0x0f, 0x1e, 0xfa];
const BND_PREFIX: &[u8] = &[0xf2];

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Callee {
    /// A function of this mangled name, in the same object or imported.
    Named(&'static str),
    /// A stripped function that does nothing but jump to another.
    Forwarder,
    /// Any other stripped function, a call through a pointer, or code that cannot be read.
    Unknown,
}

pub struct Calls {
    /// Each loaded segment's address and contents.
    segments: Vec<(u64, &'static [u8])>,
    /// The symbol that the loader puts into each slot of the global offset table (GOT).
    imports: HashMap<u64, &'static str>,
}

impl Calls {
    pub fn new(file: &object::File<'static>) -> Self {
        let segments = file
            .segments()
            .filter(|_| file.architecture() == Architecture::X86_64);
        let segments =
            segments.filter_map(|segment| Some((segment.address(), segment.data().ok()?)));
        let symbols = file.dynamic_symbol_table();
        let relocations = file.dynamic_relocations().into_iter().flatten();
        let imports = relocations.filter_map(|(slot, relocation)| match relocation.target() {
            RelocationTarget::Symbol(index) => Some((
                slot,
                symbols.as_ref()?.symbol_by_index(index).ok()?.name().ok()?,
            )),
            _ => None,
        });
        Self {
            segments: segments.collect(),
            imports: imports.collect(),
        }
    }

    /// `last_byte` is the address of the call's last byte, as a dump records it.
    pub fn callee(&self, last_byte: u64, table: &SymbolTable) -> Callee {
        let next = last_byte.wrapping_add(1);
        match *self.code_at(next.wrapping_sub(6)) {
            // call *slot(%rip)
            [0xff, 0x15, a, b, c, d, ..] => self.import(relative(next, [a, b, c, d])),
            // call target
            [_, 0xe8, a, b, c, d, ..] => self.function_at(relative(next, [a, b, c, d]), table),
            _ => Callee::Unknown,
        }
    }

    /// The same for a decoded call or jump. A jump to a function's cold part stays inside it.
    pub fn target(&self, instruction: &Instruction, table: &SymbolTable) -> Callee {
        let start = instruction.near_branch_target();
        if instruction.is_ip_rel_memory_operand() {
            self.import(instruction.ip_rel_memory_address())
        } else if start == 0 || table.containing(start).is_some_and(|it| it.is_cold) {
            Callee::Unknown
        } else {
            self.function_at(start, table)
        }
    }

    /// Where a direct call goes.
    pub fn destination(&self, last_byte: u64) -> Option<u64> {
        let next = last_byte.wrapping_add(1);
        match *self.code_at(next.wrapping_sub(5)) {
            [0xe8, a, b, c, d, ..] => Some(relative(next, [a, b, c, d])),
            _ => None,
        }
    }

    fn function_at(&self, start: u64, table: &SymbolTable) -> Callee {
        if let Some(function) = table
            .containing(start)
            .filter(|function| function.start == start)
        {
            return Callee::Named(function.name);
        }
        let whole = self.code_at(start);
        let code = whole.strip_prefix(ENDBR64).unwrap_or(whole);
        let code = code.strip_prefix(BND_PREFIX).unwrap_or(code);
        let next = start.wrapping_add((whole.len() - code.len() + 6) as u64);
        match *code {
            // jmp *slot(%rip), as in the procedure linkage table (PLT)
            [0xff, 0x25, a, b, c, d, ..] => self.import(relative(next, [a, b, c, d])),
            // jmp target
            [0xe9 | 0xeb, ..] => Callee::Forwarder,
            _ => Callee::Unknown,
        }
    }

    fn import(&self, slot: u64) -> Callee {
        self.imports
            .get(&slot)
            .map_or(Callee::Unknown, |name| Callee::Named(name))
    }

    pub fn code_at(&self, address: u64) -> &'static [u8] {
        let mut rests = self.segments.iter().filter_map(|&(start, bytes)| {
            bytes.get(usize::try_from(address.checked_sub(start)?).ok()?..)
        });
        rests.find(|rest| !rest.is_empty()).unwrap_or_default()
    }
}

fn relative(next_instruction: u64, displacement: [u8; 4]) -> u64 {
    next_instruction.wrapping_add_signed(i32::from_le_bytes(displacement).into())
}
