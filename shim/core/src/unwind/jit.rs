//! Unwind tables that the program registers for code that it generates.
//!
//! libgcc keeps the same list, but allocates while it holds that list's lock, so it cannot be
//! asked from inside malloc. This module may run there, and finds nothing in a check.

use super::cfi::{Fde, Section};
use crate::sys::elf::Object;
use crate::sys::lock::{Lock, RawLock};
use crate::sys::{Span, tls};
use gimli::{CieOrFde, EhFrame, EhFrameOffset, UnwindSection};
use std::collections::BTreeMap;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

struct EntryPoint {
    end: usize,
    section: usize,
    offset: usize,
}

struct Registration {
    end: usize,
    functions: Vec<Span>,
    /// Some stack has been walked through it.
    was_used: bool,
}

struct Registry {
    /// By the address of their code.
    functions: BTreeMap<usize, EntryPoint>,
    /// By the address of their section.
    registrations: BTreeMap<usize, Registration>,
}

static REGISTRY: Lock<Registry> = Lock::new(Registry {
    functions: BTreeMap::new(),
    registrations: BTreeMap::new(),
});

static HAS_ANY: AtomicBool = AtomicBool::new(false);

/// Whether the program has ever registered a table.
pub fn has_any() -> bool {
    HAS_ANY.load(Relaxed)
}

pub fn lock() -> &'static RawLock {
    REGISTRY.raw()
}

/// # Safety
/// `start` must be an `.eh_frame` section that ends with a zero length, as libgcc requires, and
/// that stays mapped until it is deregistered.
pub unsafe fn register(start: usize) {
    HAS_ANY.store(true, Relaxed);
    let mut end = start;
    // SAFETY: each entry starts with its length.
    while let length @ 1..0xffff_fff0 = unsafe { (end as *const u32).read_unaligned() } {
        end += size_of::<u32>() + length as usize;
    }
    // SAFETY: the caller's promise.
    let Section { frames, bases } = unsafe { Section::new(start..end) };
    let mut registry = REGISTRY.lock();
    let (mut entries, mut functions) = (frames.entries(&bases), Vec::new());
    while let Ok(Some(entry)) = entries.next() {
        if let CieOrFde::Fde(partial) = entry
            && let Ok(description) = partial.parse(EhFrame::cie_from_offset)
        {
            let code = description.initial_address() as usize..description.end_address() as usize;
            let function = EntryPoint {
                end: code.end,
                section: start,
                offset: description.offset(),
            };
            registry.functions.insert(code.start, function);
            functions.push(code);
        }
    }
    let registration = Registration {
        end,
        functions,
        was_used: false,
    };
    registry.registrations.insert(start, registration);
}

/// Returns the code that the section described, if anything may have been remembered about it.
pub fn deregister(start: usize) -> Option<Span> {
    let mut registry = REGISTRY.lock();
    let Registration {
        functions,
        was_used,
        ..
    } = registry.registrations.remove(&start)?;
    for code in &functions {
        registry.functions.remove(&code.start);
    }
    let hull = functions
        .into_iter()
        .reduce(|a, b| a.start.min(b.start)..a.end.max(b.end));
    hull.filter(|_| was_used)
}

/// The description of running code: from the module that it lies in, or else a registered one.
pub fn fde_covering(address: usize, module: Option<&Object>) -> Option<Fde> {
    let in_module = module.and_then(|module| Fde::in_module(address, module));
    in_module.or_else(|| registered_entry(address))
}

fn registered_entry(address: usize) -> Option<Fde> {
    (tls::CHECK.get() == 0).then_some(())?;
    let registry = &mut *REGISTRY.lock();
    let (_, function) = registry.functions.range(..=address).next_back()?;
    (address < function.end).then_some(())?;
    let registration = registry.registrations.get_mut(&function.section)?;
    registration.was_used = true;
    // SAFETY: the code is running, so its tables stay registered.
    let section = unsafe { Section::new(function.section..registration.end) };
    let offset = EhFrameOffset(function.offset);
    let description =
        section
            .frames
            .fde_from_offset(&section.bases, offset, EhFrame::cie_from_offset);
    let description = description.ok()?;
    Some(Fde {
        section,
        description,
    })
}
