//! The functions of a binary, by address.

use object::{Object, ObjectSymbol, SymbolKind};

pub struct FunctionSymbol {
    pub start: u64,
    pub end: u64,
    /// The highest `end` up to this entry, which bounds the search among nested symbols.
    reach: u64,
    pub name: &'static str,
    /// This is the part that the compiler moved out of `name`.
    pub is_cold: bool,
}

pub struct SymbolTable(Vec<FunctionSymbol>);

impl SymbolTable {
    pub fn new<'a>(files: impl Iterator<Item = &'a object::File<'static>>) -> Self {
        let symbols = files.flat_map(|file| file.symbols().chain(file.dynamic_symbols()));
        let mut functions: Vec<FunctionSymbol> = symbols
            .filter(|symbol| matches!(symbol.kind(), SymbolKind::Text | SymbolKind::Unknown))
            .filter(|symbol| !symbol.is_undefined() && symbol.size() > 0)
            .filter_map(|symbol| {
                let name = symbol.name().ok().filter(|name| !name.is_empty())?;
                Some(FunctionSymbol {
                    start: symbol.address(),
                    end: symbol.address().checked_add(symbol.size())?,
                    reach: 0,
                    name: whole_function(name),
                    is_cold: whole_function(name) != name,
                })
            })
            .collect();
        functions.sort_unstable_by(|a, b| {
            let by_alias = || alias_rank(a.name).cmp(&alias_rank(b.name));
            a.start.cmp(&b.start).then_with(by_alias)
        });
        functions.dedup_by_key(|function| (function.start, function.end));
        let mut reach = 0;
        for function in &mut functions {
            reach = function.end.max(reach);
            function.reach = reach;
        }
        Self(functions)
    }

    /// An address past a symbol's end belongs to a stripped function, not to that symbol.
    pub fn containing(&self, address: u64) -> Option<&FunctionSymbol> {
        let after = self.0.partition_point(|function| function.start <= address);
        let before = self.0[..after].iter().rev();
        before
            .take_while(|function| function.reach > address)
            .find(|function| function.end > address)
    }

    pub fn names(&self) -> impl Iterator<Item = &'static str> {
        self.0.iter().map(|function| function.name)
    }
}

/// The compiler moves a function's unlikely paths, such as all that follows a `catch`, into a
/// symbol of their own. They are still that function, whichever way a rebuild splits it.
fn whole_function(name: &str) -> &str {
    name.strip_suffix(".cold").unwrap_or(name)
}

/// Memcheck's choice among aliases, which suppressions depend on: the shortest name, then a
/// versioned one, then the first in the alphabet.
fn alias_rank(name: &str) -> (usize, bool, &str) {
    let version = name.find('@');
    (version.unwrap_or(name.len()), version.is_none(), name)
}
