//! What only CUDA's records have, and which records are NVIDIA's own.

use crate::symbolize::{CallSite, Stack, Stacks};
use leakshim_schema::{CudaDetails, Dump, Heap, Kind, Nvidia, Origin, Record, Resource};
use std::collections::HashMap;

/// The words by which NVIDIA's libraries name functions that give their caller something to release.
const ACQUIRING: [&str; 12] = [
    "Create",
    "Malloc",
    "Alloc",
    "Plan",
    "CommInit",
    "CommSplit",
    "Register",
    "Load",
    "Open",
    "Import",
    "Clone",
    "create",
];

/// The names that the CUDA runtime's own functions have when it is linked into a program.
const STATIC_RUNTIME: [&str; 5] = [
    "libcudart_static_",
    "_ZN6cudart",
    "__cudart",
    "__cudaRegister",
    "__cudaInitModule",
];

#[derive(Clone, Default)]
pub struct Cuda {
    pub resource: Option<Resource>,
    pub context: Option<u32>,
    /// The context's number is shown only if the device has records from other contexts too.
    pub device_has_other_contexts: bool,
    /// Where the lost block that holds these was allocated.
    pub owner: Option<Stack>,
    pub reclaimed: bool,
    pub reclaimed_at: Option<Stack>,
}

impl Cuda {
    pub(super) fn new(
        details: &CudaDetails,
        device_has_other_contexts: bool,
        shown: impl Fn(u32) -> Stack,
    ) -> Self {
        Self {
            resource: details.resource,
            context: details.context,
            device_has_other_contexts,
            owner: details.owner.map(&shown),
            reclaimed: details.reclaimed,
            reclaimed_at: details.reclaimed_at.map(&shown),
        }
    }

    /// The words that follow a record's headline.
    pub fn tags(&self) -> Vec<String> {
        let resource = self
            .resource
            .filter(|&resource| !matches!(resource, Resource::Plain | Resource::Pinned));
        let context = self.context.filter(|_| self.device_has_other_contexts);
        let tags = [
            resource.map(|resource| describe(resource).to_owned()),
            context.map(|number| format!("context {number}")),
            self.reclaimed.then(|| "reclaimed".to_owned()),
        ];
        tags.into_iter().flatten().collect()
    }

    /// The stacks that follow a record's own, each with the line that introduces it.
    pub fn related(&self) -> impl Iterator<Item = (String, &Stack)> {
        let owner = self
            .owner
            .iter()
            .map(|stack| ("Held only by a lost block alloc'd", stack));
        let end = self.reclaimed_at.iter().map(|stack| {
            (
                "Never released, and reclaimed when its context ended",
                stack,
            )
        });
        owner
            .chain(end)
            .map(|(line, stack)| (line.to_owned(), stack))
    }
}

/// Buffers from one stack that `--guard` or `--poison` could not cover.
pub struct UncheckedBuffers {
    pub blocks: u64,
    pub reason: String,
    pub stack: Stack,
}

pub(super) fn unchecked_buffers(
    dump: &Dump,
    stacks: &Stacks,
    num_callers: u16,
) -> Vec<UncheckedBuffers> {
    let shown = dump
        .unchecked_buffers
        .iter()
        .map(|buffers| UncheckedBuffers {
            blocks: buffers.blocks,
            reason: buffers.reason.clone(),
            stack: stacks.get(buffers.stack).cut(num_callers.into()),
        });
    shown.collect()
}

/// For each device with records, whether they come from more than one context.
pub(super) fn shared_devices(heap: &Heap) -> HashMap<Option<u32>, bool> {
    let (mut first, mut shared) = (HashMap::new(), HashMap::new());
    for record in &heap.records {
        if let Some(context) = record.cuda.context {
            let is_other = *first.entry(record.device).or_insert(context) != context;
            *shared.entry(record.device).or_default() |= is_other;
        }
    }
    shared
}

