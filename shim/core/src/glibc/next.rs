//! The definitions that the shim's exports stand in front of. May run anywhere.

use super::loader;
use crate::sys::elf::{Definition, Object};
use once_cell::race::OnceNonZeroUsize;
use std::ffi::CStr;
use std::num::NonZeroUsize;

/// Every copy of the shim exports this name, so that two copies can tell each other from an allocator.
pub fn is_any_shim(object: &Object) -> bool {
    object.find(c"leakshim_format_version").is_some()
}

/// The first definition after the shim's.
pub fn after_shim(name: &CStr) -> Option<(&'static Object, Definition)> {
    let defining = |object: &'static Object| Some((object, object.find(name)?));
    let search = || {
        // When the shim was not preloaded, libc may come before it.
        let objects = loader::shim().successors().chain(loader::objects().skip(1));
        { objects.filter_map(defining) }.find(|(object, _)| !is_any_shim(object))
    };
    search().or_else(|| {
        loader::refresh();
        search()
    })
}

/// The object, if any, whose definition hides the shim's.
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
        let (_, definition) = after_shim(self.name)?;
        let address = NonZeroUsize::new(definition.address())?;
        Some(self.address.get_or_init(|| address))
    }

    /// A function that does not exist fails with `ENOSYS`.
    #[inline(always)]
    pub fn address(&self) -> usize {
        extern "C" fn missing() -> isize {
            crate::sys::kernel::set_errno(libc::ENOSYS);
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
