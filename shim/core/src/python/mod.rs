//! What the shim knows of CPython: where its structures keep things, and which Python line a thread
//! is running. The hooks are in `hooks::python`, and the verdicts on objects in `scan::python`.
//!
//! Each module says where it may run.

pub mod context;
pub mod frames;
pub mod interpreter;
pub mod layout;
pub mod modules;
pub mod objects;

use crate::sys::lock;
use crate::unwind::EntryPoint;
use crate::unwind::depot::{self, Node};
use once_cell::race::OnceRef;

/// The first frames of the blocks that the shim serves in place of Python's own allocator.
pub static OBJECT_MALLOC: EntryPoint = EntryPoint(c"PyObject_Malloc");
pub static OBJECT_REALLOC: EntryPoint = EntryPoint(c"PyObject_Realloc");

#[inline(always)]
pub fn is_object_allocator(function: &EntryPoint) -> bool {
    std::ptr::eq(function, &OBJECT_MALLOC) || std::ptr::eq(function, &OBJECT_REALLOC)
}

/// Whether it is one of the functions that imports call millions of times.
#[inline(always)]
pub fn is_host_allocator(function: &EntryPoint) -> bool {
    matches!(
        function.0.to_bytes(),
        b"malloc" | b"calloc" | b"realloc" | [b'_', b'Z', b'n', ..]
    )
}

static SHARED_SITE: OnceRef<'static, Node> = OnceRef::new();

/// The one site of the small objects that are made during start-up, teardown and the imports of
/// libraries. Those are most of a short program's objects, and none of them can be a finding.
#[inline]
pub fn shared_site() -> Option<&'static Node> {
    let store = || lock::may_record().then(|| depot::store_list(&OBJECT_MALLOC, 0, [].into_iter()));
    SHARED_SITE
        .get_or_try_init(|| store().flatten().ok_or(()))
        .ok()
}

pub fn is_shared_site(node: &Node) -> bool {
    SHARED_SITE
        .get()
        .is_some_and(|shared| std::ptr::eq(shared, node))
}
