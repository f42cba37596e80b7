// Shared by the CUDA test programs, each of which plays the scene that its argument names.
#pragma once

#include "case.h"
#include <stand_in_cuda.h>

#define OK(call) CHECK((call) == CUDA_SUCCESS)

struct Scene {
    const char *name;
    void (*play)();
    Scene *next;

    static inline Scene *all;
    Scene(const char *name, void (*play)()) : name(name), play(play), next(all) { all = this; }
};

#define SCENE(name)                              \
    FRAME void name();                           \
    static Scene name##_scene(#name, name);      \
    FRAME void name()

HELPER int play(const char *name) {
    for (Scene *scene = Scene::all; scene; scene = scene->next) {
        if (strcmp(scene->name, name) == 0) {
            run(scene->play);
            return 0;
        }
    }
    return 98;
}

#ifndef LOADS_THE_DRIVER
// Makes the device's primary context current, with one more reference.
HELPER void use_device(CUdevice device) {
    CUcontext context;
    OK(cuInit(0));
    OK(cuDevicePrimaryCtxRetain(&context, device));
    OK(cuCtxSetCurrent(context));
}

INLINE CUdeviceptr buffer(size_t size) {
    CUdeviceptr address;
    OK(cuMemAlloc_v2(&address, size));
    return address;
}

INLINE CUstream new_stream(unsigned flags = 0) {
    CUstream stream;
    OK(cuStreamCreate(&stream, flags));
    return stream;
}
#endif