pub fn describe(resource: Resource) -> &'static str {
    use Resource::*;
    match resource {
        Plain => "device memory",
        Pitched => "pitched memory",
        Managed => "managed memory",
        Async => "stream-ordered memory",
        GraphMemory => "graph memory",
        Imported => "imported memory",
        Ipc => "IPC mapping",
        Physical => "physical memory",
        Array => "array",
        MipmappedArray => "mipmapped array",
        Pinned => "pinned memory",
        Registered => "registered memory",
        Context => "context",
        PrimaryContext => "primary context",
        GreenContext => "green context",
        Module => "module",
        Library => "library",
        Stream => "stream",
        Event => "event",
        Graph => "graph",
        GraphExec => "executable graph",
        Pool => "memory pool",
        ExternalMemory => "external memory",
        Reservation => "address reservation",
        Mapping => "virtual memory mapping",
        TextureObject => "texture object",
        SurfaceObject => "surface object",
        LinkState => "link state",
        UserObject => "user object",
        Multicast => "multicast object",
        ExternalSemaphore => "external semaphore",
        GraphicsResource => "graphics resource",
        PoolBlock => "in a pool",
        PoolSlab => "unused part of a pool",
    }
}

pub(super) fn releasing_function(resource: Resource) -> &'static str {
    use Resource::*;
    match resource {
        Ipc => "cuIpcCloseMemHandle",
        Physical | Multicast => "cuMemRelease",
        Array => "cuArrayDestroy",
        MipmappedArray => "cuMipmappedArrayDestroy",
        Pinned => "cuMemFreeHost",
        Registered => "cuMemHostUnregister",
        Mapping => "cuMemUnmap",
        _ => "cuMemFree",
    }
}

/// Whether the driver or one of NVIDIA's libraries keeps these blocks for itself. Only a process
/// that `has_driver` can have the CUDA runtime at work inside it.
pub(super) fn is_noise(record: &Record, stacks: &Stacks, has_driver: bool) -> bool {
    let stack = stacks.get(record.stack);
    match record.cuda.origin {
        Some(Origin::Driver) => true,
        Some(Origin::Library) => match record.kind {
            // cuFFT's handles are numbers, so the library itself holds what is behind them.
            Kind::Reachable | Kind::Possible => {
                let is_plan = |name: &str| name.starts_with("cufft") && name.contains("Plan");
                record.cuda.resource != Some(Resource::Plain)
                    || !entry_point(stack).flatten().is_some_and(is_plan)
            }
            // It may have been allocated by any call that was given the lost handle.
            Kind::Definite | Kind::Indirect => {
                !is_for_caller(record.cuda.owner.map_or(stack, |owner| stacks.get(owner)))
                    && !is_for_caller(stack)
            }
        },
        None => has_driver && is_static_runtimes(record, stack),
    }
}

fn name(site: &CallSite) -> Option<&str> {
    site.frames().last()?.symbol.mangled.as_deref()
}

fn path(site: &CallSite) -> &str {
    site.object.as_ref().map_or("", |object| &object.path)
}

/// The library function that the program called, with its name if that is known. `None` if the
/// library's own constructor or thread is at work.
fn entry_point(stack: &Stack) -> Option<Option<&str>> {
    let is_nvidias = |site: &CallSite| Nvidia::of(path(site).as_bytes()).is_some();
    let sites = stack.callers();
    let Some(outermost) = sites.iter().rposition(|site| is_nvidias(site)) else {
        return Some(None);
    };
    let is_system = |site: &CallSite| {
        let file = path(site).rsplit('/').next().unwrap_or_default();
        ["ld-", "libc.so", "libc-", "libpthread", "libstdc++"]
            .iter()
            .any(|prefix| file.starts_with(prefix))
    };
    let is_called = sites
        .get(outermost + 1)
        .is_none_or(|caller| !is_system(caller));
    is_called.then(|| name(&sites[outermost]))
}

/// Whether the library allocated this for its caller to release, as `cublasCreate` does. If the
/// function's name is unknown the answer is yes, so that a leak is shown rather than hidden.
fn is_for_caller(stack: &Stack) -> bool {
    let acquires = |name: &str| ACQUIRING.iter().any(|word| name.contains(word));
    entry_point(stack).is_some_and(|name| name.is_none_or(acquires))
}

fn is_static_runtimes(record: &Record, stack: &Stack) -> bool {
    use Resource::*;
    let may_be_own = matches!(
        record.cuda.resource,
        None | Some(Context | PrimaryContext | Module | Library)
    );
    let is_runtimes = |name: &str| STATIC_RUNTIME.iter().any(|prefix| name.starts_with(prefix));
    // The runtime may allocate through a function of libc's.
    may_be_own
        && stack
            .callers()
            .iter()
            .take(2)
            .filter_map(|site| name(site))
            .any(is_runtimes)
}
