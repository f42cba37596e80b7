//! What differs between one machine and the next. May run anywhere.

use std::arch::asm;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

fn auxiliary(key: libc::c_ulong) -> usize {
    // SAFETY: reads what the loader has saved. Linux gives each key that is asked for here, so
    // `errno` stays as it is.
    unsafe { libc::getauxval(key) as usize }
}

#[inline(always)]
pub fn kernels_page_size() -> usize {
    static SHIFT: AtomicU32 = AtomicU32::new(0);
    #[cold]
    fn ask() -> u32 {
        let shift = auxiliary(libc::AT_PAGESZ).trailing_zeros();
        SHIFT.store(shift, Relaxed);
        shift
    }
    // As a shift, so that the compiler divides by none.
    1 << match SHIFT.load(Relaxed) {
        0 => ask(),
        shift => shift,
    }
}

pub(super) fn has_sve() -> bool {
    const HWCAP_SVE: usize = 1 << 22;
    auxiliary(libc::AT_HWCAP) & HWCAP_SVE != 0
}

/// A return address as a frame has saved it, less the signature of pointer authentication. The
/// kernel chooses how many bits that takes.
#[inline(always)]
pub fn unsigned(return_address: usize) -> usize {
    let mut mask: usize = (1 << 48) - 1;
    // SAFETY: this is `xpaclri`, which older processors skip.
    unsafe { asm!("hint #7", inout("x30") mask, options(pure, nomem, nostack, preserves_flags)) };
    return_address & mask
}

/// The address that a load or a store through `pointer` reaches: they ignore its top byte.
#[inline(always)]
pub fn as_loaded(pointer: usize) -> usize {
    pointer & usize::MAX >> 8
}

/// Runs the resolver of an indirect function as the loader does.
///
/// # Safety
/// `resolver` must be one.
pub unsafe fn resolve_indirect(resolver: usize) -> usize {
    const HAS_SECOND_ARGUMENT: usize = 1 << 62;
    let features = [libc::AT_HWCAP, libc::AT_HWCAP2].map(auxiliary);
    let described = [size_of::<[usize; 3]>(), features[0], features[1]];
    type Resolver = extern "C" fn(usize, &[usize; 3]) -> usize;
    // SAFETY: the caller's promise.
    let resolver = unsafe { std::mem::transmute::<usize, Resolver>(resolver) };
    resolver(features[0] | HAS_SECOND_ARGUMENT, &described)
}

/// The protection that the loader gives an object's code. `properties` reads the start of its
/// `PT_GNU_PROPERTY` note, whose first property says whether branches into it are checked.
pub fn code_protection(properties: impl FnOnce() -> Option<[u32; 7]>) -> i32 {
    const HWCAP2_BTI: usize = 1 << 17;
    const FEATURES: u32 = 0xc000_0000;
    let is_guarded = auxiliary(libc::AT_HWCAP2) & HWCAP2_BTI != 0
        && matches!(properties(), Some([.., FEATURES, _, features]) if features & 1 != 0);
    libc::PROT_EXEC | if is_guarded { libc::PROT_BTI } else { 0 }
}

/// A count of a few billion a second, which is much cheaper to read than a clock.
#[inline(always)]
pub fn cycles() -> u64 {
    let (ticks, rate): (u64, u64);
    // SAFETY: Linux lets a program read the timer, and its rate of 1 MHz to 1 GHz.
    unsafe {
        asm!("mrs {}, cntvct_el0", "mrs {}, cntfrq_el0", out(reg) ticks, out(reg) rate,
            options(nomem, nostack, preserves_flags));
    }
    ticks << (rate as u32 | 1).leading_zeros()
}
