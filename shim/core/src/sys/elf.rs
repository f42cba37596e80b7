//! The symbols and headers of a loaded object.
//!
//! Unlike `dlsym` a lookup takes no lock, allocates nothing and leaves `dlerror` alone, so it may
//! run inside malloc and before libc is initialised. An object that came with `dlopen` can be
//! unmapped in the middle of one, so its memory is read through [`peek`].

use super::peek::{self, Plain};
use super::{Span, WORD, pages};
use libc::{Elf64_Phdr, Elf64_Sym};
use std::ffi::CStr;
use std::slice;
use std::sync::atomic::Ordering::Acquire;
use std::sync::atomic::{AtomicBool, AtomicPtr};

const DT_HASH: usize = 4;
const DT_STRTAB: usize = 5;
const DT_SYMTAB: usize = 6;
const DT_GNU_HASH: usize = 0x6fff_fef5;
const DT_VERSYM: usize = 0x6fff_fff0;
const STT_FUNC: u8 = 2;
const STT_GNU_IFUNC: u8 = 10;
const HIDDEN_VERSION: u16 = 0x8000;
const NT_GNU_BUILD_ID: u32 = 3;

/// What the shim knows of an executable or a shared library. It stays valid after the object has
/// been unloaded, and then finds no symbol.
pub struct Object {
    pub bias: usize,
    /// The address of the loader's own record.
    pub link_map: usize,
    /// Objects are numbered in the order in which they were first seen, from 1.
    pub number: usize,
    /// From the page of the first segment to the end of the last.
    pub span: Span,
    /// Empty if they could not be found.
    pub headers: &'static [Elf64_Phdr],
    /// The address of the dynamic section.
    pub dynamic: usize,
    dynamic_entries: &'static [[usize; 2]],
    path: &'static CStr,
    symbols: Option<SymbolTable>,
    /// It was loaded with the program, and so is never unloaded.
    pub is_permanent: bool,
    pub is_loaded: AtomicBool,
    pub next: AtomicPtr<Object>,
}

struct SymbolTable {
    entries: usize,
    names: usize,
    versions: Option<usize>,
    hash: HashTable,
}

enum HashTable {
    Gnu {
        bucket_count: u32,
        first_symbol: usize,
        /// The Bloom filter, which turns most names away without a read of the object.
        filter: &'static [usize],
        shift: u32,
        buckets: usize,
    },
    SystemV(usize),
}

/// A symbol that an object defines.
#[derive(Clone, Copy)]
pub struct Definition {
    symbol: Elf64_Sym,
    entry: usize,
    bias: usize,
}

/// The public part of the loader's `struct link_map`.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Head {
    pub bias: usize,
    pub name: usize,
    pub dynamic: usize,
    pub next: usize,
}

// SAFETY: the fields are integers.
unsafe impl Plain for Head {}

/// Gives a lasting copy of some words.
pub type Keep<'a> = &'a mut dyn FnMut(Vec<usize>) -> &'static [usize];

/// Where an object is, as the loader's list gives it.
pub struct Listing {
    pub link_map: usize,
    pub head: Head,
    pub number: usize,
    pub is_permanent: bool,
}

