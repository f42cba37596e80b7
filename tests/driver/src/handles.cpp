// Handles that stand for nothing here, and go with their context.
#include "driver.h"

namespace driver {
namespace {

template <class Name> struct Token : Object {
    using Handle = Name;
};

template <class Name> CUresult create_token(Name *out) {
    return entry([&] {
        require(out);
        *out = handle(&create<Token<Name>>(&current_context()));
    });
}

template <class Name> CUresult destroy_token(Name name) {
    return entry([&] { destroy(object<Token<Name>>(name)); });
}

// Textures and surfaces are numbered from 1 in each context.
struct Numbered : Object {
    unsigned long long number = 0;
};
struct Texture : Numbered {};
struct Surface : Numbered {};

template <class T> T *numbered(unsigned long long number) {
    for (T *each : owned_by<T>(current_context()))
        if (each->number == number)
            return each;
    return nullptr;
}

template <class T> CUresult create_numbered(unsigned long long *out) {
    return entry([&] {
        for (checked(out) = 1; numbered<T>(*out);)
            ++*out;
        create<T>(&current_context()).number = *out;
    });
}

template <class T> CUresult destroy_numbered(unsigned long long number) {
    return entry([&] { destroy(checked(numbered<T>(number))); });
}

} // namespace
} // namespace driver

using namespace driver;

CUresult cuTexObjectCreate(CUtexObject *out, const void *, const void *, const void *) {
    return create_numbered<Texture>(out);
}

CUresult cuTexObjectDestroy(CUtexObject number) { return destroy_numbered<Texture>(number); }

CUresult cuSurfObjectCreate(CUsurfObject *out, const void *) {
    return create_numbered<Surface>(out);
}

CUresult cuSurfObjectDestroy(CUsurfObject number) { return destroy_numbered<Surface>(number); }

CUresult cuLinkCreate(unsigned, int *, void **, CUlinkState *out) { return create_token(out); }
CUresult cuLinkCreate_v2(unsigned, int *, void **, CUlinkState *out) { return create_token(out); }
CUresult cuLinkDestroy(CUlinkState name) { return destroy_token(name); }

CUresult cuImportExternalSemaphore(CUexternalSemaphore *out, const void *) {
    return create_token(out);
}

CUresult cuDestroyExternalSemaphore(CUexternalSemaphore name) { return destroy_token(name); }

CUresult cuGraphicsGLRegisterBuffer(CUgraphicsResource *out, unsigned, unsigned) {
    return create_token(out);
}

CUresult cuGraphicsGLRegisterImage(CUgraphicsResource *out, unsigned, unsigned, unsigned) {
    return create_token(out);
}

CUresult cuGraphicsUnregisterResource(CUgraphicsResource name) { return destroy_token(name); }
