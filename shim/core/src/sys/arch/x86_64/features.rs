//! What differs between one machine and the next on other processors. May run anywhere.

#[inline(always)]
pub const fn kernels_page_size() -> usize {
    4096
}

/// A return address as a frame has saved it has no signature to take off.
#[inline(always)]
pub fn unsigned(return_address: usize) -> usize {
    return_address
}

/// The address that a load or a store through `pointer` reaches. They ignore none of its bits.
#[inline(always)]
pub fn as_loaded(pointer: usize) -> usize {
    pointer
}

/// Runs the resolver of an indirect function as the loader does.
///
/// # Safety
/// `resolver` must be one.
pub unsafe fn resolve_indirect(resolver: usize) -> usize {
    // SAFETY: the caller's promise, and a resolver takes nothing.
    unsafe { std::mem::transmute::<usize, extern "C" fn() -> usize>(resolver)() }
}

/// The protection that the loader gives an object's code, whatever its properties.
pub fn code_protection(_properties: impl FnOnce() -> Option<[u32; 7]>) -> i32 {
    libc::PROT_EXEC
}

/// A count of a few billion a second, which is much cheaper to read than a clock.
#[inline(always)]
pub fn cycles() -> u64 {
    // SAFETY: reads a counter.
    unsafe { std::arch::x86_64::_rdtsc() }
}
