// Contexts: each thread's stack of them, and what goes when one does.
#include "memory.h"
#include "streams.h"

namespace driver {
namespace {

struct ContextStack {
    CUcontext entries[64];
    size_t depth;

    CUcontext top() const { return depth ? entries[depth - 1] : nullptr; }

    void push(CUcontext context) {
        require(depth < std::size(entries), CUDA_ERROR_OUT_OF_MEMORY);
        entries[depth++] = context;
    }

    void pop() {
        if (depth)
            entries[--depth] = nullptr;
    }
};

thread_local ContextStack context_stack;

Context &known_context(CUcontext context) {
    return object<Context>(context, CUDA_ERROR_INVALID_CONTEXT);
}

Context &given_or_current(CUcontext context) {
    return context ? known_context(context) : current_context();
}

void activate(Context &context) {
    context.references++;
    if (!std::exchange(context.active, true))
        context.id = next_serial();
}

// Memory from pools, graphs and cuMemCreate has no context, and stays.
void tear_down(Context &context) {
    finish_work(context);
    release_memory_of(context);
    for (Object *owned : owned_by<Object>(context))
        destroy(*owned);
    context.active = false;
    context.fault = CUDA_SUCCESS;
}

void destroy_context(Context &context) {
    require(!context.primary, CUDA_ERROR_INVALID_CONTEXT);
    tear_down(context);
    if (context_stack.top() == handle(&context))
        context_stack.pop();
    destroy(context);
}

} // namespace

Context &current_context() {
    require(context_stack.depth, CUDA_ERROR_INVALID_CONTEXT);
    Context &context = object<Context>(context_stack.top(), CUDA_ERROR_CONTEXT_IS_DESTROYED);
    require(context.active, CUDA_ERROR_CONTEXT_IS_DESTROYED);
    require(!context.fault, context.fault);
    return context;
}

} // namespace driver

using namespace driver;

CUresult cuDevicePrimaryCtxRetain(CUcontext *out, CUdevice ordinal) {
    return entry([&] {
        Context *primary = device(ordinal).primary;
        checked(out) = handle(primary);
        activate(*primary);
    });
}

CUresult cuDevicePrimaryCtxRelease_v2(CUdevice ordinal) {
    return entry([&] {
        Context &primary = *device(ordinal).primary;
        require(primary.references, CUDA_ERROR_INVALID_CONTEXT);
        if (--primary.references == 0)
            tear_down(primary);
    });
}

// A reset drops no reference. The context is usable again after the next retain.
CUresult cuDevicePrimaryCtxReset_v2(CUdevice ordinal) {
    return entry([&] { tear_down(*device(ordinal).primary); });
}

CUresult cuDevicePrimaryCtxSetFlags_v2(CUdevice ordinal, unsigned flags) {
    return entry([&] { device(ordinal).primary->flags = flags; });
}

CUresult cuDevicePrimaryCtxRelease(CUdevice ordinal) {
    return cuDevicePrimaryCtxRelease_v2(ordinal);
}

CUresult cuDevicePrimaryCtxReset(CUdevice ordinal) { return cuDevicePrimaryCtxReset_v2(ordinal); }

CUresult cuDevicePrimaryCtxSetFlags(CUdevice ordinal, unsigned flags) {
    return cuDevicePrimaryCtxSetFlags_v2(ordinal, flags);
}

CUresult cuDevicePrimaryCtxGetState(CUdevice ordinal, unsigned *flags, int *active) {
    return entry([&] {
        checked(flags) = device(ordinal).primary->flags;
        checked(active) = device(ordinal).primary->active;
    });
}

CUresult cuCtxCreate_v2(CUcontext *out, unsigned flags, CUdevice ordinal) {
    return entry([&] {
        require(out);
        device(ordinal);
        Context &context = create<Context>(nullptr);
        context.device = ordinal;
        context.flags = flags;
        activate(context);
        context_stack.push(*out = handle(&context));
    });
}

CUresult cuCtxCreate_v3(CUcontext *out, void *, int, unsigned flags, CUdevice ordinal) {
    return cuCtxCreate_v2(out, flags, ordinal);
}

CUresult cuCtxCreate_v4(CUcontext *out, void *, unsigned flags, CUdevice ordinal) {
    return cuCtxCreate_v2(out, flags, ordinal);
}

CUresult cuCtxDestroy_v2(CUcontext context) {
    return entry([&] {
        require(context);
        destroy_context(known_context(context));
    });
}

CUresult cuCtxAttach(CUcontext *out, unsigned) {
    return entry([&] {
        checked(out) = handle(&current_context());
        current_context().references++;
    });
}

CUresult cuCtxDetach(CUcontext context) {
    return entry([&] {
        Context &detached = known_context(context);
        require(context == context_stack.top(), CUDA_ERROR_INVALID_CONTEXT);
        if (detached.references > 1)
            detached.references--;
        else
            destroy_context(detached);
    });
}

CUresult cuCtxPushCurrent_v2(CUcontext context) {
    return entry([&] { context_stack.push(handle(&known_context(context))); });
}

CUresult cuCtxPopCurrent_v2(CUcontext *out) {
    return entry([&] {
        require(context_stack.depth, CUDA_ERROR_INVALID_CONTEXT);
        if (out)
            *out = context_stack.top();
        context_stack.pop();
    });
}

CUresult cuCtxSetCurrent(CUcontext context) {
    return entry([&] {
        if (context)
            known_context(context);
        context_stack.pop();
        if (context)
            context_stack.push(context);
    });
}

CUresult cuCtxGetCurrent(CUcontext *out) {
    return entry([&] { checked(out) = context_stack.top(); });
}

CUresult cuCtxGetDevice_v2(CUdevice *out, CUcontext context) {
    return entry([&] { checked(out) = given_or_current(context).device; });
}

CUresult cuCtxGetDevice(CUdevice *out) { return cuCtxGetDevice_v2(out, nullptr); }

CUresult cuCtxGetId(CUcontext context, unsigned long long *id) {
    return entry([&] { checked(id) = given_or_current(context).id; });
}

CUresult cuCtxSetLimit(int, size_t) {
    return entry([] { current_context(); });
}

CUresult cuCtxSynchronize_v2(CUcontext context) {
    return entry([&] {
        Context &waited = given_or_current(context);
        forbid_during_capture_in(waited);
        finish_work(waited);
        require(!waited.fault, waited.fault);
    });
}

CUresult cuCtxSynchronize() { return cuCtxSynchronize_v2(nullptr); }

CUresult standInBreakContext(CUresult error) {
    return entry([&] { current_context().fault = error; });
}