impl Listing {
    /// `count` items of the object's memory, for good.
    fn lasting<T: Plain>(&self, at: usize, count: usize, keep: Keep<'_>) -> Option<&'static [T]> {
        const { assert!(size_of::<T>().is_multiple_of(WORD) && align_of::<T>() == WORD) };
        let mut start = at as *const T;
        if !self.is_permanent || !start.is_aligned() || start.is_null() {
            let mut words = vec![0; count * size_of::<T>() / WORD];
            peek::copy(at, &mut words)?;
            start = keep(words).as_ptr().cast();
        }
        // SAFETY: the items are aligned, and lie in a lasting copy or in a permanent object.
        Some(unsafe { slice::from_raw_parts(start, count) })
    }

    fn path(&self, keep: Keep<'_>) -> Option<&'static CStr> {
        let start = match self.head.name {
            0 => return Some(c""),
            name if self.is_permanent => name as *const _,
            name => {
                let text = peek::string(name, libc::PATH_MAX as usize)?;
                let mut words = vec![0; text.len() / WORD + 1];
                for (index, byte) in text.into_iter().enumerate() {
                    words[index / WORD] |= usize::from(byte) << (index % WORD * 8);
                }
                keep(words).as_ptr().cast()
            }
        };
        // SAFETY: the text is terminated, and lies in a lasting copy or with a permanent object.
        Some(unsafe { CStr::from_ptr(start) })
    }

    /// The program headers at this place, and the length of the dynamic section. They are taken
    /// for the object's only if they name its dynamic section.
    fn headers(
        &self,
        (address, count): (usize, usize),
        keep: Keep<'_>,
    ) -> Option<(&'static [Elf64_Phdr], usize)> {
        let headers: &[Elf64_Phdr] = self.lasting(address, count, keep)?;
        let dynamic = segments_of(headers, libc::PT_DYNAMIC, self.head.bias).next()?;
        (dynamic.start == self.head.dynamic).then_some((headers, dynamic.len() / (2 * WORD)))
    }

    /// Fails if the object has gone. `places` are where its program headers may be.
    pub fn describe(
        &self,
        mut places: impl Iterator<Item = (usize, usize)>,
        keep: Keep<'_>,
    ) -> Option<Object> {
        let Head { bias, dynamic, .. } = self.head;
        let found = places.find_map(|place| self.headers(place, keep));
        let (headers, entry_count) = found.unwrap_or_else(|| {
            let tags = (0..).map_while(|index| peek::value::<usize>(dynamic + index * 2 * WORD));
            (&[], tags.take_while(|&tag| tag != 0).count())
        });
        let span = segments(headers, bias).reduce(|a, b| a.start.min(b.start)..a.end.max(b.end));
        let mut object = Object {
            bias,
            link_map: self.link_map,
            number: self.number,
            span: span.map_or(0..0, |span| pages::around(span.clone()).start..span.end),
            headers,
            dynamic,
            dynamic_entries: self.lasting(dynamic, entry_count, keep)?,
            path: self.path(keep)?,
            symbols: None,
            is_permanent: self.is_permanent,
            is_loaded: AtomicBool::new(true),
            next: AtomicPtr::default(),
        };
        object.symbols = self.symbol_table(&object, keep);
        Some(object)
    }

    fn symbol_table(&self, object: &Object, keep: Keep<'_>) -> Option<SymbolTable> {
        let hash = match object.table(DT_GNU_HASH) {
            Some(table) => {
                let [bucket_count, first_symbol, filter_words, shift] = object.read(table)?;
                let filter = table + size_of::<[u32; 4]>();
                HashTable::Gnu {
                    bucket_count,
                    first_symbol: first_symbol as usize,
                    filter: self.lasting(filter, filter_words.min(1 << 24) as usize, keep)?,
                    shift,
                    buckets: filter + filter_words as usize * WORD,
                }
            }
            None => HashTable::SystemV(object.table(DT_HASH)?),
        };
        Some(SymbolTable {
            entries: object.table(DT_SYMTAB)?,
            names: object.table(DT_STRTAB)?,
            versions: object.table(DT_VERSYM),
            hash,
        })
    }
}

impl Object {
    /// Empty for the executable. A zero byte follows it.
    pub fn path(&self) -> &'static [u8] {
        self.path.to_bytes()
    }

    pub fn file_name(&self) -> &[u8] {
        let name = self.path().rsplit(|&byte| byte == b'/').next();
        name.unwrap_or_default()
    }

    pub fn is_loaded(&self) -> bool {
        self.is_loaded.load(Acquire)
    }

    /// Whether `address` lies in one of its segments. Other things may lie between those.
    #[inline]
    pub fn contains(&self, address: usize) -> bool {
        self.span.contains(&address) && self.segments().any(|load| load.contains(&address))
    }

    /// The segments that are loaded, in order.
    pub fn segments(&self) -> impl Iterator<Item = Span> + use<> {
        segments(self.headers, self.bias)
    }

    /// The first segment of this type, such as `PT_TLS`.
    pub fn segment(&self, kind: u32) -> Option<Span> {
        segments_of(self.headers, kind, self.bias).next()
    }

    /// The objects that were loaded after this one.
    pub fn successors(&self) -> impl Iterator<Item = &'static Self> + Clone + use<> {
        // SAFETY: the links are null or point to records, which are never freed.
        let next = |object: &Self| unsafe { object.next.load(Acquire).as_ref() };
        std::iter::successors(next(self), move |object| next(object))
    }

