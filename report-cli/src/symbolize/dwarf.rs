//! Source positions and inlined functions, from DWARF.

use super::demangle::demangle;
use super::elf::Elf;
use super::{Returns, SearchPaths, Symbol};
use addr2line::{Context, LookupContinuation, LookupResult, SplitDwarfLoad};
use gimli::{AttributeValue, DebugInfoOffset, Dwarf, DwarfPackage, Unit, UnitOffset, UnitRef};
use std::cell::{OnceCell, RefCell};
use std::collections::HashSet;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::Arc;

type Reader = gimli::EndianSlice<'static, gimli::LittleEndian>;
type Entry<'a> = (UnitRef<'a, Reader>, UnitOffset);

/// How many references are followed to a name. Damaged files may hold cycles.
const MAX_REFERENCES: u32 = 8;

pub struct DebugInfo {
    context: Context<Reader>,
    units: Units,
    supplement_units: Option<Units>,
    binary_path: PathBuf,
    search: Rc<SearchPaths>,
    package: OnceCell<Option<DwarfPackage<Reader>>>,
    strings: RefCell<HashSet<Rc<str>>>,
}

fn section(elf: &Elf, name: Option<&str>) -> gimli::Result<Reader> {
    let bytes = name.map_or(&[][..], |name| elf.section(name));
    Ok(Reader::new(bytes, gimli::LittleEndian))
}

/// Location lists and macros are large, often compressed, and of no use here.
fn needed_section(elf: &Elf, id: gimli::SectionId) -> gimli::Result<Reader> {
    use gimli::SectionId::{DebugLoc, DebugLocLists, DebugMacinfo, DebugMacro, DebugNames};
    let unused = matches!(
        id,
        DebugLoc | DebugLocLists | DebugMacinfo | DebugMacro | DebugNames
    );
    section(elf, (!unused).then(|| id.name()))
}

impl DebugInfo {
    pub fn new(elf: &Elf, binary_path: &Path, search: &Rc<SearchPaths>) -> Option<Self> {
        let mut dwarf = Dwarf::load(|id| needed_section(elf, id)).ok()?;
        if let Some(supplement) = search.supplement(elf) {
            dwarf.load_sup(|id| needed_section(&supplement, id)).ok()?;
        }
        dwarf.populate_abbreviations_cache(gimli::AbbreviationsCacheStrategy::Duplicates);
        let dwarf = Arc::new(dwarf);
        Some(Self {
            context: Context::from_arc_dwarf(dwarf.clone()).ok()?,
            supplement_units: dwarf.sup.clone().map(Units::new),
            units: Units::new(dwarf),
            binary_path: binary_path.to_owned(),
            search: search.clone(),
            package: OnceCell::new(),
            strings: RefCell::default(),
        })
    }

    /// Innermost first. The last is the real function, and has only its mangled name.
    pub fn symbols_at(&self, address: u64) -> Option<Vec<Symbol>> {
        let mut found = self.complete(self.context.find_frames(address)).ok()?;
        let mut frames = Vec::new();
        while let Some(frame) = found.next().ok()? {
            frames.push(frame);
        }
        let inlined_count = frames.len().checked_sub(1)?;
        let unit = self.complete(self.context.find_dwarf_and_unit(address));

        let symbols = frames.into_iter().enumerate().map(|(depth, frame)| {
            let name = frame
                .function
                .map(|function| self.intern(&function.name.to_string_lossy()));
            let position = frame.location.and_then(|at| at.file.zip(at.line));
            let entry = unit.zip(frame.dw_die_offset);
            let mut symbol = Symbol {
                returns: entry.and_then(|it| self.result(it)).unwrap_or_default(),
                mangled: name.clone(),
                path: position.map(|(path, _)| self.intern(path)),
                line: position.map(|(_, line)| line),
                ..Symbol::default()
            };
            if depth < inlined_count {
                let bare = entry.and_then(|entry| self.bare_name(entry));
                let bare = bare.or_else(|| Some(demangle(name.as_ref()?).into()));
                symbol.inlined = true;
                symbol.linkage_name = name.filter(|name| Some(name) != bare.as_ref());
                (symbol.mangled, symbol.function) = (bare.clone(), bare);
            }
            symbol
        });
        Some(symbols.collect())
    }

    fn intern(&self, text: &str) -> Rc<str> {
        let mut strings = self.strings.borrow_mut();
        strings.get(text).cloned().unwrap_or_else(|| {
            let text: Rc<str> = text.into();
            strings.insert(text.clone());
            text
        })
    }

    /// The `DW_AT_name` that Memcheck shows. addr2line gives the linkage name instead.
    fn bare_name(&self, function: Entry<'_>) -> Option<Rc<str>> {
        let (unit, name) = self.attribute(function, gimli::DW_AT_name)?;
        Some(self.intern(&unit.attr_string(name).ok()?.to_string_lossy()))
    }

