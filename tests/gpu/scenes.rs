//! The scenes of `scripts/gpu-check`, played through cudarc on whichever driver is installed.
//! The argument names one. Each block has a size of its own, by which the script finds its record.

mod cublas;
mod handles;
mod pinned;
mod threads;

use cudarc::driver::sys::{self, CUdeviceptr, CUresult};
use cudarc::driver::{CudaContext, CudaStream, DevicePtr, DriverError, result};
use std::hint::black_box;
use std::ptr::null_mut;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

type Outcome = Result<(), DriverError>;
type Stream = Arc<CudaStream>;

static KEPT: [AtomicU64; 2] = [const { AtomicU64::new(0) }; 2];

/// Whether the scene is to lose something, rather than be its own clean twin.
fn is_leaking() -> bool {
    std::env::args().any(|argument| argument == "leak")
}

fn plain(size: usize) -> Result<CUdeviceptr, DriverError> {
    // SAFETY: nothing reads the memory as a Rust value.
    unsafe { result::malloc_sync(size) }
}

fn clean(stream: &Stream) -> Outcome {
    let values: Vec<u32> = (0..1000).collect();
    let (source, mut copy) = (
        stream.clone_htod(&values)?,
        stream.alloc_zeros::<u32>(1000)?,
    );
    let zeros: u32 = stream.clone_dtoh(&copy)?.iter().sum();
    stream.memcpy_dtod(&source, &mut copy)?;
    let sum: u32 = stream.clone_dtoh(&copy)?.iter().sum();
    println!("sums: {zeros} {sum}");
    Ok(())
}

#[inline(never)]
fn leaks(stream: &Stream) -> Outcome {
    black_box(stream.alloc_zeros::<u8>(10_001)?.leak());
    black_box(Box::leak(Box::new(plain(10_002)?)));
    KEPT[0].store(plain(10_003)?, Relaxed);
    // SAFETY: nothing reads the memory.
    unsafe { result::malloc_host(10_004, 0) }?;
    result::stream::create(result::stream::StreamKind::NonBlocking)?;
    Ok(())
}

/// One block of each kind that compute-sanitizer lists too, held or not, and one that is freed.
fn unfreed(_: &Stream) -> Outcome {
    plain(10_011)?;
    KEPT[0].store(plain(10_012)?, Relaxed);
    // SAFETY: nothing reads the memory.
    unsafe {
        result::malloc_managed(10_013, sys::CUmemAttach_flags::CU_MEM_ATTACH_GLOBAL)?;
        result::malloc_host(10_014, 0)?;
        result::free_sync(plain(10_015)?)
    }
}

/// The only pointers to two host blocks are in pinned and in managed memory.
fn shared_memory(_: &Stream) -> Outcome {
    let global = sys::CUmemAttach_flags::CU_MEM_ATTACH_GLOBAL;
    // SAFETY: the host may write to both, and each has room for a pointer.
    unsafe {
        let pinned = result::malloc_host(4096, 0)? as u64;
        for (memory, kept) in [pinned, result::malloc_managed(4096, global)?]
            .iter()
            .zip(&KEPT)
        {
            (*memory as *mut *mut u8).write(vec![1; 10_005].leak().as_mut_ptr());
            kept.store(*memory, Relaxed);
        }
    }
    Ok(())
}

fn double_free(_: &Stream) -> Outcome {
    let address = plain(10_006)?;
    // SAFETY: the driver checks the address.
    let results = unsafe { [sys::cuMemFree_v2(address), sys::cuMemFree_v2(address)] };
    assert_eq!(
        results,
        [CUresult::CUDA_SUCCESS, CUresult::CUDA_ERROR_INVALID_VALUE]
    );
    Ok(())
}

