//! The symbols and headers of a loaded object, read in place.
//!
//! Unlike `dlsym` this takes no lock, allocates nothing and leaves `dlerror` alone, so it may run
//! inside malloc and before libc is initialised.

use super::arch::PAGE;
use super::{Span, WORD};
use libc::{Elf64_Ehdr, Elf64_Phdr, Elf64_Sym};
use std::ffi::{CStr, c_char};
use std::slice;

const DT_HASH: usize = 4;
pub(super) const DT_STRTAB: usize = 5;
pub(super) const DT_SYMTAB: usize = 6;
const DT_GNU_HASH: usize = 0x6fff_fef5;
const DT_VERSYM: usize = 0x6fff_fff0;
const STT_FUNC: u8 = 2;
const STT_GNU_IFUNC: u8 = 10;
const HIDDEN_VERSION: u16 = 0x8000;
const NT_GNU_BUILD_ID: u32 = 3;

/// The public head of the loader's `link_map`. A reference is good while the object stays loaded.
#[repr(C)]
pub struct Object {
    pub bias: usize,
    name: *const c_char,
    dynamic: *const [usize; 2],
    next: *const Object,
}

/// A symbol that an object defines.
#[derive(Clone, Copy)]
pub struct Definition {
    entry: *mut Elf64_Sym,
    bias: usize,
}

impl Object {
    /// Empty for the executable.
    pub fn path(&self) -> &[u8] {
        if self.name.is_null() {
            return b"";
        }
        // SAFETY: the loader keeps a terminated name.
        unsafe { CStr::from_ptr(self.name) }.to_bytes()
    }

    pub fn file_name(&self) -> &[u8] {
        let name = self.path().rsplit(|&byte| byte == b'/').next();
        name.unwrap_or_default()
    }

    /// An address that lies inside the object.
    pub fn landmark(&self) -> usize {
        self.dynamic as usize
    }

    /// The objects that were loaded after this one. The list must not be changing.
    pub fn successors(&self) -> impl Iterator<Item = &Self> {
        // SAFETY: the loader's links are null or valid.
        std::iter::successors(Some(self), |object| unsafe { object.next.as_ref() }).skip(1)
    }

    pub(super) fn dynamic_value(&self, tag: usize) -> Option<usize> {
        if self.dynamic.is_null() {
            return None;
        }
        // SAFETY: the dynamic section ends with a zero tag.
        let entries = (0..).map(|index| unsafe { *self.dynamic.add(index) });
        let mut entries = entries.take_while(|entry| entry[0] != 0);
        entries.find(|entry| entry[0] == tag).map(|entry| entry[1])
    }

    pub(super) fn table(&self, tag: usize) -> Option<usize> {
        let address = self.dynamic_value(tag)?;
        // The loader relocates these in place, unless the section is read-only.
        let relocated = address >= self.bias;
        Some(if relocated {
            address
        } else {
            address + self.bias
        })
    }

    /// The default version of `name`.
    pub fn find(&self, name: &CStr) -> Option<Definition> {
        let found = self.find_even_if_withdrawn(name);
        found.filter(|found| !found.is_withdrawn())
    }

    pub fn find_even_if_withdrawn(&self, name: &CStr) -> Option<Definition> {
        let symbols = self.table(DT_SYMTAB)? as *mut Elf64_Sym;
        let (strings, versions) = (self.table(DT_STRTAB)?, self.table(DT_VERSYM));
        // SAFETY: the index comes from the object's hash table, so all three tables have it.
        let matches = |index: usize| unsafe {
            let symbol = &*symbols.add(index);
            let version = versions.map_or(0, |table| *(table as *const u16).add(index));
            symbol.st_shndx != 0
                && version & HIDDEN_VERSION == 0
                && CStr::from_ptr((strings + symbol.st_name as usize) as _) == name
        };
        // SAFETY: the addresses are those of the object's hash tables.
        let index = unsafe {
            match self.table(DT_GNU_HASH) {
                Some(table) => search_gnu_table(table as _, name, matches),
                None => search_sysv_table(self.table(DT_HASH)? as _, name, matches),
            }
        }?;
        Some(Definition {
            entry: symbols.wrapping_add(index),
            bias: self.bias,
        })
    }
}

/// # Safety
/// `table` must be a `DT_GNU_HASH` table.
unsafe fn search_gnu_table(
    table: *const u32,
    name: &CStr,
    matches: impl Fn(usize) -> bool,
) -> Option<usize> {
    let step = |hash: u32, &byte| hash.wrapping_mul(33).wrapping_add(u32::from(byte));
    let hash = name.to_bytes().iter().fold(5381, step);
    // SAFETY: every index below follows from the table's own header and chains.
    let at = |index: usize| unsafe { *table.add(index) };
    let (bucket_count, first_symbol) = (at(0), at(1) as usize);
    let buckets = 4 + at(2) as usize * (WORD / 4);
    let chains = buckets + bucket_count as usize;
    let first = at(buckets + hash.checked_rem(bucket_count)? as usize) as usize;
    if first == 0 {
        return None;
    }
    for index in first.. {
        let link = at(chains + index - first_symbol);
        if link | 1 == hash | 1 && matches(index) {
            return Some(index);
        }
        if link & 1 != 0 {
            break;
        }
    }
    None
}

