// Every entry point, from which come the declarations, the twins and cuGetProcAddress's answers.
//
// ENTRY(symbol, the lowest version at which a lookup gives it, parameters)
// TWINNED(symbol, version, suffix of its per-thread-stream twin, parameter count, parameters)

// Start-up and lookup
ENTRY(cuInit, 2000, (unsigned flags))
ENTRY(cuDriverGetVersion, 2020, (int *))
ENTRY(cuGetErrorName, 6000, (CUresult, const char **))
ENTRY(cuGetErrorString, 6000, (CUresult, const char **))
ENTRY(cuGetExportTable, 3000, (const void **, const CUuuid *))
ENTRY(cuGetProcAddress, 11030, (const char *, void **, int version, uint64_t flags))
ENTRY(cuGetProcAddress_v2, 12000, (const char *, void **, int version, uint64_t flags, int *status))

// Devices
ENTRY(cuDeviceGet, 2000, (CUdevice *, int ordinal))
ENTRY(cuDeviceGetCount, 2000, (int *))
ENTRY(cuDeviceGetName, 2000, (char *, int length, CUdevice))
ENTRY(cuDeviceGetUuid, 9020, (CUuuid *, CUdevice))
ENTRY(cuDeviceGetUuid_v2, 11040, (CUuuid *, CUdevice))
ENTRY(cuDeviceGetAttribute, 2000, (int *, int attribute, CUdevice))
ENTRY(cuDeviceComputeCapability, 2000, (int *major, int *minor, CUdevice))
ENTRY(cuDeviceTotalMem_v2, 3020, (size_t *, CUdevice))

// Contexts
ENTRY(cuDevicePrimaryCtxRetain, 7000, (CUcontext *, CUdevice))
ENTRY(cuDevicePrimaryCtxRelease, 7000, (CUdevice))
ENTRY(cuDevicePrimaryCtxRelease_v2, 11000, (CUdevice))
ENTRY(cuDevicePrimaryCtxReset, 7000, (CUdevice))
ENTRY(cuDevicePrimaryCtxReset_v2, 11000, (CUdevice))
ENTRY(cuDevicePrimaryCtxSetFlags, 7000, (CUdevice, unsigned))
ENTRY(cuDevicePrimaryCtxSetFlags_v2, 11000, (CUdevice, unsigned))
ENTRY(cuDevicePrimaryCtxGetState, 7000, (CUdevice, unsigned *flags, int *active))
ENTRY(cuCtxCreate_v2, 3020, (CUcontext *, unsigned flags, CUdevice))
ENTRY(cuCtxCreate_v3, 11040, (CUcontext *, void *affinities, int count, unsigned flags, CUdevice))
ENTRY(cuCtxCreate_v4, 12050, (CUcontext *, void *parameters, unsigned flags, CUdevice))
ENTRY(cuCtxDestroy_v2, 4000, (CUcontext))
ENTRY(cuCtxAttach, 2000, (CUcontext *, unsigned flags))
ENTRY(cuCtxDetach, 2000, (CUcontext))
ENTRY(cuCtxPushCurrent_v2, 4000, (CUcontext))
ENTRY(cuCtxPopCurrent_v2, 4000, (CUcontext *))
ENTRY(cuCtxSetCurrent, 4000, (CUcontext))
ENTRY(cuCtxGetCurrent, 4000, (CUcontext *))
ENTRY(cuCtxGetDevice, 2000, (CUdevice *))
ENTRY(cuCtxGetDevice_v2, 13000, (CUdevice *, CUcontext))
ENTRY(cuCtxGetId, 12000, (CUcontext, unsigned long long *))
ENTRY(cuCtxSetLimit, 3010, (int limit, size_t))
ENTRY(cuCtxSynchronize, 2000, (void))
ENTRY(cuCtxSynchronize_v2, 13000, (CUcontext))

// Memory. The two names without a suffix are the 32-bit ABI, and always fail.
ENTRY(cuMemAlloc, 2000, (unsigned *, unsigned))
ENTRY(cuMemFree, 2000, (unsigned))
ENTRY(cuMemAlloc_v2, 3020, (CUdeviceptr *, size_t))
ENTRY(cuMemAllocPitch_v2, 3020,
      (CUdeviceptr *, size_t *pitch, size_t width, size_t height, unsigned element_size))