/// A graph allocates two buffers and frees one.
fn graph(stream: &Stream) -> Outcome {
    let (stream, mut executable) = (stream.cu_stream(), null_mut());
    // SAFETY: the handles are live until they are destroyed, and nothing reads the memory.
    unsafe {
        result::stream::begin_capture(
            stream,
            sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_GLOBAL,
        )?;
        result::free_async(result::malloc_async(stream, 256)?, stream)?;
        result::malloc_async(stream, 10_007)?;
        let graph = result::stream::end_capture(stream)?;
        sys::cuGraphInstantiateWithFlags(&raw mut executable, graph, 0).result()?;
        result::graph::launch(executable, stream)?;
        result::stream::synchronize(stream)?;
        result::graph::exec_destroy(executable)?;
        result::graph::destroy(graph)
    }
}

/// Launches a kernel that writes `count` bytes at `address`.
fn write_bytes(stream: &Stream, mut address: CUdeviceptr, mut count: u32) -> Outcome {
    const CODE: &str = concat!(include_str!("write_bytes.ptx"), "\0");
    let mut arguments = [(&raw mut address).cast(), (&raw mut count).cast()];
    // SAFETY: the code is terminated, the arguments are the kernel's, and it writes to no Rust value.
    unsafe {
        let module = result::module::load_data(CODE.as_ptr().cast())?;
        let kernel = result::module::get_function(module, c"write_bytes".into())?;
        result::launch_kernel(
            kernel,
            (1, 1, 1),
            (count, 1, 1),
            0,
            stream.cu_stream(),
            &mut arguments,
        )?;
        stream.synchronize()?;
        result::module::unload(module)
    }
}

/// SIZE OFFSET COUNT: the write goes to a plain buffer, and to one of cudarc's own.
fn write_at(stream: &Stream) -> Outcome {
    let numbers: Vec<i64> = std::env::args()
        .skip(2)
        .flat_map(|text| text.parse())
        .collect();
    let [size, offset, count] = numbers[..] else {
        panic!("write-at takes three numbers");
    };
    let slice = stream.alloc_zeros::<u8>(size as usize)?;
    let buffers = [plain(size as usize)?, slice.device_ptr(stream).0];
    for address in buffers {
        assert_eq!(address % 256, 0);
        write_bytes(stream, address.wrapping_add_signed(offset), count as u32)?;
    }
    // SAFETY: the buffer is not used again.
    unsafe { result::free_sync(buffers[0]) }
}

/// Reads a new buffer and a freed one, and writes to the freed one.
fn poison(stream: &Stream) -> Outcome {
    let (address, mut values) = (plain(64)?, [0.0_f64; 8]);
    // SAFETY: the sizes agree, and under `--poison` the driver still has the freed buffer.
    unsafe {
        result::memcpy_dtoh_sync(&mut values, address)?;
        println!("new: {values:?}");
        result::memset_d8_sync(address, 0, 64)?;
        result::free_sync(address)?;
        result::memcpy_dtoh_sync(&mut values, address)?;
        println!("freed: {values:?}");
    }
    write_bytes(stream, address + 8, 4)
}

fn main() -> Outcome {
    let scene: fn(&Stream) -> Outcome = match std::env::args().nth(1).as_deref() {
        Some("clean") => clean,
        Some("leaks") => leaks,
        Some("shared-memory") => shared_memory,
        Some("double-free") => double_free,
        Some("graph") => graph,
        Some("write-at") => write_at,
        Some("poison") => poison,
        Some("unfreed") => unfreed,
        Some("threads") => threads::play,
        Some("pinned") => pinned::kinds,
        Some("pinned-large") => pinned::large,
        Some("host-pool") => pinned::pool,
        Some("host-physical") => pinned::physical,
        Some("handles") => handles::play,
        Some("moved-graph") => handles::moved_graph,
        Some("cublas") => cublas::play,
        other => panic!("no such scene: {other:?}"),
    };
    let stream = CudaContext::new(0)?.new_stream()?;
    black_box(scene)(&stream)?;
    black_box(&KEPT);
    stream.synchronize()
}