/// # Safety
/// `table` must be a `DT_HASH` table.
unsafe fn search_sysv_table(
    table: *const u32,
    name: &CStr,
    matches: impl Fn(usize) -> bool,
) -> Option<usize> {
    let hash = name.to_bytes().iter().fold(0_u32, |hash, &byte| {
        let hash = (hash << 4).wrapping_add(byte.into());
        (hash ^ (hash >> 24 & 0xf0)) & 0x0fff_ffff
    });
    // SAFETY: every index below follows from the table's own header and chains.
    let at = |index: usize| unsafe { *table.add(index) } as usize;
    let first = at(2 + (hash as usize).checked_rem(at(0))?);
    std::iter::successors(Some(first), |&index| Some(at(2 + at(0) + index)))
        .take_while(|&index| index != 0)
        .find(|&index| matches(index))
}

impl Definition {
    fn symbol(&self) -> Elf64_Sym {
        // SAFETY: the entry lies in a loaded object's symbol table.
        unsafe { *self.entry }
    }

    pub fn span(&self) -> Span {
        let start = self.bias.wrapping_add(self.symbol().st_value as usize);
        start..start + self.symbol().st_size as usize
    }

    /// The loader passes a symbol without a value by.
    pub fn is_withdrawn(&self) -> bool {
        self.symbol().st_value == 0
    }

    pub fn is_function(&self) -> bool {
        matches!(self.symbol().st_info & 0xf, STT_FUNC | STT_GNU_IFUNC)
    }

    pub(super) fn entry_span(&self) -> Span {
        self.entry as usize..self.entry as usize + size_of::<Elf64_Sym>()
    }

    /// # Safety
    /// The entry must be writable, and the new target fit to stand in for the symbol.
    pub(super) unsafe fn set(&self, address: Option<usize>) {
        let value = address.map_or(0, |address| address.wrapping_sub(self.bias));
        // SAFETY: the caller's promise, and one aligned store is seen whole by the loader.
        unsafe { (&raw mut (*self.entry).st_value).write_volatile(value as u64) };
    }

    /// The address that a reference to the symbol is bound to.
    pub fn address(&self) -> usize {
        let start = self.span().start;
        if self.symbol().st_info & 0xf != STT_GNU_IFUNC {
            return start;
        }
        // SAFETY: the value of an indirect function is a resolver that takes nothing.
        unsafe { std::mem::transmute::<usize, extern "C" fn() -> usize>(start)() }
    }
}

pub fn segment(header: &Elf64_Phdr, bias: usize) -> Span {
    let start = bias.wrapping_add(header.p_vaddr as usize);
    start..start + header.p_memsz as usize
}

/// The segments that are loaded, in order.
pub fn segments(headers: &[Elf64_Phdr], bias: usize) -> impl Iterator<Item = Span> {
    let loads = headers.iter().filter(|load| load.p_type == libc::PT_LOAD);
    loads.map(move |load| segment(load, bias))
}

/// Empty if the first page does not hold them.
///
/// # Safety
/// `start` must be the first byte of an object that stays loaded.
pub unsafe fn program_headers<'a>(start: usize) -> &'a [Elf64_Phdr] {
    if !super::kernel::is_readable(start) {
        return &[];
    }
    // SAFETY: the first page is readable, and the headers are checked to lie inside it.
    unsafe {
        let header = &*(start as *const Elf64_Ehdr);
        let (offset, count) = (header.e_phoff as usize, usize::from(header.e_phnum));
        let fits = offset < PAGE && offset + count * size_of::<Elf64_Phdr>() <= PAGE;
        if !header.e_ident.starts_with(b"\x7fELF") || !fits || offset % WORD != 0 {
            return &[];
        }
        slice::from_raw_parts((start + offset) as _, count)
    }
}

/// # Safety
/// The headers and the bias must be those of an object that stays loaded.
pub unsafe fn build_id(headers: &[Elf64_Phdr], bias: usize) -> Option<&[u8]> {
    let is_loaded = |notes: &Span| {
        segments(headers, bias).any(|load| load.start <= notes.start && notes.end <= load.end)
    };
    let notes = headers.iter().filter(|note| note.p_type == libc::PT_NOTE);
    let mut notes = notes.filter(|note| is_loaded(&segment(note, bias)));
    notes.find_map(|note| {
        let (span, alignment) = (segment(note, bias), (note.p_align as usize).max(4));
        // SAFETY: the notes lie in a loaded segment.
        let mut rest = unsafe { slice::from_raw_parts(span.start as *const u8, span.len()) };
        loop {
            let field =
                |index: usize| Some(u32::from_ne_bytes(*rest.get(index * 4..)?.first_chunk()?));
            let name = 12..12 + field(0)? as usize;
            let content_start = name.end.next_multiple_of(alignment);
            let content = content_start..content_start + field(1)? as usize;
            if field(2)? == NT_GNU_BUILD_ID && rest.get(name)? == b"GNU\0" {
                return rest.get(content);
            }
            rest = rest.get(content.end.next_multiple_of(alignment)..)?;
        }
    })
}