ENTRY(cuMemAllocManaged, 6000, (CUdeviceptr *, size_t, unsigned flags))
TWINNED(cuStreamAttachMemAsync, 6000, _ptsz, 4, (CUstream, CUdeviceptr, size_t, unsigned flags))
ENTRY(cuMemFree_v2, 3020, (CUdeviceptr))
ENTRY(cuMemGetInfo_v2, 3020, (size_t *free, size_t *total))
ENTRY(cuMemAllocHost_v2, 3020, (void **, size_t))
ENTRY(cuMemHostAlloc, 2020, (void **, size_t, unsigned flags))
ENTRY(cuMemFreeHost, 2000, (void *))
ENTRY(cuMemHostRegister, 4000, (void *, size_t, unsigned flags))
ENTRY(cuMemHostRegister_v2, 6050, (void *, size_t, unsigned flags))
ENTRY(cuMemHostUnregister, 4000, (void *))

// Questions about addresses
ENTRY(cuMemGetAddressRange_v2, 3020, (CUdeviceptr *base, size_t *, CUdeviceptr))
ENTRY(cuMemHostGetDevicePointer_v2, 3020, (CUdeviceptr *, void *, unsigned flags))
ENTRY(cuPointerGetAttribute, 4000, (void *, int attribute, CUdeviceptr))
ENTRY(cuPointerGetAttributes, 7000, (unsigned count, int *attributes, void **, CUdeviceptr))

// Stream-ordered memory
TWINNED(cuMemAllocAsync, 11020, _ptsz, 3, (CUdeviceptr *, size_t, CUstream))
TWINNED(cuMemAllocFromPoolAsync, 11020, _ptsz, 4, (CUdeviceptr *, size_t, CUmemoryPool, CUstream))
TWINNED(cuMemFreeAsync, 11020, _ptsz, 2, (CUdeviceptr, CUstream))
ENTRY(cuMemPoolCreate, 11020, (CUmemoryPool *, const CUmemPoolProps *))
ENTRY(cuMemPoolDestroy, 11020, (CUmemoryPool))
ENTRY(cuMemPoolTrimTo, 11020, (CUmemoryPool, size_t))
ENTRY(cuMemPoolSetAttribute, 11020, (CUmemoryPool, int attribute, void *))
ENTRY(cuDeviceGetDefaultMemPool, 11020, (CUmemoryPool *, CUdevice))
ENTRY(cuDeviceGetMemPool, 11020, (CUmemoryPool *, CUdevice))
ENTRY(cuMemGetDefaultMemPool, 13000, (CUmemoryPool *, CUmemLocation *, int type))
ENTRY(cuDeviceSetMemPool, 11020, (CUdevice, CUmemoryPool))

// Virtual memory
ENTRY(cuMemGetAllocationGranularity, 10020, (size_t *, const CUmemAllocationProp *, int option))
ENTRY(cuMemCreate, 10020,
      (CUmemGenericAllocationHandle *, size_t, const CUmemAllocationProp *, unsigned long long
       flags))
ENTRY(cuMemRetainAllocationHandle, 11000, (CUmemGenericAllocationHandle *, void *address))
ENTRY(cuMemExportToShareableHandle, 10020,
      (void *, CUmemGenericAllocationHandle, int type, unsigned long long flags))
ENTRY(cuMemImportFromShareableHandle, 10020, (CUmemGenericAllocationHandle *, void *, int type))
ENTRY(cuMemRelease, 10020, (CUmemGenericAllocationHandle))
ENTRY(cuMemAddressReserve, 10020,
      (CUdeviceptr *, size_t, size_t alignment, CUdeviceptr hint, unsigned long long flags))
ENTRY(cuMemAddressFree, 10020, (CUdeviceptr, size_t))
ENTRY(cuMemMap, 10020,
      (CUdeviceptr, size_t, size_t offset, CUmemGenericAllocationHandle, unsigned long long flags))
ENTRY(cuMemUnmap, 10020, (CUdeviceptr, size_t))
ENTRY(cuMemSetAccess, 10020, (CUdeviceptr, size_t, const CUmemAccessDesc *, size_t count))
ENTRY(cuMulticastCreate, 12010, (CUmemGenericAllocationHandle *, const CUmulticastObjectProp *))

// Memory of other processes and other APIs
ENTRY(cuIpcGetMemHandle, 4010, (CUipcMemHandle *, CUdeviceptr))
ENTRY(cuIpcOpenMemHandle, 4010, (CUdeviceptr *, CUipcMemHandle, unsigned flags))
ENTRY(cuIpcOpenMemHandle_v2, 11000, (CUdeviceptr *, CUipcMemHandle, unsigned flags))
ENTRY(cuIpcCloseMemHandle, 4010, (CUdeviceptr))
ENTRY(cuMemPoolExportToShareableHandle, 11020,
      (void *, CUmemoryPool, int type, unsigned long long flags))
