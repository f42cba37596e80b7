//! What lies among the program's thread-local variables and is not the program's: those of NVIDIA's
//! code, and the loader's records. Gathered at start-up; reading it may run anywhere.

use crate::sys::locals::Locals;
use crate::sys::{Span, loader};
use leakshim_schema::Nvidia;
use once_cell::race::OnceBox;

static PARTS: OnceBox<Vec<Locals>> = OnceBox::new();
static LINK_MAPS: OnceBox<Vec<Span>> = OnceBox::new();

/// No glibc has a smaller one.
const LINK_MAP_SIZE: usize = 1120;

pub fn start() {
    let link_maps = loader::objects().map(|object| std::ptr::from_ref(object) as usize);
    let link_maps = link_maps.map(|start| start..start + LINK_MAP_SIZE);
    let _ = LINK_MAPS.set(Box::new(link_maps.collect()));
    let nvidias = loader::objects().filter(|object| Nvidia::of(object.path()).is_some());
    let _ = PARTS.set(Box::new(nvidias.filter_map(Locals::of).collect()));
}

pub(super) fn link_maps() -> impl Iterator<Item = Span> {
    LINK_MAPS.get().into_iter().flatten().cloned()
}

pub(super) fn of_thread(pointer: usize) -> impl Iterator<Item = Span> {
    let parts = PARTS.get().into_iter().flatten();
    parts.map(move |locals| locals.in_thread(pointer))
}
