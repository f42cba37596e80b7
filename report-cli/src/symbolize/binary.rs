//! All that is known of one binary, from its own file and its debug files together.

use super::calls::{Callee, Calls};
use super::dwarf::DebugInfo;
use super::elf::Elf;
use super::flow::{self, Fate, Flows, Processor, Route, Target, Value, X86_64};
use super::identity::Identity;
use super::symbol_table::SymbolTable;
use super::variables::{Storage, Variable, Variables};
use super::{SearchPaths, Symbol, names};
use object::{Object, ObjectSegment, ObjectSymbol};
use std::cell::{OnceCell, RefCell};
use std::collections::HashMap;
use std::rc::Rc;

pub struct Binary {
    /// Absent when only a debug file was found.
    elf: Option<Elf>,
    /// The separate debug file, whose symbols may name what the binary's own do not.
    separate: Option<Elf>,
    table: SymbolTable,
    variables: OnceCell<Variables>,
    debug_info: Option<DebugInfo>,
    /// Symbols by mangled name, so that each is demangled once.
    named: RefCell<HashMap<&'static str, Symbol>>,
    calls: OnceCell<Option<Calls>>,
    flows: Flows,
    defines_cxx_operators: OnceCell<bool>,
}

impl Binary {
    pub fn open(identity: &Identity, search: &Rc<SearchPaths>) -> Result<Self, String> {
        let elf = search.binary(identity);
        let separate = match &elf {
            Ok(elf) if elf.has_dwarf() => None,
            _ => search.debug_file(identity, elf.as_ref().ok()),
        };
        let elf = if separate.is_some() {
            elf.ok()
        } else {
            Some(elf?)
        };

        let mini = elf.as_ref().and_then(Elf::mini_debug_info);
        let files = elf.iter().chain(&separate).map(|elf| &elf.file);
        let with_dwarf = separate.iter().chain(&elf).find(|elf| elf.has_dwarf());
        let binary_path = elf.as_ref().map_or(&identity.path, |elf| &elf.path);
        Ok(Self {
            table: SymbolTable::new(files.chain(&mini)),
            debug_info: with_dwarf.and_then(|elf| DebugInfo::new(elf, binary_path, search)),
            elf,
            separate,
            variables: OnceCell::new(),
            named: RefCell::default(),
            calls: OnceCell::new(),
            flows: Flows::default(),
            defines_cxx_operators: OnceCell::new(),
        })
    }

    /// The inlined functions at an address, innermost first, and last the real one.
    pub fn symbols_at(&self, address: u64) -> Vec<Symbol> {
        let debug_info = self.debug_info.as_ref();
        let symbols = debug_info.and_then(|debug_info| debug_info.symbols_at(address));
        let mut symbols = symbols.unwrap_or_default();
        let described = symbols.pop().unwrap_or_default();
        let real = match self.table.containing(address) {
            Some(function) => {
                let mut named = self.named.borrow_mut();
                let entry = named.entry(function.name);
                Symbol {
                    is_cold: function.is_cold,
                    ..entry.or_insert_with_key(|name| Symbol::named(name)).clone()
                }
            }
            None => described
                .mangled
                .as_deref()
                .map(Symbol::named)
                .unwrap_or_default(),
        };
        symbols.push(Symbol {
            path: described.path,
            line: described.line,
            returns: described.returns,
            ..real
        });
        symbols
    }

    pub fn variable_at(&self, storage: Storage, address: u64) -> Option<Variable> {
        let files = self.elf.iter().chain(&self.separate).map(|elf| &elf.file);
        let variables = self.variables.get_or_init(|| Variables::new(files));
        variables.containing(storage, address)
    }

    fn calls(&self) -> Option<&Calls> {
        let elf = self.elf.as_ref()?;
        self.calls.get_or_init(|| Calls::new(&elf.file)).as_ref()
    }

    pub fn callee(&self, address: u64) -> Callee {
        let calls = self.calls();
        calls.map_or(Callee::Unknown, |calls| {
            calls.callee(calls.target(address), &self.table)
        })
    }

