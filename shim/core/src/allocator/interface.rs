//! What the shim needs of whatever serves the program's host blocks. May run inside malloc.

/// One of libc's functions for aligned blocks. They differ in which alignments they refuse.
#[derive(Clone, Copy)]
pub enum AlignedFn {
    AlignedAlloc(usize),
    Memalign(usize),
    Valloc,
    Pvalloc,
}

/// Each method means what the C function of its name does. Blocks are addresses, and zero is none.
pub trait Allocator {
    fn malloc(&self, size: usize) -> usize;

    fn calloc(&self, count: usize, each: usize) -> usize;

    fn aligned(&self, function: AlignedFn, size: usize) -> usize;

    /// # Safety
    /// `result` must be writable.
    unsafe fn posix_memalign(&self, result: *mut usize, alignment: usize, size: usize) -> i32;

    /// # Safety
    /// `block` must be live.
    unsafe fn realloc(&self, block: usize, size: usize) -> usize;

    /// # Safety
    /// `block` must be live, or zero.
    unsafe fn free(&self, block: usize);

    /// Of a block for which `requested` bytes were asked. It is never less than that.
    ///
    /// # Safety
    /// `block` must be live.
    unsafe fn usable_size(&self, block: usize, requested: usize) -> usize;

    /// Whether the block is a mapping of its own, which is fresh when allocated and gone when freed.
    ///
    /// # Safety
    /// `block` must be live.
    unsafe fn has_own_mapping(&self, block: usize) -> bool;

    /// Whether the allocator itself is making the present call, which must not be recorded.
    fn is_calling_back(&self) -> bool {
        false
    }
}