ENTRY(cuMemPoolImportFromShareableHandle, 11020,
      (CUmemoryPool *, void *, int type, unsigned long long flags))
ENTRY(cuMemPoolExportPointer, 11020, (CUmemPoolPtrExportData *, CUdeviceptr))
ENTRY(cuMemPoolImportPointer, 11020, (CUdeviceptr *, CUmemoryPool, CUmemPoolPtrExportData *))
ENTRY(cuImportExternalMemory, 10000, (CUexternalMemory *, const CUDA_EXTERNAL_MEMORY_HANDLE_DESC *))
ENTRY(cuExternalMemoryGetMappedBuffer, 10000,
      (CUdeviceptr *, CUexternalMemory, const CUDA_EXTERNAL_MEMORY_BUFFER_DESC *))
ENTRY(cuDestroyExternalMemory, 10000, (CUexternalMemory))
ENTRY(cuImportExternalSemaphore, 10000, (CUexternalSemaphore *, const void *description))
ENTRY(cuDestroyExternalSemaphore, 10000, (CUexternalSemaphore))
ENTRY(cuGraphicsGLRegisterBuffer, 3000, (CUgraphicsResource *, unsigned buffer, unsigned flags))
ENTRY(cuGraphicsGLRegisterImage, 3000,
      (CUgraphicsResource *, unsigned image, unsigned target, unsigned flags))
ENTRY(cuGraphicsUnregisterResource, 3000, (CUgraphicsResource))

// Arrays
ENTRY(cuArrayCreate_v2, 3020, (CUarray *, const CUDA_ARRAY_DESCRIPTOR *))
ENTRY(cuArray3DCreate_v2, 3020, (CUarray *, const CUDA_ARRAY3D_DESCRIPTOR *))
ENTRY(cuArrayDestroy, 2000, (CUarray))
ENTRY(cuMipmappedArrayCreate, 5000,
      (CUmipmappedArray *, const CUDA_ARRAY3D_DESCRIPTOR *, unsigned levels))
ENTRY(cuMipmappedArrayDestroy, 5000, (CUmipmappedArray))
TWINNED(cuMemMapArrayAsync, 11010, _ptsz, 3, (CUarrayMapInfo *, unsigned count, CUstream))
ENTRY(cuTexObjectCreate, 5000,
      (CUtexObject *, const void *resource, const void *sampling, const void *view))
ENTRY(cuTexObjectDestroy, 5000, (CUtexObject))
ENTRY(cuSurfObjectCreate, 5000, (CUsurfObject *, const void *resource))
ENTRY(cuSurfObjectDestroy, 5000, (CUsurfObject))

// Copies
TWINNED(cuMemcpy, 4000, _ptds, 3, (CUdeviceptr to, CUdeviceptr from, size_t))
TWINNED(cuMemcpyHtoD_v2, 3020, _ptds, 3, (CUdeviceptr to, const void *from, size_t))
TWINNED(cuMemcpyDtoH_v2, 3020, _ptds, 3, (void *to, CUdeviceptr from, size_t))
TWINNED(cuMemcpyDtoD_v2, 3020, _ptds, 3, (CUdeviceptr to, CUdeviceptr from, size_t))
TWINNED(cuMemcpyPeer, 4000, _ptds, 5,
        (CUdeviceptr to, CUcontext, CUdeviceptr from, CUcontext, size_t))
TWINNED(cuMemcpy2D_v2, 3020, _ptds, 1, (const CUDA_MEMCPY2D *))
TWINNED(cuMemcpy2DUnaligned_v2, 3020, _ptds, 1, (const CUDA_MEMCPY2D *))
TWINNED(cuMemcpyAsync, 4000, _ptsz, 4, (CUdeviceptr to, CUdeviceptr from, size_t, CUstream))
TWINNED(cuMemcpyHtoDAsync_v2, 3020, _ptsz, 4, (CUdeviceptr to, const void *from, size_t, CUstream))
TWINNED(cuMemcpyDtoHAsync_v2, 3020, _ptsz, 4, (void *to, CUdeviceptr from, size_t, CUstream))
TWINNED(cuMemcpyDtoDAsync_v2, 3020, _ptsz, 4, (CUdeviceptr to, CUdeviceptr from, size_t, CUstream))
TWINNED(cuMemcpyPeerAsync, 4000, _ptsz, 6,
        (CUdeviceptr to, CUcontext, CUdeviceptr from, CUcontext, size_t, CUstream))