    /// The start of this binary's own function that the call at `address` names.
    pub fn called_function(&self, address: u64) -> Option<u64> {
        let Target::Address(start) = self.calls()?.target(address) else {
            return None;
        };
        (self.table.containing(start)?.start == start).then_some(start)
    }

    /// `address` is that of the call's last byte.
    fn call(&self, address: u64) -> flow::Call<'_> {
        let function = self.table.containing(address).filter(|it| !it.is_cold);
        flow::Call {
            code: self,
            function: function.map_or(0..0, |function| function.start..function.end),
            next: address.wrapping_add(1),
        }
    }

    pub fn argument(&self, address: u64, number: u8) -> Value {
        self.flows.argument(&self.call(address), number)
    }

    pub fn fate(&self, address: u64, route: Route) -> Option<Rc<Fate>> {
        self.flows.fate(&self.call(address), route)
    }

    pub fn has_code_at(&self, address: u64, code: &[u8]) -> bool {
        let mut segments = self.elf.iter().flat_map(|elf| elf.file.segments());
        segments.any(|segment| segment.data_range(address, code.len() as u64) == Ok(Some(code)))
    }

    pub fn links_to_cxx_operators(&self) -> bool {
        self.elf.as_ref().is_some_and(links_to_cxx_operators)
    }

    pub fn defines_cxx_operators(&self) -> bool {
        *self.defines_cxx_operators.get_or_init(|| {
            self.table.names().any(is_replaceable_operator)
                || self.elf.as_ref().is_some_and(hides_cxx_operators)
        })
    }
}

impl flow::Code for Binary {
    fn processor(&self) -> &'static dyn Processor {
        // Without code, any will do.
        self.calls().map_or(&X86_64, |calls| calls.processor)
    }

    fn bytes_at(&self, address: u64) -> &[u8] {
        self.calls().map_or(&[], |calls| calls.code_at(address))
    }

    fn name_of(&self, target: Target) -> Option<&'static str> {
        // A jump to a function's cold part stays inside it.
        if let Target::Address(start) = target
            && self.table.containing(start).is_some_and(|it| it.is_cold)
        {
            return None;
        }
        match self.calls()?.callee(target, &self.table) {
            Callee::Named(name) => Some(name),
            Callee::Forwarder | Callee::Unknown => None,
        }
    }

    fn end_of_function(&self, start: u64) -> Option<u64> {
        let function = self.table.containing(start)?;
        (function.start == start).then_some(function.end)
    }

    fn is_release(&self, symbol: &str) -> bool {
        names::plain(&Symbol::named(symbol)).is_some_and(flow::releases)
    }

    fn is_in_inlined_release(&self, address: u64) -> bool {
        let innermost = &self.symbols_at(address)[0];
        innermost.inlined && names::plain(innermost).is_some_and(flow::releases)
    }
}

fn is_replaceable_operator(name: &str) -> bool {
    // The placement forms are inline, so every C++ program may define them.
    let is_placement = matches!(name, "_ZnwmPv" | "_ZnamPv" | "_ZdlPvS_" | "_ZdaPvS_");
    let prefixes = ["_Znwm", "_Znam", "_ZdlPv", "_ZdaPv"];
    !is_placement && prefixes.iter().any(|prefix| name.starts_with(prefix))
}

fn links_to_cxx_operators(elf: &Elf) -> bool {
    dynamic_names(elf).any(is_replaceable_operator)
}

fn dynamic_names(elf: &Elf) -> impl Iterator<Item = &str> {
    elf.file.dynamic_symbols().flat_map(|symbol| symbol.name())
}

/// Hardly any C++ does without the operators, so a stripped file that imports none has its own.
/// With a static runtime, the type name of `std::bad_alloc` may be the only sign of C++.
fn hides_cxx_operators(elf: &Elf) -> bool {
    let is_cxx = || {
        dynamic_names(elf).any(|name| name.starts_with("_Z") || name == "__gxx_personality_v0")
            || memchr::memmem::find(elf.section(".rodata"), b"St9bad_alloc").is_some()
    };
    elf.file.symbol_table().is_none()
        && !links_to_cxx_operators(elf)
        && dynamic_names(elf).any(|name| name == "free")
        && is_cxx()
}
