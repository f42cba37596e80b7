//! The definitions that the shim's exports stand in front of. May run inside malloc once
//! resolved; resolving takes the loader's lock, so start-up resolves all that a signal handler
//! or a forked child may need.

use super::elf::{Definition, Object};
use super::loader;
use once_cell::race::OnceNonZeroUsize;
use std::ffi::CStr;
use std::num::NonZeroUsize;

/// Every copy of the shim exports this, so that two copies can tell each other from an allocator.
#[unsafe(export_name = "leakshim_format_version")]
static MARKER: u32 = leakshim_schema::FORMAT_VERSION;

pub fn is_any_shim(object: &Object) -> bool {
    object.find(c"leakshim_format_version").is_some()
}

/// The first definition after the shim's. The loader's list must not be changing.
pub fn after_shim(name: &CStr) -> Option<(&'static Object, Definition)> {
    let defining = |object: &'static Object| Some((object, object.find(name)?));
    let later = loader::objects().skip_while(|object| !loader::is_shim(object));
    // When the shim was not preloaded, libc may come before it.
    let candidates = later.chain(loader::objects().skip(1)).filter_map(defining);
    { candidates }.find(|(object, _)| !is_any_shim(object))
}

/// The object, if any, whose definition hides the shim's. The list must not be changing.
pub fn before_shim(name: &CStr) -> Option<&'static Object> {
    let mut earlier = loader::objects().take_while(|object| !loader::is_shim(object));
    earlier.find(|object| object.find(name).is_some())
}

pub struct Next {
    pub name: &'static CStr,
    address: OnceNonZeroUsize,
}

impl Next {
    pub const fn new(name: &'static CStr) -> Self {
        let address = OnceNonZeroUsize::new();
        Self { name, address }
    }

    /// For macros, which can append a zero byte but cannot make a C string.
    pub const fn named(terminated: &'static str) -> Self {
        match CStr::from_bytes_with_nul(terminated.as_bytes()) {
            Ok(name) => Self::new(name),
            Err(_) => panic!("a name ends with its only zero byte"),
        }
    }

    #[inline(always)]
    pub fn find(&self) -> Option<usize> {
        let address = self.address.get().or_else(|| self.resolve());
        address.map(NonZeroUsize::get)
    }

    #[cold]
    fn resolve(&self) -> Option<NonZeroUsize> {
        let (_, definition) = loader::with_objects_fixed(|| after_shim(self.name))?;
        let address = NonZeroUsize::new(definition.address())?;
        Some(self.address.get_or_init(|| address))
    }

    /// For a function of libc's that a sanitizer calls before its own `dl_iterate_phdr` works. The
    /// search ends at libc, before any object that could be changing.
    #[inline(always)]
    pub fn address_without_lock(&self) -> usize {
        if self.address.get().is_none()
            && let Some(address) =
                after_shim(self.name).and_then(|(_, found)| NonZeroUsize::new(found.address()))
        {
            let _ = self.address.set(address);
        }
        self.address()
    }

    /// A function that does not exist fails with `ENOSYS`.
    #[inline(always)]
    pub fn address(&self) -> usize {
        extern "C" fn missing() -> isize {
            super::kernel::set_errno(libc::ENOSYS);
            -1
        }
        self.find().unwrap_or(missing as *const () as usize)
    }

    /// Calls a function whose arguments and result are integers or pointers.
    ///
    /// # Safety
    /// The arguments must be valid for it, and it must not unwind.
    #[inline(always)]
    pub unsafe fn call<const N: usize>(&self, given: [usize; N]) -> usize {
        use std::mem::transmute;
        type Narrow = unsafe extern "C" fn(usize) -> usize;
        type Wide = unsafe extern "C" fn(usize, usize, usize, usize, usize, usize) -> usize;
        let mut all = [0; 6];
        all[..N].copy_from_slice(&given);
        let [a, b, c, d, e, f] = all;
        // SAFETY: the caller's promise; the calling convention ignores surplus registers.
        unsafe {
            match N {
                1 => transmute::<usize, Narrow>(self.address())(a),
                _ => transmute::<usize, Wide>(self.address())(a, b, c, d, e, f),
            }
        }
    }
}