    fn result<'a>(&'a self, mut entry: Entry<'a>) -> Option<Returns> {
        for _ in 0..MAX_REFERENCES {
            let (unit, reference) = self.attribute(entry, gimli::DW_AT_type)?;
            entry = self.resolve(unit, reference)?;
            let found = entry.0.entry(entry.1).ok()?;
            match found.tag() {
                gimli::DW_TAG_pointer_type => {
                    let target = found.attr_value(gimli::DW_AT_type);
                    return Some(target.map_or(Returns::VoidPointer, |_| Returns::Address));
                }
                gimli::DW_TAG_typedef | gimli::DW_TAG_const_type => {}
                gimli::DW_TAG_base_type => {
                    let size = found.attr_value(gimli::DW_AT_byte_size)?.udata_value()?;
                    return (size == 8).then_some(Returns::Address);
                }
                _ => return None,
            }
        }
        None
    }

    /// An entry's attribute, or that of the declaration which it completes.
    fn attribute<'a>(
        &'a self,
        (mut unit, mut offset): Entry<'a>,
        name: gimli::DwAt,
    ) -> Option<(UnitRef<'a, Reader>, AttributeValue<Reader>)> {
        for _ in 0..=MAX_REFERENCES {
            let entry = unit.entry(offset).ok()?;
            if let Some(value) = entry.attr_value(name) {
                return Some((unit, value));
            }
            let origin = entry.attr_value(gimli::DW_AT_abstract_origin);
            let origin = origin.or_else(|| entry.attr_value(gimli::DW_AT_specification))?;
            (unit, offset) = self.resolve(unit, origin)?;
        }
        None
    }

    fn resolve<'a>(
        &'a self,
        unit: UnitRef<'a, Reader>,
        reference: AttributeValue<Reader>,
    ) -> Option<Entry<'a>> {
        match reference {
            AttributeValue::UnitRef(offset) => Some((unit, offset)),
            AttributeValue::DebugInfoRef(offset) => {
                let mut files = self.supplement_units.iter().chain([&self.units]);
                files
                    .find(|units| std::ptr::eq(&*units.dwarf, unit.dwarf))?
                    .find(offset)
            }
            AttributeValue::DebugInfoRefSup(offset) => self.supplement_units.as_ref()?.find(offset),
            _ => None,
        }
    }

    /// Finishes a lookup, giving it the split DWARF that it asks for.
    fn complete<L: LookupContinuation<Buf = Reader>>(
        &self,
        mut lookup: LookupResult<L>,
    ) -> L::Output {
        loop {
            match lookup {
                LookupResult::Output(output) => return output,
                LookupResult::Load { load, continuation } => {
                    let unit = self.packaged_unit(&load).or_else(|| self.split_unit(&load));
                    lookup = continuation.resume(unit.map(Arc::new));
                }
            }
        }
    }

    fn packaged_unit(&self, load: &SplitDwarfLoad<Reader>) -> Option<Dwarf<Reader>> {
        let package = self.package.get_or_init(|| {
            let mut path = self.binary_path.clone().into_os_string();
            path.push(".dwp");
            let mut paths = self.search.in_debug_dirs(path.as_ref());
            paths.push(path.into());
            let elf = paths.iter().find_map(|path| Elf::open(path).ok())?;
            DwarfPackage::load(|id| section(&elf, id.dwo_name()), section(&elf, None).ok()?).ok()
        });
        package.as_ref()?.find_cu(load.dwo_id, &load.parent).ok()?
    }

    fn split_unit(&self, load: &SplitDwarfLoad<Reader>) -> Option<Dwarf<Reader>> {
        let parts = load.comp_dir.iter().chain([load.path.as_ref()?]);
        let path: PathBuf = parts.map(|part| OsStr::from_bytes(part.slice())).collect();
        let paths = [self.search.rooted(&path), self.search.in_debug_dirs(&path)].concat();
        paths.iter().find_map(|path| {
            let elf = Elf::open(path).ok()?;
            let mut dwarf = Dwarf::load(|id| section(&elf, id.dwo_name())).ok()?;
            let id = dwarf.unit(dwarf.units().next().ok()??).ok()?.dwo_id;
            dwarf.make_dwo(&load.parent);
            (id == Some(load.dwo_id)).then_some(dwarf)
        })
    }
}

/// A file's units by offset, for references that cross from one to another (LTO, `dwz`).
struct Units {
    dwarf: Arc<Dwarf<Reader>>,
    units: Vec<(gimli::UnitHeader<Reader>, LazyUnit)>,
}

type LazyUnit = OnceCell<Option<Box<Unit<Reader>>>>;

impl Units {
    fn new(dwarf: Arc<Dwarf<Reader>>) -> Self {
        let mut headers = dwarf.units();
        let headers = std::iter::from_fn(|| headers.next().ok()?);
        let units = headers.map(|header| (header, OnceCell::new())).collect();
        Self { dwarf, units }
    }

    fn find(&self, offset: DebugInfoOffset) -> Option<(UnitRef<'_, Reader>, UnitOffset)> {
        let after = self
            .units
            .partition_point(|(header, _)| header.debug_info_offset() <= Some(offset));
        let (header, unit) = &self.units[after.checked_sub(1)?];
        let unit = unit.get_or_init(|| self.dwarf.unit(*header).ok().map(Box::new));
        Some((
            unit.as_ref()?.unit_ref(&self.dwarf),
            offset.to_unit_offset(header)?,
        ))
    }
}
