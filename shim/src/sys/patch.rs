//! Changes to what the loader has bound, or will bind. Allocates nothing, so it may run inside
//! malloc; the loader's lock must keep two threads from doing it at once.

use super::arch::{ADDRESS_RELOCATIONS, CALL_RELOCATION, PAGE};
use super::elf::{self, Definition, Object};
use super::kernel::call;
use super::{Span, WORD, loader, pages};
use libc::Elf64_Sym;
use std::ffi::CStr;

const STB_WEAK: u8 = 2;
const DT_PLTRELSZ: usize = 2;
const DT_RELA: usize = 7;
const DT_RELASZ: usize = 8;
const DT_JMPREL: usize = 23;
const DT_RELACOUNT: usize = 0x6fff_fff9;

/// A word that the loader has filled with the address of a symbol.
pub struct Reference {
    pub name: &'static CStr,
    pub is_weak: bool,
    pub is_call: bool,
    slot: usize,
    object: &'static Object,
}

impl Object {
    /// The references whose present value `is_wanted` accepts.
    pub fn references(
        &'static self,
        is_wanted: impl Fn(usize) -> bool,
    ) -> impl Iterator<Item = Reference> {
        let list = |start, size| {
            let count = self.dynamic_value(size).unwrap_or(0) / size_of::<[usize; 3]>();
            // SAFETY: the dynamic section gives the table's address and size.
            let slice =
                |start| unsafe { std::slice::from_raw_parts(start as *const [usize; 3], count) };
            self.table(start).map(slice).unwrap_or_default()
        };
        // Most relocations name no symbol, and those come first.
        let relative = self.dynamic_value(DT_RELACOUNT).unwrap_or(0);
        let data = list(DT_RELA, DT_RELASZ).get(relative..).unwrap_or_default();
        let all = data.iter().chain(list(DT_JMPREL, DT_PLTRELSZ));
        all.filter_map(move |&[offset, info, addend]| {
            (addend == 0 && ADDRESS_RELOCATIONS.contains(&(info as u32))).then_some(())?;
            let slot = self.bias.wrapping_add(offset);
            // SAFETY: the loader has written the slot, and has read the symbol and its name.
            let (name, is_weak) = unsafe {
                is_wanted((slot as *const usize).read_unaligned()).then_some(())?;
                let symbol = &*(self.table(elf::DT_SYMTAB)? as *const Elf64_Sym).add(info >> 32);
                let name = self.table(elf::DT_STRTAB)? + symbol.st_name as usize;
                (CStr::from_ptr(name as _), symbol.st_info >> 4 == STB_WEAK)
            };
            Some(Reference {
                name,
                is_weak,
                is_call: info as u32 == CALL_RELOCATION,
                slot,
                object: self,
            })
        })
    }

    /// The protection that the loader left the page of `address` with.
    fn protection(&self, address: usize) -> Option<i32> {
        loader::find_header(|info| {
            (info.dlpi_addr as usize == self.bias).then_some(())?;
            let of_kind = |kind| {
                let headers = loader::headers_of(info)
                    .iter()
                    .filter(move |header| header.p_type == kind);
                headers.map(|header| (elf::segment(header, self.bias), header.p_flags))
            };
            let (_, flags) = of_kind(libc::PT_LOAD).find(|(span, _)| span.contains(&address))?;
            let is_sealed = of_kind(libc::PT_GNU_RELRO)
                .any(|(span, _)| (span.start / PAGE..span.end / PAGE).contains(&(address / PAGE)));
            let granted = |flag, protection| if flags & flag == 0 { 0 } else { protection };
            let write = if is_sealed {
                0
            } else {
                granted(libc::PF_W, libc::PROT_WRITE)
            };
            Some(libc::PROT_READ | write | granted(libc::PF_X, libc::PROT_EXEC))
        })
    }

    /// Runs `write`, unless `span`, which lies in one segment, cannot be made writable.
    fn while_writable(&self, span: Span, write: impl FnOnce()) -> bool {
        let Some(original) = self.protection(span.start) else {
            return false;
        };
        let span = pages::around(span);
        // SAFETY: the pages keep every permission that they had.
        let protect = |protection: i32| unsafe {
            call(
                libc::SYS_mprotect,
                [span.start, span.len(), protection as _],
            )
            .is_ok()
        };
        let is_writable = protect(original | libc::PROT_WRITE);
        if is_writable {
            write();
            protect(original);
        }
        is_writable
    }
}

impl Reference {
    /// # Safety
    /// The address must be fit to stand for the symbol.
    pub unsafe fn bind(&self, address: usize) {
        // SAFETY: the slot is writable meanwhile.
        let write = || unsafe { (self.slot as *mut usize).write_unaligned(address) };
        self.object
            .while_writable(self.slot..self.slot + WORD, write);
    }
}

/// Makes the loader's later lookups of these symbols of `object` find the given addresses, or with
/// `None` pass the object by. Returns whether the table could be written.
///
/// # Safety
/// Each new target must be fit to stand in for its symbol.
pub unsafe fn redirect(
    object: &Object,
    changes: impl Iterator<Item = (Definition, Option<usize>)> + Clone,
) -> bool {
    let entries = changes.clone().map(|(symbol, _)| symbol.entry_span());
    let span = entries.reduce(|a, b| a.start.min(b.start)..a.end.max(b.end));
    // SAFETY: the caller's promise, and the entries are writable meanwhile.
    let write = |(symbol, address): (Definition, _)| unsafe { symbol.set(address) };
    span.is_none_or(|span| object.while_writable(span, || changes.for_each(write)))
}
