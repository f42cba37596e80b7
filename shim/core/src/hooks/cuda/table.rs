//! Every driver function that the shim stands in front of, and what it does. May run anywhere.

use super::action::Action::*;
use super::action::Question::*;
use super::action::Shape;
use super::entry::Entry;
use crate::runtimes::cuda::contexts::Switch;
use leakshim_schema::Resource::*;
use std::ffi::CStr;

pub fn entry_named(name: &CStr) -> Option<&'static Entry> {
    let is_possible = matches!(name.to_bytes(), [b'c', b'u', b'A'..=b'Z', ..]);
    let mut entries = ALL.iter().copied();
    is_possible.then(|| entries.find(|entry| entry.name() == name))?
}

/// Gives the table to the macro `$then`. This crate makes entries of it, and the shared library exports.
///
/// Each row has symbols, each with the lowest version at which `cuGetProcAddress` gives it; then
/// their action; then, after `+`, the number of words that they take on the stack.
#[macro_export]
macro_rules! with_driver_functions {
    ($then:ident) => { $then! {
        cuInit 2000 => Start;
        cuGetProcAddress 11030 | cuGetProcAddress_v2 12000 => LookUp;
        cuMemAlloc 2000 | cuMemAllocPitch 2000 | cuMemAllocHost 2000 | cuArrayCreate 2000
            | cuArray3DCreate 2000 => Obsolete;

        cuMemAlloc_v2 3020 => Allocate(Plain);
        cuMemAllocPitch_v2 3020 => Allocate(Pitched);
        cuMemAllocManaged 6000 => Allocate(Managed);
        cuMemFree_v2 3020 => Release(Plain);
        cuMemAllocAsync 11020 | cuMemAllocAsync_ptsz 11020 => AllocateInOrder { from_pool: false };
        cuMemAllocFromPoolAsync 11020 | cuMemAllocFromPoolAsync_ptsz 11020
            => AllocateInOrder { from_pool: true };
        cuMemFreeAsync 11020 | cuMemFreeAsync_ptsz 11020 => FreeInOrder;
        cuMemPoolCreate 11020 => CreatePool;
        cuMemPoolImportFromShareableHandle 11020 => Create(Pool);
        cuMemGetDefaultMemPool 13000 | cuMemGetMemPool 13000 => FindPool;
        cuMemPoolDestroy 11020 => Release(Pool);

        cuMemAllocHost_v2 3020 | cuMemHostAlloc 2020 => Allocate(Pinned);
        cuMemFreeHost 2000 => Release(Pinned);
        cuMemHostRegister 4000 | cuMemHostRegister_v2 6050 => Register;
        cuMemHostUnregister 4000 => Release(Registered);

        cuMemCreate 10020 => Allocate(Physical);
        cuMemRetainAllocationHandle 11000 | cuMemImportFromShareableHandle 10020 => Create(Physical);
        cuMulticastCreate 12010 => Create(Multicast);
        cuMemRelease 10020 => Release(Physical);
        cuMemAddressReserve 10020 => Allocate(Reservation);
        cuMemAddressFree 10020 => Release(Reservation);
        cuMemMap 10020 => Map;
        cuMemUnmap 10020 => Unmap;

        cuMemGetAddressRange_v2 3020 => Ask(Range);
        cuPointerGetAttribute 4000 => Ask(Attribute);
        cuPointerGetAttributes 7000 => Ask(Attributes);
        cuIpcGetMemHandle 4010 => Ask(Export);
        cuStreamAttachMemAsync 6000 | cuStreamAttachMemAsync_ptsz 6000 => Ask(Attach);

        cuArrayCreate_v2 3020 => CreateArray(Shape::Flat);
        cuArray3DCreate_v2 3020 => CreateArray(Shape::Solid);
        cuArrayDestroy 2000 => Release(Array);
        cuMipmappedArrayCreate 5000 => CreateArray(Shape::Mipmapped);
        cuExternalMemoryGetMappedMipmappedArray 10000 => Create(MipmappedArray);
        cuMipmappedArrayDestroy 5000 => Release(MipmappedArray);
        cuMemMapArrayAsync 11010 | cuMemMapArrayAsync_ptsz 11010 => MapArray;
        cuTexObjectCreate 5000 => Create(TextureObject);
        cuTexObjectDestroy 5000 => Release(TextureObject);
        cuSurfObjectCreate 5000 => Create(SurfaceObject);
        cuSurfObjectDestroy 5000 => Release(SurfaceObject);

        cuIpcOpenMemHandle 4010 | cuIpcOpenMemHandle_v2 11000 => Import(Ipc), + 8;
        cuIpcCloseMemHandle 4010 => Release(Ipc);
        cuMemPoolImportPointer 11020 | cuExternalMemoryGetMappedBuffer 10000 => Import(Imported);
        cuImportExternalMemory 10000 => Create(ExternalMemory);
        cuDestroyExternalMemory 10000 => Release(ExternalMemory);
        cuImportExternalSemaphore 10000 => Create(ExternalSemaphore);
        cuDestroyExternalSemaphore 10000 => Release(ExternalSemaphore);
        cuGraphicsGLRegisterBuffer 3000 | cuGraphicsGLRegisterImage 3000
            | cuGraphicsEGLRegisterImage 7000 | cuGraphicsVDPAURegisterVideoSurface 3010
            | cuGraphicsVDPAURegisterOutputSurface 3010 => Create(GraphicsResource);
        cuGraphicsUnregisterResource 3000 => Release(GraphicsResource);

        cuCtxCreate 2000 | cuCtxCreate_v2 3020 | cuGLCtxCreate 2000 | cuGLCtxCreate_v2 3020
            | cuVDPAUCtxCreate 3010 | cuVDPAUCtxCreate_v2 3020 => CreateContext { device_at: 2 };
        cuCtxCreate_v3 11040 => CreateContext { device_at: 4 };
        cuCtxCreate_v4 12050 => CreateContext { device_at: 3 };
        cuCtxDestroy 2000 | cuCtxDestroy_v2 4000 => DestroyContext;
        cuCtxSetCurrent 4000 => SwitchContext(Switch::Replace);
        cuCtxPushCurrent 2000 | cuCtxPushCurrent_v2 4000 => SwitchContext(Switch::Push);
        cuCtxPopCurrent 2000 | cuCtxPopCurrent_v2 4000 => SwitchContext(Switch::Pop);
        cuCtxAttach 2000 => AttachContext;
        cuCtxDetach 2000 => DetachContext;
        cuDevicePrimaryCtxRetain 7000 => RetainPrimary;
        cuDevicePrimaryCtxRelease 7000 | cuDevicePrimaryCtxRelease_v2 11000 => ReleasePrimary;
        cuDevicePrimaryCtxReset 7000 | cuDevicePrimaryCtxReset_v2 11000 => ResetPrimary;
        cuGreenCtxCreate 12040 => Create(GreenContext);
        cuGreenCtxDestroy 12040 => Release(GreenContext);

        cuModuleLoad 2000 | cuModuleLoadData 2000 | cuModuleLoadDataEx 2010
            | cuModuleLoadFatBinary 2000 => Create(Module);
        cuModuleUnload 2000 => Release(Module);
        cuLibraryLoadData 12000 | cuLibraryLoadFromFile 12000 => Create(Library), + 2;
        cuLibraryUnload 12000 => Release(Library);
        cuLinkCreate 5050 | cuLinkCreate_v2 6050 => CreateLinkState;
        cuLinkDestroy 5050 => Release(LinkState);

        cuStreamCreate 2000 | cuStreamCreateWithPriority 5050 | cuGreenCtxStreamCreate 12050
            => Create(Stream);
        cuStreamDestroy 2000 | cuStreamDestroy_v2 4000 => Release(Stream);
        cuEventCreate 2000 | cuEventCreateFromEGLSync 9000 => Create(Event);
        cuIpcOpenEventHandle 4010 => Create(Event), + 8;
        cuEventDestroy 2000 | cuEventDestroy_v2 4000 => Release(Event);

        cuGraphCreate 10000 | cuGraphClone 10000 => Create(Graph);
        cuGraphDestroy 10000 => Release(Graph);
        cuStreamBeginCapture 10000 | cuStreamBeginCapture_ptsz 10000 | cuStreamBeginCapture_v2 10010
            | cuStreamBeginCapture_v2_ptsz 10010 => BeginCapture { graph_at: None };
        cuStreamBeginCaptureToGraph 12030 | cuStreamBeginCaptureToGraph_ptsz 12030
            => BeginCapture { graph_at: Some(1) };
        cuStreamBeginRecaptureToGraph 13030 | cuStreamBeginRecaptureToGraph_ptsz 13030 => Recapture;
        cuStreamEndCapture 10000 | cuStreamEndCapture_ptsz 10000 => EndCapture;
        cuGraphAddMemAllocNode 11040 => AddAllocationNode;
        cuGraphAddMemFreeNode 11040 => AddFreeNode;
        cuGraphAddNode 12020 => AddNode { parameters_at: 4 };
        cuGraphAddNode_v2 12030 | cuGraphAddNode_v3 13040 => AddNode { parameters_at: 5 };
        cuGraphInstantiate 10000 | cuGraphInstantiate_v2 11000 | cuGraphInstantiateWithFlags 11040
            | cuGraphInstantiateWithParams 12000 | cuGraphInstantiateWithParams_ptsz 12000
            => Instantiate;
        cuGraphExecUpdate 10020 | cuGraphExecUpdate_v2 12000 => Update;
        cuGraphLaunch 10000 | cuGraphLaunch_ptsz 10000 => Launch;
        cuGraphExecDestroy 10000 => Release(GraphExec);
        cuUserObjectCreate 11030 => CreateUserObject;
        cuUserObjectRetain 11030 => RetainUserObject;
        cuUserObjectRelease 11030 => ReleaseUserObject;
        cuGraphRetainUserObject 11030 => AttachUserObject;
    } };
}

macro_rules! entries {
    ($($($symbol:ident $since:literal)|+ => $action:expr $(, + $words:literal)?;)*) => {
        $(entries!(@row $action, 0 $(+ $words)?, $($symbol $since)+);)*
        pub static ALL: &[&Entry] = &[$($(&$symbol),+),*];
    };
    (@row $action:expr, $words:expr, $($symbol:ident $since:literal)+) => {$(
        #[allow(non_upper_case_globals)]
        pub static $symbol: Entry = Entry::new(concat!(stringify!($symbol), "\0"), $since, $action, $words);
    )+};
}

with_driver_functions!(entries);