    /// A value that one of the object's own tables leads to.
    pub fn read<T: Plain>(&self, address: usize) -> Option<T> {
        match self.is_permanent {
            // SAFETY: the loader follows the same tables, and the object stays mapped.
            true => Some(unsafe { (address as *const T).read_unaligned() }),
            false => self.is_loaded().then(|| peek::value(address))?,
        }
    }

    pub fn dynamic_value(&self, tag: usize) -> Option<usize> {
        let mut entries = self.dynamic_entries.iter().take_while(|[tag, _]| *tag != 0);
        entries.find(|entry| entry[0] == tag).map(|entry| entry[1])
    }

    /// The loader relocates these addresses in place, unless the section is read-only, as the
    /// vDSO's is. gVisor's vDSO is linked at a higher address than it is loaded at.
    pub fn table(&self, tag: usize) -> Option<usize> {
        let address = self.dynamic_value(tag)?;
        let is_inside = |address: &usize| match self.headers {
            [] => address.abs_diff(self.dynamic) < 1 << 32,
            _ => self.span.contains(address),
        };
        let candidates = [address, address.wrapping_add(self.bias)];
        candidates.into_iter().find(is_inside)
    }

    /// The entry with this index in the symbol table, and the address of its name.
    pub fn symbol(&self, index: usize) -> Option<(Elf64_Sym, usize)> {
        let table = self.symbols.as_ref()?;
        let symbol: Elf64_Sym = self.read(table.entries + index * size_of::<Elf64_Sym>())?;
        Some((symbol, table.names + symbol.st_name as usize))
    }

    fn has_text(&self, address: usize, text: &CStr) -> bool {
        if self.is_permanent {
            // SAFETY: the names of symbols are terminated, and the object stays mapped.
            return unsafe { CStr::from_ptr(address as _) } == text;
        }
        let mut parts = text
            .to_bytes_with_nul()
            .chunks(64)
            .zip((address..).step_by(64));
        parts.all(|(wanted, address)| {
            let found = &mut [0; 64][..wanted.len()];
            peek::copy(address, found).is_some() && found == wanted
        })
    }

    /// The default version of `name`.
    pub fn find(&self, name: &CStr) -> Option<Definition> {
        let found = self.find_even_if_withdrawn(name);
        found.filter(|found| !found.is_withdrawn())
    }

    pub fn find_even_if_withdrawn(&self, name: &CStr) -> Option<Definition> {
        let table = self.symbols.as_ref()?;
        let definition = |index: usize| {
            let (symbol, its_name) = self.symbol(index)?;
            (symbol.st_shndx != 0 && self.has_text(its_name, name)).then_some(())?;
            let version = |versions| self.read::<u16>(versions + index * size_of::<u16>());
            (table.versions.map_or(Some(0), version)? & HIDDEN_VERSION == 0).then(|| Definition {
                symbol,
                entry: table.entries + index * size_of::<Elf64_Sym>(),
                bias: self.bias,
            })
        };
        let item = |array: usize, index: usize| self.read::<u32>(array + index * size_of::<u32>());
        match table.hash {
            HashTable::Gnu {
                bucket_count,
                first_symbol,
                filter,
                shift,
                buckets,
            } => {
                let hash = gnu_hash(name);
                let word = filter[((hash / usize::BITS) as usize).checked_rem(filter.len())?];
                let has_bit = |bit: u32| word >> (bit % usize::BITS) & 1 != 0;
                (has_bit(hash) && has_bit(hash.wrapping_shr(shift))).then_some(())?;
                let chains = buckets + bucket_count as usize * size_of::<u32>();
                for index in item(buckets, hash.checked_rem(bucket_count)? as usize)? as usize.. {
                    // An empty bucket has zero.
                    let link = item(
                        chains,
                        index.checked_sub(first_symbol).filter(|_| index != 0)?,
                    )?;
                    let found = (link | 1 == hash | 1).then(|| definition(index)).flatten();
                    if found.is_some() || link & 1 != 0 {
                        return found;
                    }
                }
                None
            }
            HashTable::SystemV(table) => {
                let [bucket_count, symbol_count]: [u32; 2] = self.read(table)?;
                let bucket = system_v_hash(name).checked_rem(bucket_count)?;
                let next = |&index: &u32| item(table, 2 + bucket_count as usize + index as usize);
                let chain = std::iter::successors(item(table, 2 + bucket as usize), next);
                let chain = chain.take_while(|&index| index != 0);
                { chain.take(symbol_count as usize) }.find_map(|index| definition(index as usize))
            }
        }
    }

