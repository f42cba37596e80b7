//! Reads what a call instruction named. A function that ends in a jump leaves no frame,
//! so this is the only trace of it.

use super::flow::{Aarch64, Processor, Target, X86_64};
use super::symbol_table::SymbolTable;
use object::{
    Architecture, Object, ObjectSegment, ObjectSymbol, ObjectSymbolTable, RelocationTarget,
};
use std::collections::HashMap;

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
    pub processor: &'static dyn Processor,
    /// Each loaded segment's address and contents.
    segments: Vec<(u64, &'static [u8])>,
    /// The symbol that the loader puts into each slot of the global offset table (GOT).
    imports: HashMap<u64, &'static str>,
}

impl Calls {
    /// `None` for a processor whose code cannot be read.
    pub fn new(file: &object::File<'static>) -> Option<Self> {
        let processor: &dyn Processor = match file.architecture() {
            Architecture::X86_64 => &X86_64,
            Architecture::Aarch64 => &Aarch64,
            _ => return None,
        };
        let segments = file.segments();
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
        Some(Self {
            processor,
            segments: segments.collect(),
            imports: imports.collect(),
        })
    }

    /// `last_byte` is the address of the call's last byte, as a dump records it.
    pub fn target(&self, last_byte: u64) -> Target {
        let code_at = |address| self.code_at(address);
        self.processor
            .call_before(&code_at, last_byte.wrapping_add(1))
    }

    pub fn callee(&self, target: Target, table: &SymbolTable) -> Callee {
        match target {
            Target::Address(start) => self.function_at(start, table),
            Target::Slot(slot) => self.import(slot),
            Target::Unknown => Callee::Unknown,
        }
    }

    fn function_at(&self, start: u64, table: &SymbolTable) -> Callee {
        if let Some(function) = table
            .containing(start)
            .filter(|function| function.start == start)
        {
            return Callee::Named(function.name);
        }
        match self.processor.forwards_to(self.code_at(start), start) {
            // As in the procedure linkage table (PLT).
            Target::Slot(slot) => self.import(slot),
            Target::Address(_) => Callee::Forwarder,
            Target::Unknown => Callee::Unknown,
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
