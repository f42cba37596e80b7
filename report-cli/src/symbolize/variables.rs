//! The variables of a binary, by address.

use super::demangle::demangle;
use object::{Object, ObjectSymbol, SymbolKind};

#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub enum Storage {
    Static,
    /// Its addresses are offsets in the binary's TLS segment.
    ThreadLocal,
}

#[derive(Clone, Debug)]
pub struct Variable {
    pub name: String,
    pub address: u64,
    /// Other files can refer to it.
    pub is_global: bool,
}

struct VariableSymbol {
    place: (Storage, u64),
    size: u64,
    name: &'static str,
    is_global: bool,
}

pub struct Variables(Vec<VariableSymbol>);

impl Variables {
    pub fn new<'a>(files: impl Iterator<Item = &'a object::File<'static>>) -> Self {
        let symbols = files.flat_map(|file| file.symbols().chain(file.dynamic_symbols()));
        let entries = symbols.filter(|symbol| !symbol.is_undefined() && symbol.size() > 0);
        let entries = entries.filter_map(|symbol| {
            let storage = match symbol.kind() {
                SymbolKind::Data => Storage::Static,
                SymbolKind::Tls => Storage::ThreadLocal,
                _ => return None,
            };
            Some(VariableSymbol {
                place: (storage, symbol.address()),
                size: symbol.size(),
                name: symbol.name().ok().filter(|name| !name.is_empty())?,
                is_global: symbol.is_global(),
            })
        });
        let mut entries: Vec<VariableSymbol> = entries.collect();
        // Of aliases, the shortest is the one that people write.
        entries.sort_unstable_by_key(|entry| (entry.place, entry.name.len(), entry.name));
        entries.dedup_by_key(|entry| entry.place);
        Self(entries)
    }

    pub fn containing(&self, storage: Storage, address: u64) -> Option<Variable> {
        let after = self
            .0
            .partition_point(|entry| entry.place <= (storage, address));
        let entry = self.0[..after].last()?;
        // Compilers tell the statics of different functions apart by a suffix such as `.0`.
        let name = entry
            .name
            .split(['.', '@'])
            .next()
            .filter(|name| !name.is_empty());
        (entry.place.0 == storage && address - entry.place.1 < entry.size).then(|| Variable {
            name: demangle(name.unwrap_or(entry.name)),
            address: entry.place.1,
            is_global: entry.is_global,
        })
    }
}
