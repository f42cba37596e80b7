//! Where each object's thread-local storage (TLS) lies. May run anywhere, but for [`start`].
//!
//! A block of static TLS lies at a fixed offset from every thread pointer. The objects that a
//! program starts with have one, and so may one that `dlopen` loads. The others' TLS is dynamic:
//! the loader mallocs a block for each thread, and lists it in the thread's DTV.

use super::{link_map, loader, threads};
use crate::sys::arch::{TLS_IS_ABOVE, thread_pointer};
use crate::sys::elf::Object;
use crate::sys::memory::Memory;
use crate::sys::{Span, WORD};
use once_cell::race::OnceBox;
use std::ffi::{c_int, c_void};

/// An object's block of static TLS.
#[derive(Clone, Copy)]
pub struct StaticTls {
    /// How far from a thread pointer it starts, on the processor's side of it.
    offset: usize,
    size: usize,
}

/// This glibc does not show whether an object's TLS is static.
pub struct Unknown;

/// The `link_map` and the TLS offset of each object with TLS that the program started with.
static FIRST_OFFSETS: OnceBox<Vec<(usize, usize)>> = OnceBox::new();

/// The one use of `dl_iterate_phdr`. With no other thread, nobody else can hold its lock.
pub(super) fn start() {
    extern "C" fn note(info: *mut libc::dl_phdr_info, _: usize, offsets: *mut c_void) -> c_int {
        // SAFETY: the loader passes a valid `info`, and the list below.
        let (info, offsets) = unsafe { (&*info, &mut *offsets.cast::<Vec<(usize, usize)>>()) };
        let start = info.dlpi_tls_data as usize;
        let object = loader::objects().find(|object| object.bias == info.dlpi_addr as usize);
        if let Some(object) = object.filter(|_| start != 0) {
            offsets.push((object.link_map, thread_pointer().abs_diff(start)));
        }
        0
    }
    let mut offsets: Vec<(usize, usize)> = Vec::new();
    // SAFETY: `note` gets the pointer that it expects.
    unsafe { libc::dl_iterate_phdr(Some(note), (&raw mut offsets).cast()) };
    link_map::find_tls_offset_field(&offsets);
    let _ = FIRST_OFFSETS.set(Box::new(offsets));
}

impl StaticTls {
    /// `None` if the object has no TLS, or dynamic TLS.
    pub fn of(object: &Object) -> Result<Option<Self>, Unknown> {
        let Some(size) = object.segment(libc::PT_TLS).map(|segment| segment.len()) else {
            return Ok(None);
        };
        let mut first = FIRST_OFFSETS.get().into_iter().flatten();
        let offset = match first.find(|(link_map, _)| *link_map == object.link_map) {
            Some(&(_, offset)) => Some(offset),
            None => link_map::tls_offset(object.link_map).ok_or(Unknown)?,
        };
        Ok(offset.map(|offset| Self { offset, size }))
    }

    /// The block of the thread with this TCB.
    pub fn in_thread(self, thread: usize) -> Span {
        let start = match TLS_IS_ABOVE {
            true => (thread + threads::pointer_offset()).wrapping_add(self.offset),
            false => thread.wrapping_sub(self.offset),
        };
        start..start.saturating_add(self.size)
    }
}

/// The thread's dynamic thread vector (DTV), which points to each of its TLS blocks. The main
/// thread's first is no heap block.
pub fn dtv(memory: &dyn Memory, thread: usize) -> Option<Span> {
    const ENTRY: usize = 2 * WORD;
    let field = if TLS_IS_ABOVE {
        threads::pointer_offset()
    } else {
        WORD
    };
    let [table] = memory.words(thread + field)?;
    let [last] = memory.words(table.checked_sub(ENTRY)?)?;
    (last < 1 << 16).then(|| table..table.saturating_add((last + 1) * ENTRY))
}
