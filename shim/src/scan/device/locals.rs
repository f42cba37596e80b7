//! Where NVIDIA's code keeps its thread-local variables, if it was loaded at start-up. They then
//! lie among the program's. Gathered at start-up; reading it may run anywhere.

use crate::sys::arch::thread_pointer;
use crate::sys::{Span, loader};
use leakshim_schema::Nvidia;
use once_cell::race::OnceBox;

/// Each as its distance below a thread pointer, and its size.
static PARTS: OnceBox<Vec<(usize, usize)>> = OnceBox::new();

pub fn start() {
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