TWINNED(cuMemcpy2DAsync_v2, 3020, _ptsz, 2, (const CUDA_MEMCPY2D *, CUstream))

// Fills
TWINNED(cuMemsetD8_v2, 3020, _ptds, 3, (CUdeviceptr, uint8_t, size_t count))
TWINNED(cuMemsetD16_v2, 3020, _ptds, 3, (CUdeviceptr, uint16_t, size_t count))
TWINNED(cuMemsetD32_v2, 3020, _ptds, 3, (CUdeviceptr, uint32_t, size_t count))
TWINNED(cuMemsetD2D8_v2, 3020, _ptds, 5,
        (CUdeviceptr, size_t pitch, uint8_t, size_t width, size_t height))
TWINNED(cuMemsetD2D16_v2, 3020, _ptds, 5,
        (CUdeviceptr, size_t pitch, uint16_t, size_t width, size_t height))
TWINNED(cuMemsetD2D32_v2, 3020, _ptds, 5,
        (CUdeviceptr, size_t pitch, uint32_t, size_t width, size_t height))
TWINNED(cuMemsetD8Async, 3020, _ptsz, 4, (CUdeviceptr, uint8_t, size_t count, CUstream))
TWINNED(cuMemsetD16Async, 3020, _ptsz, 4, (CUdeviceptr, uint16_t, size_t count, CUstream))
TWINNED(cuMemsetD32Async, 3020, _ptsz, 4, (CUdeviceptr, uint32_t, size_t count, CUstream))
TWINNED(cuMemsetD2D8Async, 3020, _ptsz, 6,
        (CUdeviceptr, size_t pitch, uint8_t, size_t width, size_t height, CUstream))
TWINNED(cuMemsetD2D16Async, 3020, _ptsz, 6,
        (CUdeviceptr, size_t pitch, uint16_t, size_t width, size_t height, CUstream))
TWINNED(cuMemsetD2D32Async, 3020, _ptsz, 6,
        (CUdeviceptr, size_t pitch, uint32_t, size_t width, size_t height, CUstream))

// Streams and events
ENTRY(cuStreamCreate, 2000, (CUstream *, unsigned flags))
ENTRY(cuStreamCreateWithPriority, 5050, (CUstream *, unsigned flags, int priority))
ENTRY(cuStreamDestroy_v2, 4000, (CUstream))
TWINNED(cuStreamQuery, 2000, _ptsz, 1, (CUstream))
TWINNED(cuStreamSynchronize, 2000, _ptsz, 1, (CUstream))
TWINNED(cuStreamGetFlags, 5050, _ptsz, 2, (CUstream, unsigned *))
TWINNED(cuStreamGetCtx, 9020, _ptsz, 2, (CUstream, CUcontext *))
TWINNED(cuStreamGetCtx_v2, 12050, _ptsz, 3, (CUstream, CUcontext *, void **green_context))
TWINNED(cuStreamGetDevice, 12080, _ptsz, 2, (CUstream, CUdevice *))
TWINNED(cuStreamWaitEvent, 3020, _ptsz, 3, (CUstream, CUevent, unsigned flags))
TWINNED(cuStreamAddCallback, 5000, _ptsz, 4, (CUstream, CUstreamCallback, void *, unsigned flags))
TWINNED(cuLaunchHostFunc, 10000, _ptsz, 3, (CUstream, CUhostFn, void *))
ENTRY(cuEventCreate, 2000, (CUevent *, unsigned flags))
ENTRY(cuEventDestroy_v2, 4000, (CUevent))
TWINNED(cuEventRecord, 2000, _ptsz, 2, (CUevent, CUstream))
ENTRY(cuEventQuery, 2000, (CUevent))
ENTRY(cuEventSynchronize, 2000, (CUevent))

// Capture
TWINNED(cuStreamBeginCapture, 10000, _ptsz, 1, (CUstream))
TWINNED(cuStreamBeginCapture_v2, 10010, _ptsz, 2, (CUstream, int mode))
TWINNED(cuStreamBeginRecaptureToGraph, 13030, _ptsz, 5,
        (CUstream, int mode, CUgraph, void *callback, void *data))
