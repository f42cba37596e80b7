//! Changes what the loader has bound, in an object's GOT, or will bind, in its symbol table. Also
//! changes its client requests. May run inside malloc.

use super::arch::{
    ADDRESS_RELOCATIONS, CALL_RELOCATION, REQUEST_CODE, code_protection, page_size,
    redirect_request,
};
use super::elf::{self, Definition, Object};
use super::kernel::call;
use super::lock::{self, Lock, RawLock};
use super::{Span, WORD, pages, peek};

const PT_GNU_PROPERTY: u32 = 0x6474_e553;
const STB_WEAK: u8 = 2;
const DT_PLTRELSZ: usize = 2;
const DT_RELA: usize = 7;
const DT_RELASZ: usize = 8;
const DT_JMPREL: usize = 23;
const DT_RELACOUNT: usize = 0x6fff_fff9;

/// `Elf64_Rela`: the slot's offset, the symbol's index above the type, and the addend.
type Relocation = [usize; 3];

/// A word that the loader fills with the address of a symbol.
pub struct Reference {
    pub is_call: bool,
    symbol: usize,
    slot: usize,
    object: &'static Object,
}

impl Object {
    /// The relocations of the table with these tags, from the one numbered `first`.
    fn relocations(
        &self,
        [start, size]: [usize; 2],
        first: usize,
    ) -> impl Iterator<Item = Relocation> {
        let table = self.table(start);
        let bytes = table.and(self.dynamic_value(size)).unwrap_or(0);
        let offsets = (first * size_of::<Relocation>()..bytes).step_by(size_of::<Relocation>());
        offsets.map_while(move |offset| self.read(table? + offset))
    }

    pub fn references(&'static self) -> impl Iterator<Item = Reference> {
        // Most relocations name no symbol, and those come first.
        let relative = self.dynamic_value(DT_RELACOUNT).unwrap_or(0);
        let data = self.relocations([DT_RELA, DT_RELASZ], relative);
        data.chain(self.relocations([DT_JMPREL, DT_PLTRELSZ], 0))
            .filter(|&[_, info, addend]| addend == 0 && ADDRESS_RELOCATIONS.contains(&(info as _)))
            .map(move |[offset, info, _]| Reference {
                is_call: info as u32 == CALL_RELOCATION,
                symbol: info >> 32,
                slot: self.bias.wrapping_add(offset),
                object: self,
            })
    }

    /// The protection that the loader left the page of `address` with.
    fn protection(&self, address: usize) -> Option<i32> {
        let is_around = |header: &&libc::Elf64_Phdr| {
            header.p_type == libc::PT_LOAD && elf::segment(header, self.bias).contains(&address)
        };
        let flags = self.headers.iter().find(is_around)?.p_flags;
        let is_relro = self.segment(libc::PT_GNU_RELRO).is_some_and(|relro| {
            (relro.start / page_size()..relro.end / page_size()).contains(&(address / page_size()))
        });
        let granted = |flag, protection| if flags & flag == 0 { 0 } else { protection };
        let write = granted(if is_relro { 0 } else { libc::PF_W }, libc::PROT_WRITE);
        let properties = || self.read(self.segment(PT_GNU_PROPERTY)?.start);
        Some(libc::PROT_READ | write | granted(libc::PF_X, code_protection(properties)))
    }
}

impl Reference {
    /// What it is bound to now.
    pub fn target(&self) -> Option<usize> {
        self.object.read(self.slot)
    }

    pub fn is_weak(&self) -> bool {
        let symbol = self.object.symbol(self.symbol);
        symbol.is_some_and(|(symbol, _)| symbol.st_info >> 4 == STB_WEAK)
    }

    /// The symbol's name, cut at 255 bytes. Uses the private heap.
    pub fn name(&self) -> Option<std::ffi::CString> {
        let (_, address) = self.object.symbol(self.symbol)?;
        std::ffi::CString::new(peek::string(address, 255)?).ok()
    }
}

/// The right to patch. Two threads must not change the protection of the same pages at once.
pub struct Patcher(());

static PATCHER: Lock<Patcher> = Lock::new(Patcher(()));

pub fn lock() -> &'static RawLock {
    PATCHER.raw()
}

/// Runs `action`, unless a signal has interrupted this thread inside one of the shim's locks.
pub fn exclusively<T>(action: impl FnOnce(&Patcher) -> T) -> Option<T> {
    lock::may_lock().then(|| action(&PATCHER.lock()))
}

impl Patcher {
    /// Runs `write`, unless `span`, which lies in one segment, cannot be made writable.
    fn while_writable(&self, object: &Object, span: Span, write: impl FnOnce()) -> bool {
        let Some(original) = object.protection(span.start).filter(|_| object.is_loaded()) else {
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

    /// # Safety
    /// The address must be fit to stand for the symbol.
    pub unsafe fn bind(&self, reference: &Reference, address: usize) {
        let slot = reference.slot;
        // SAFETY: the slot is writable meanwhile.
        let write = || unsafe { (slot as *mut usize).write_unaligned(address) };
        self.while_writable(reference.object, slot..slot + WORD, write);
    }

    /// Makes these client requests, which are in order and in one segment, call the shim. Returns
    /// whether the code could be written.
    ///
    /// # Safety
    /// A request must start at each address, and no thread may be running one.
    pub unsafe fn redirect_requests(&self, object: &Object, addresses: &[usize]) -> bool {
        let Some((&first, last)) = addresses.first().zip(addresses.last()) else {
            return true;
        };
        let write = || {
            for &address in addresses {
                // SAFETY: the caller's promise, and the code is writable meanwhile.
                unsafe { redirect_request(address) };
            }
        };
        self.while_writable(object, first..last + REQUEST_CODE.len(), write)
    }

    /// Makes the loader's later lookups of these symbols of `object` find the given addresses, or
    /// with `None` skip the object. Returns whether the table could be written.
    ///
    /// # Safety
    /// Each new target must be fit to stand in for its symbol.
    pub unsafe fn redirect(
        &self,
        object: &Object,
        changes: impl Iterator<Item = (Definition, Option<usize>)> + Clone,
    ) -> bool {
        let entries = changes.clone().map(|(symbol, _)| symbol.entry_span());
        let span = entries.reduce(|a, b| a.start.min(b.start)..a.end.max(b.end));
        // SAFETY: the caller's promise, and the entries are writable meanwhile.
        let write = |(symbol, address): (Definition, _)| unsafe { symbol.set(address) };
        span.is_none_or(|span| self.while_writable(object, span, || changes.for_each(write)))
    }
}
