//! The executable and the libraries that stacks have passed through, unloaded ones included.
//! Adding one may run inside malloc. The list may be read anywhere.

use super::age::Age;
use super::node::next_id;
use super::site::SiteId;
use crate::glibc::{loader, next};
use crate::sys::append_list::{AppendList, Link};
use crate::sys::file::{self, Status};
use crate::sys::lock::{Lock, RawLock};
use crate::sys::{Span, elf, pages, spans};
use std::collections::BTreeMap;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

/// What a module's allocations and data mean for the check.
#[derive(Clone, Copy, Eq, PartialEq)]
pub enum Role {
    Program,
    /// Part of the C or C++ runtime, which keeps buffers of its own until the process ends.
    Runtime,
    Loader,
    /// A replacement for malloc, such as jemalloc.
    Allocator,
    Shim,
}

const RUNTIME_PREFIXES: [&str; 13] = [
    "libc.so",
    "libc-2",
    "libpthread",
    "libdl.so",
    "librt.so",
    "libanl.so",
    "libresolv",
    "libnss_",
    "libgcc_s.so",
    "libstdc++.so",
    "libc++.so",
    "libc++abi.so",
    "libunwind.so",
];

impl Role {
    pub fn of(object: &elf::Object) -> Self {
        let name = object.file_name();
        let is_runtime = |prefix: &&str| name.starts_with(prefix.as_bytes());
        // A larger library that merely contains an allocator also holds the program's data.
        let is_allocator = || {
            let named = name.windows(5).any(|part| part == b"alloc");
            named && object.find(c"malloc").is_some()
        };
        if next::is_any_shim(object) {
            Self::Shim
        } else if object.find(c"_rtld_global").is_some() {
            Self::Loader
        } else if RUNTIME_PREFIXES.iter().any(is_runtime) {
            Self::Runtime
        } else if is_allocator() {
            Self::Allocator
        } else {
            Self::Program
        }
    }
}

pub struct Module {
    /// From its first page to its last byte. Other mappings may lie in between: see [`Self::parts`].
    pub span: Span,
    parts: Vec<Span>,
    pub bias: usize,
    pub path: Vec<u8>,
    pub build_id: Option<Vec<u8>>,
    /// Only where there is no build id to tell a rebuilt file by.
    pub file: Option<Status>,
    pub role: Role,
    pub(super) age: Age,
    /// The first stack that was stored after it was unloaded.
    end_site: AtomicU32,
}

impl Module {
    pub fn describe(object: &elf::Object) -> Self {
        let path = match object.path() {
            b"" => file::read_link(b"/proc/thread-self/exe").unwrap_or_default(),
            path if path.contains(&b'/') => file::absolute(path),
            name => name.to_vec(),
        };
        let build_id = object.build_id();
        Self {
            span: object.span.clone(),
            parts: spans::union(object.segments().map(pages::around).collect()),
            bias: object.bias,
            file: build_id.is_none().then(|| Status::of(&path).ok()).flatten(),
            path,
            build_id,
            role: Role::of(object),
            age: Age::now(),
            end_site: AtomicU32::new(u32::MAX),
        }
    }

    /// The pages of its segments. The kernel maps the executable and the loader, and leaves the gaps
    /// between their segments free. Older linkers make those 2 MiB wide, so whole libraries fit.
    pub fn parts(&self) -> impl Iterator<Item = Span> {
        self.parts.iter().cloned()
    }

    pub fn contains(&self, address: usize) -> bool {
        spans::contain(&self.parts, address)
    }

    pub fn is_loaded(&self) -> bool {
        self.end_site.load(Relaxed) == u32::MAX
    }

    pub fn was_loaded_for(&self, site: SiteId) -> bool {
        (self.age.first_site.0..self.end_site.load(Relaxed)).contains(&site.0)
    }
}

static ALL: AppendList<Module> = AppendList::new();
/// By the address of their `link_map`.
static LOADED: Lock<BTreeMap<usize, &Module>> = Lock::new(BTreeMap::new());

pub fn lock() -> &'static RawLock {
    LOADED.raw()
}

pub fn all() -> impl Iterator<Item = &'static Module> {
    ALL.iter()
}

/// Puts the module on the list, if it is not there yet.
pub fn note(object: &elf::Object) -> &'static Module {
    let add = || ALL.push(Box::leak(Box::new(Link::new(Module::describe(object)))));
    LOADED.lock().entry(object.link_map).or_insert_with(add)
}

pub fn note_at(address: usize) -> Option<&'static Module> {
    loader::locate(address).map(note)
}

/// Returns the module, if `link_map` is that of a module on the list.
pub fn unload(link_map: usize) -> Option<&'static Module> {
    let module = LOADED.lock().remove(&link_map)?;
    module.end_site.store(next_id().0, Relaxed);
    Some(module)
}

/// For a check: every object that is loaded, whether or not a stack has passed through it.
pub fn describe_all_loaded() -> impl Iterator<Item = Module> {
    loader::objects().map(Module::describe)
}