    /// Uses the private heap.
    pub fn build_id(&self) -> Option<Vec<u8>> {
        let notes = self.headers.iter();
        notes
            .filter(|note| note.p_type == libc::PT_NOTE)
            .find_map(|note| {
                let span = segment(note, self.bias);
                (self.contains(span.start) && span.len() <= 1 << 20).then_some(())?;
                let mut bytes = vec![0; span.len()];
                peek::copy(span.start, &mut bytes)?;
                build_id_in(&bytes, (note.p_align as usize).max(4)).map(<[u8]>::to_vec)
            })
    }
}

fn gnu_hash(name: &CStr) -> u32 {
    let step = |hash: u32, &byte| hash.wrapping_mul(33).wrapping_add(u32::from(byte));
    name.to_bytes().iter().fold(5381, step)
}

fn system_v_hash(name: &CStr) -> u32 {
    name.to_bytes().iter().fold(0, |hash: u32, &byte| {
        let hash = (hash << 4).wrapping_add(byte.into());
        (hash ^ (hash >> 24 & 0xf0)) & 0x0fff_ffff
    })
}

fn build_id_in(mut notes: &[u8], alignment: usize) -> Option<&[u8]> {
    loop {
        let field =
            |index: usize| Some(u32::from_ne_bytes(*notes.get(index * 4..)?.first_chunk()?));
        let name = 12..12 + field(0)? as usize;
        let content_start = name.end.next_multiple_of(alignment);
        let content = content_start..content_start + field(1)? as usize;
        if field(2)? == NT_GNU_BUILD_ID && notes.get(name)? == b"GNU\0" {
            return notes.get(content);
        }
        notes = notes.get(content.end.next_multiple_of(alignment)..)?;
    }
}

impl Definition {
    pub fn span(&self) -> Span {
        let start = self.bias.wrapping_add(self.symbol.st_value as usize);
        start..start + self.symbol.st_size as usize
    }

    /// The loader skips a symbol whose value is zero.
    pub fn is_withdrawn(&self) -> bool {
        self.symbol.st_value == 0
    }

    pub fn is_function(&self) -> bool {
        matches!(self.symbol.st_info & 0xf, STT_FUNC | STT_GNU_IFUNC)
    }

    pub fn entry_span(&self) -> Span {
        self.entry..self.entry + size_of::<Elf64_Sym>()
    }

    /// # Safety
    /// The entry must be writable, and the new target fit to stand in for the symbol.
    pub unsafe fn set(&self, address: Option<usize>) {
        let value = address.map_or(0, |address| address.wrapping_sub(self.bias));
        let entry = self.entry as *mut Elf64_Sym;
        // SAFETY: the caller's promise, and one aligned store is seen whole by the loader.
        unsafe { (&raw mut (*entry).st_value).write_volatile(value as u64) };
    }

    /// The address that a reference to the symbol is bound to.
    pub fn address(&self) -> usize {
        let start = self.span().start;
        if self.symbol.st_info & 0xf != STT_GNU_IFUNC {
            return start;
        }
        // SAFETY: the value of an indirect function is its resolver.
        unsafe { super::arch::resolve_indirect(start) }
    }
}

pub fn segment(header: &Elf64_Phdr, bias: usize) -> Span {
    let start = bias.wrapping_add(header.p_vaddr as usize);
    start..start.saturating_add(header.p_memsz as usize)
}

fn segments_of(headers: &[Elf64_Phdr], kind: u32, bias: usize) -> impl Iterator<Item = Span> {
    let headers = headers.iter().filter(move |header| header.p_type == kind);
    headers.map(move |header| segment(header, bias))
}

fn segments(headers: &[Elf64_Phdr], bias: usize) -> impl Iterator<Item = Span> {
    segments_of(headers, libc::PT_LOAD, bias)
}

/// The address and the number of the program headers of the ELF file that is mapped at `start`.
pub fn headers_of_file(start: usize) -> Option<(usize, usize)> {
    let header: libc::Elf64_Ehdr = peek::value(start)?;
    let address = start.checked_add(header.e_phoff as usize)?;
    let is_elf = header.e_ident.starts_with(b"\x7fELF");
    let is_mapped = peek::value::<Elf64_Phdr>(address).is_some();
    (is_elf && is_mapped).then_some((address, header.e_phnum.into()))
}
