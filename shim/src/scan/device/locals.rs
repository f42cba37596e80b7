//! What lies among the program's thread-local variables and is not the program's: those of NVIDIA's
//! code, and the loader's records. Runs in a check, but for [`start`].

use super::makers::Makers;
use crate::scan::memory::Memory;
use crate::scan::runtime;
use crate::sys::Span;
use crate::sys::loader::{self, Placement};
use crate::sys::locals::Locals;
use leakshim_schema::Nvidia;
use once_cell::race::OnceBox;

static LINK_MAPS: OnceBox<Vec<Span>> = OnceBox::new();

/// No glibc has a smaller one.
const LINK_MAP_SIZE: usize = 1120;

pub fn start() {
    let link_maps = loader::objects().map(|object| std::ptr::from_ref(object) as usize);
    let link_maps = link_maps.map(|start| start..start + LINK_MAP_SIZE);
    let _ = LINK_MAPS.set(Box::new(link_maps.collect()));
}

pub(super) fn link_maps() -> impl Iterator<Item = Span> {
    LINK_MAPS.get().into_iter().flatten().cloned()
}

pub(super) fn nvidias(memory: &Memory<'_>, makers: &Makers<'_>) -> impl Iterator<Item = Locals> {
    let is_nvidias = |module: &Placement| {
        let mut known = makers.modules.iter();
        Nvidia::of(module.object().path()).is_some()
            || known.any(|(span, _)| span.contains(&module.object().landmark()))
    };
    loader::placements()
        .filter(is_nvidias)
        .filter_map(|module| runtime::fixed_locals(memory, &module))
}
