// Entry points that exist and always fail.
#include "driver.h"

// The real driver's private tables are not imitated, so the CUDA runtime stops here.
CUresult cuGetExportTable(const void **, const CUuuid *) { return CUDA_ERROR_NOT_SUPPORTED; }

CUresult cuMemAlloc(unsigned *, unsigned) { return CUDA_ERROR_INVALID_CONTEXT; }
CUresult cuMemFree(unsigned) { return CUDA_ERROR_INVALID_CONTEXT; }

// ffmpeg does not start unless it finds these.
#define REFUSED(symbol) \
    extern "C" CUresult symbol() { return CUDA_ERROR_NOT_SUPPORTED; }
REFUSED(cuGLGetDevices_v2)
REFUSED(cuGraphicsMapResources)
REFUSED(cuGraphicsResourceGetMappedPointer_v2)
REFUSED(cuGraphicsSubResourceGetMappedArray)
REFUSED(cuGraphicsUnmapResources)
REFUSED(cuLinkAddData)
REFUSED(cuLinkComplete)
REFUSED(cuModuleGetGlobal)
#undef REFUSED
