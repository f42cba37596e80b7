//! What only CUDA's records and errors have.

use crate::{StackIndex, is_default};
use serde::{Deserialize, Serialize};

/// What the driver, or a pool on top of it, handed out.
#[derive(Clone, Copy, Debug, Deserialize, Eq, Hash, Ord, PartialEq, PartialOrd, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Resource {
    Plain,
    Pitched,
    Managed,
    /// From a pool, in stream order.
    Async,
    /// Allocated by the launch of a graph.
    GraphMemory,
    /// From another process's pool, or from another API.
    Imported,
    Ipc,
    /// From `cuMemCreate`. It lasts until it is both released and unmapped.
    Physical,
    Array,
    MipmappedArray,
    Pinned,
    Registered,
    Context,
    PrimaryContext,
    GreenContext,
    Module,
    Library,
    Stream,
    Event,
    Graph,
    GraphExec,
    Pool,
    ExternalMemory,
    Reservation,
    Mapping,
    TextureObject,
    SurfaceObject,
    LinkState,
    /// It counts for as long as the program, rather than a graph, owns a reference.
    UserObject,
    /// As physical memory, it lasts until it is both released and unmapped.
    Multicast,
    ExternalSemaphore,
    /// An OpenGL, EGL or VDPAU object that is registered with CUDA.
    GraphicsResource,
    /// A block inside a pool of the program's or a framework's, such as a tensor in PyTorch's cache.
    PoolBlock,
    /// Memory in which such blocks lie, less their bytes.
    PoolSlab,
}

/// Which of NVIDIA's code a record may belong to, rather than to the program.
#[derive(Clone, Copy, Debug, Deserialize, Eq, Hash, Ord, PartialEq, PartialOrd, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Origin {
    /// The driver or the CUDA runtime made it for itself.
    Driver,
    /// A library such as cuBLAS made it, and the program has no pointer that leads to it. Whether
    /// the library made it for itself shows in the name of the function that the program called.
    Library,
}

#[derive(
    Clone, Copy, Debug, Default, Deserialize, Eq, Hash, Ord, PartialEq, PartialOrd, Serialize,
)]
#[serde(default)]
pub struct CudaDetails {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub resource: Option<Resource>,
    /// Contexts are numbered from 1, in the order in which they were first seen.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub context: Option<u32>,
    /// For indirectly lost blocks, where the lost block that holds them was allocated.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub owner: Option<StackIndex>,
    /// The program never released it, and the driver took it back along with its context.
    #[serde(skip_serializing_if = "is_default")]
    pub reclaimed: bool,
    /// The call that ended the context, if it was seen.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reclaimed_at: Option<StackIndex>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub origin: Option<Origin>,
}

/// Why the driver refused to free an address.
#[derive(Clone, Copy, Debug, Deserialize, Eq, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum BadFree {
    AlreadyFreed,
    /// The block went with its context.
    Reclaimed,
    /// The address lies this many bytes inside a block.
    Interior(u64),
    /// The block is of this kind, which another function releases.
    WrongFunction(Resource),
    Unknown,
}

/// Bytes of a guard, or of a freed buffer, that no longer hold their pattern.
#[derive(Clone, Debug, Deserialize, Eq, PartialEq, Serialize)]
pub struct Damage {
    /// Of the first changed byte, from the start of the buffer.
    pub offset: i64,
    /// From the first changed byte to the last.
    pub length: u64,
    /// The first few bytes from `offset` on.
    pub found: Vec<u8>,
}

/// Buffers from one stack whose guards or poison could not be placed or read back.
#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
pub struct UncheckedBuffers {
    pub stack: StackIndex,
    pub blocks: u64,
    pub reason: String,
}

/// NVIDIA's code, known by the name of its file.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Nvidia {
    Driver,
    /// `libcudart`, which allocates on the device only for its caller.
    Runtime,
    Library,
}

const DRIVER_FILES: [&str; 5] = ["cuda", "cudadebugger", "nvidia", "dxcore", "nvdxgdmal"];
const LIBRARY_PREFIXES: [&str; 22] = [
    "cublas",
    "cudnn",
    "cudss",
    "cufft",
    "cufile",
    "cupti",
    "curand",
    "cusolver",
    "cusparse",
    "custatevec",
    "cutensor",
    "nccl",
    "npp",
    "nvJitLink",
    "nvblas",
    "nvcuvid",
    "nvfatbin",
    "nvinfer",
    "nvjpeg",
    "nvoptix",
    "nvrtc",
    "nvshmem",
];

/// Extension modules of NVIDIA's cuda-bindings that are a stripped copy of the static runtime,
/// with no other code than wrappers around its functions.
const EMBEDDED_RUNTIMES: [&str; 4] = [
    "/cuda/bindings/_internal/runtime",
    "/cuda/bindings/_internal/runtime_ptds",
    "/cuda/bindings/_bindings/cyruntime",
    "/cuda/bindings/_bindings/cyruntime_ptds",
];

impl Nvidia {
    pub fn of(path: &[u8]) -> Option<Self> {
        let name = path.rsplit(|&byte| byte == b'/').next()?;
        let extension = name.iter().skip_while(|&&byte| byte != b'.').count();
        let module = &path[..path.len() - extension];
        let is_module = |known: &&str| module.ends_with(known.as_bytes());
        if EMBEDDED_RUNTIMES.iter().any(is_module) {
            return Some(Self::Runtime);
        }
        // Python's wheels put a hash after a hyphen.
        let mut parts = name
            .strip_prefix(b"lib")?
            .split(|byte| b".-".contains(byte));
        let stem = parts.next()?;
        let begins = |prefix: &&str| stem.starts_with(prefix.as_bytes());
        let is_own_name = stem != b"cuda" || parts.next() == Some(b"so");
        if DRIVER_FILES.iter().any(|file| stem == file.as_bytes()) {
            is_own_name.then_some(Self::Driver)
        } else if stem == b"cudart" {
            Some(Self::Runtime)
        } else {
            LIBRARY_PREFIXES.iter().any(begins).then_some(Self::Library)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Nvidia;

    #[test]
    fn nvidias_files_are_told_from_others() {
        for (path, expected) in [
            ("/usr/lib/libcuda.so.550.54", Some(Nvidia::Driver)),
            ("libnvidia-ptxjitcompiler.so.1", Some(Nvidia::Driver)),
            ("libcudart-9335f6a2.so.12", Some(Nvidia::Runtime)),
            ("libcublasLt.so.13", Some(Nvidia::Library)),
            (
                "/env/cuda/bindings/_internal/runtime.cpython-311-x86_64-linux-gnu.so",
                Some(Nvidia::Runtime),
            ),
            ("/env/mine/_internal/runtime.abi3.so", None),
            ("libcuda_kernels.so", None),
            ("libcuda-kernels.so", None),
            ("/opt/libcuda.so.1/program", None),
        ] {
            assert_eq!(Nvidia::of(path.as_bytes()), expected, "{path}");
        }
    }
}
