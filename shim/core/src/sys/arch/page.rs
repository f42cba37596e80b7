//! The size of a page, which only some processors fix. May run anywhere.

use super::kernels_page_size;

/// No page is smaller, and every page is a multiple of this. It serves wherever the kernel's own
/// rounding plays no part.
pub const LEAST_PAGE: usize = 4096;

#[cfg(test)]
thread_local! {
    static PRETENDED: std::cell::Cell<Option<usize>> = const { std::cell::Cell::new(None) };
}

/// A constant on x86-64. On aarch64 it is 4, 16 or 64 KiB.
#[inline(always)]
pub fn page_size() -> usize {
    #[cfg(test)]
    if let Some(size) = PRETENDED.get() {
        return size;
    }
    kernels_page_size()
}

/// Runs a test as if pages had each size in turn. It must give the kernel no page.
#[cfg(test)]
pub fn with_each_page_size(test: impl Fn()) {
    for size in [4 << 10, 16 << 10, 64 << 10] {
        PRETENDED.set(Some(size));
        test();
    }
    PRETENDED.set(None);
}
