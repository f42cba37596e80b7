//! What lies among the program's thread-local variables and is not the program's: those of NVIDIA's
//! code, and the loader's records. Gathered at start-up; reading it may run anywhere.

use crate::sys::arch::thread_pointer;
use crate::sys::{Span, loader};
use leakshim_schema::Nvidia;
use once_cell::race::OnceBox;

/// Each as its distance below a thread pointer, and its size.
static PARTS: OnceBox<Vec<(usize, usize)>> = OnceBox::new();
static LINK_MAPS: OnceBox<Vec<Span>> = OnceBox::new();

/// No glibc has a smaller one.
const LINK_MAP_SIZE: usize = 1120;

pub fn start() {
    let link_maps = loader::objects().map(|object| std::ptr::from_ref(object) as usize);
    let link_maps = link_maps.map(|start| start..start + LINK_MAP_SIZE);
    let _ = LINK_MAPS.set(Box::new(link_maps.collect()));
    let nvidias = loader::objects().filter(|object| Nvidia::of(object.path()).is_some());
    let parts = nvidias.filter_map(|object| {
        loader::find_header(|info| {
            let mut headers = loader::headers_of(info).iter();
            let size = headers
                .find(|header| header.p_type == libc::PT_TLS)?
                .p_memsz;
            let distance = thread_pointer().wrapping_sub(info.dlpi_tls_data as usize);
            (info.dlpi_addr as usize == object.bias).then_some((distance, size as usize))
        })
    });
    let _ = PARTS.set(Box::new(parts.collect()));
}

pub(super) fn link_maps() -> impl Iterator<Item = Span> {
    LINK_MAPS.get().into_iter().flatten().cloned()
}

pub(super) fn of_thread(pointer: usize) -> impl Iterator<Item = Span> {
    PARTS
        .get()
        .into_iter()
        .flatten()
        .map(move |&(distance, size)| {
            let start = pointer.wrapping_sub(distance);
            start..start.saturating_add(size)
        })
}