TWINNED(cuStreamEndCapture, 10000, _ptsz, 2, (CUstream, CUgraph *))
TWINNED(cuStreamIsCapturing, 10000, _ptsz, 2, (CUstream, int *status))
ENTRY(cuThreadExchangeStreamCaptureMode, 10010, (int *mode))

// Graphs
ENTRY(cuGraphCreate, 10000, (CUgraph *, unsigned flags))
ENTRY(cuGraphClone, 10000, (CUgraph *, CUgraph))
ENTRY(cuGraphDestroy, 10000, (CUgraph))
ENTRY(cuGraphAddMemAllocNode, 11040,
      (CUgraphNode *, CUgraph, const CUgraphNode *, size_t, CUDA_MEM_ALLOC_NODE_PARAMS *))
ENTRY(cuGraphAddMemFreeNode, 11040,
      (CUgraphNode *, CUgraph, const CUgraphNode *, size_t, CUdeviceptr))
ENTRY(cuGraphAddNode, 12020,
      (CUgraphNode *, CUgraph, const CUgraphNode *, size_t, CUgraphNodeParams *))
ENTRY(cuGraphAddNode_v2, 12030,
      (CUgraphNode *, CUgraph, const CUgraphNode *, const void *edges, size_t, CUgraphNodeParams *))
ENTRY(cuGraphAddNode_v3, 13040,
      (CUgraphNode *, CUgraph, const CUgraphNode *, const void *edges, size_t, CUgraphNodeParams *))
ENTRY(cuGraphInstantiate, 10000, (CUgraphExec *, CUgraph, CUgraphNode *, char *log, size_t))
ENTRY(cuGraphInstantiate_v2, 11000, (CUgraphExec *, CUgraph, CUgraphNode *, char *log, size_t))
ENTRY(cuGraphInstantiateWithFlags, 11040, (CUgraphExec *, CUgraph, unsigned long long flags))
TWINNED(cuGraphInstantiateWithParams, 12000, _ptsz, 3,
        (CUgraphExec *, CUgraph, CUDA_GRAPH_INSTANTIATE_PARAMS *))
TWINNED(cuGraphLaunch, 10000, _ptsz, 2, (CUgraphExec, CUstream))
ENTRY(cuGraphExecUpdate_v2, 12000, (CUgraphExec, CUgraph, void *result))
ENTRY(cuGraphExecDestroy, 10000, (CUgraphExec))
ENTRY(cuUserObjectCreate, 11030,
      (CUuserObject *, void *data, CUhostFn destroy, unsigned count, unsigned flags))
ENTRY(cuUserObjectRetain, 11030, (CUuserObject, unsigned count))
ENTRY(cuUserObjectRelease, 11030, (CUuserObject, unsigned count))
ENTRY(cuGraphRetainUserObject, 11030, (CUgraph, CUuserObject, unsigned count, unsigned flags))

// Code. Any image loads, it has every function, and only the kernel write_bytes does anything.
ENTRY(cuModuleLoad, 2000, (CUmodule *, const char *path))
ENTRY(cuModuleLoadData, 2000, (CUmodule *, const void *image))
ENTRY(cuModuleLoadFatBinary, 2000, (CUmodule *, const void *image))
ENTRY(cuModuleLoadDataEx, 2010,
      (CUmodule *, const void *image, unsigned count, int *options, void **values))
ENTRY(cuModuleUnload, 2000, (CUmodule))
ENTRY(cuModuleGetFunction, 2000, (CUfunction *, CUmodule, const char *name))
ENTRY(cuLibraryLoadData, 12000,
      (CUlibrary *, const void *image, int *, void **, unsigned, int *, void **, unsigned))
ENTRY(cuLibraryLoadFromFile, 12000,
      (CUlibrary *, const char *path, int *, void **, unsigned, int *, void **, unsigned))
ENTRY(cuLibraryUnload, 12000, (CUlibrary))
ENTRY(cuLibraryGetKernel, 12000, (CUkernel *, CUlibrary, const char *name))
ENTRY(cuLinkCreate, 5050, (unsigned count, int *options, void **values, CUlinkState *))
ENTRY(cuLinkCreate_v2, 6050, (unsigned count, int *options, void **values, CUlinkState *))
ENTRY(cuLinkDestroy, 5050, (CUlinkState))
TWINNED(cuLaunchKernel, 4000, _ptsz, 11,
        (CUfunction, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned
         shared_bytes, CUstream, void **arguments, void **extra))
