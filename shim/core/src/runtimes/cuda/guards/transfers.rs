//! Fills and reads device memory, in stream order where the driver can, and otherwise by its
//! synchronous API. Runs with none of our locks held.

use crate::runtimes::cuda::captures;
use crate::runtimes::cuda::driver::{Attempt, Status, call};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

/// The most that one copy moves.
pub const CHUNK: usize = 1 << 20;

/// Cleared if the driver accepts work on a stream, and does not do it.
static MAY_QUEUE: AtomicBool = AtomicBool::new(true);
/// Set once a fill has been read back. Until then the driver may only pretend to fill or to read.
static IS_PROVEN: AtomicBool = AtomicBool::new(false);

pub fn is_queueing() -> bool {
    MAY_QUEUE.load(SeqCst)
}

pub fn stop_queueing() {
    MAY_QUEUE.store(false, SeqCst);
}

pub fn is_proven() -> bool {
    IS_PROVEN.load(SeqCst)
}

pub fn note_proof() {
    IS_PROVEN.store(true, SeqCst);
}

pub fn finish(stream: usize) -> Result<(), Status> {
    // SAFETY: the stream is ours, or the program has named it.
    unsafe { call!(c"cuStreamSynchronize", stream).or_instead(|| call!(c"cuCtxSynchronize")) }
        .or_skip()
}

type Way<'a> = &'a dyn Fn() -> Result<(), Status>;

/// Makes one transfer in stream order: by `queued` if the driver can, and otherwise by waiting for the
/// stream and then calling `at_once`.
fn in_order(stream: usize, queued: Way<'_>, at_once: Way<'_>) -> Result<(), Status> {
    let queued = is_queueing().then(queued);
    queued.unwrap_or(Err(Status::UNSUPPORTED)).or_instead(|| {
        if captures::any_capture() {
            return Err(Status::CAPTURING);
        }
        finish(stream)?;
        at_once()?;
        // A synchronous fill may return before it is done.
        finish(0)
    })
}

/// The bytes must be part of an allocation, and not in use by the program.
pub fn fill(address: usize, length: usize, byte: u8, stream: usize) -> Result<(), Status> {
    let by_copies = || {
        let bytes = vec![byte; length.min(CHUNK)];
        (0..length).step_by(CHUNK).try_for_each(|offset| {
            let (to, from, count) = (address + offset, bytes.as_ptr(), CHUNK.min(length - offset));
            // SAFETY: `bytes` has that many, and lasts until the copy is done.
            unsafe {
                call!(c"cuMemcpyHtoD_v2", to, from, count).or_instead(|| {
                    call!(c"cuMemcpyHtoDAsync_v2", to, from, count, stream).and(finish(stream))
                })
            }
        })
    };
    // SAFETY: these write only device memory, whose bounds the driver checks.
    unsafe {
        in_order(
            stream,
            &|| call!(c"cuMemsetD8Async", address, byte, length, stream),
            &|| call!(c"cuMemsetD8_v2", address, byte, length).or_instead(by_copies),
        )
    }
}

pub fn read(address: usize, bytes: &mut [u8], stream: usize) -> Result<(), Status> {
    let (to, count) = (bytes.as_mut_ptr(), bytes.len());
    // SAFETY: `bytes` has room, and stays borrowed until the copy is done.
    unsafe {
        in_order(
            stream,
            &|| call!(c"cuMemcpyDtoHAsync_v2", to, address, count, stream).and(finish(stream)),
            &|| call!(c"cuMemcpyDtoH_v2", to, address, count),
        )
    }
}

/// Whether fills can be read back, or `None` if that could not be tried. It takes a byte of its own,
/// since another thread may be freeing any of the program's buffers.
pub fn rehearse(stream: usize) -> Option<bool> {
    let mut address = 0_usize;
    // SAFETY: the driver writes an address, and the stream is ours.
    unsafe { call!(c"cuMemAllocAsync", &raw mut address, 1, stream) }.ok()?;
    // The byte may have either value already, but not both.
    let works = [0x55, 0xaa].into_iter().try_fold(true, |works, byte| {
        let mut found = [0];
        fill(address, 1, byte, stream).ok()?;
        read(address, &mut found, stream).ok()?;
        Some(works && found == [byte])
    });
    // SAFETY: the allocation and the stream are ours.
    let _ = unsafe { call!(c"cuMemFreeAsync", address, stream) }.and(finish(stream));
    works
}
