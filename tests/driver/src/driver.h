// The driver's state, and what every entry point goes through.
#pragma once

#include "address_space.h"
#include <algorithm>
#include <atomic>
#include <cstring>
#include <memory>
#include <mutex>
#include <pthread.h>
#include <stand_in_cuda.h>
#include <vector>

namespace driver {

constexpr int api_version = 13050;

// Ends the current entry point with this result.
struct Failure {
    CUresult result;
};

inline void require(bool condition, CUresult otherwise = CUDA_ERROR_INVALID_VALUE) {
    if (!condition)
        throw Failure{otherwise};
}

// What a pointer argument points to.
template <class T> T &checked(T *pointer) {
    require(pointer != nullptr);
    return *pointer;
}

// A static that the program's exit handlers can still use.
template <class T> union Immortal {
    Immortal() : value() {}
    ~Immortal() {}
    T value;
};

// Hands out numbers that only rise: ids, and the order in which work was queued.
uint64_t next_serial();

struct Context;
struct Pool;

// What a handle points to.
struct Object {
    virtual ~Object() = default;
    // The context that takes it along when it goes, if any.
    Context *owner = nullptr;
};

struct Context : Object {
    using Handle = CUcontext;
    CUdevice device = 0;
    unsigned flags = 0, references = 0;
    bool primary = false, active = false;
    uint64_t id = 0;
    // An error of a kernel, which every later call returns.
    CUresult fault = CUDA_SUCCESS;
};

struct Device {
    size_t used = 0;
    Context *primary = nullptr;
    Pool *default_pool = nullptr, *current_pool = nullptr;
};

struct State {
    State(size_t device_count, size_t capacity_each);

    const size_t capacity;
    std::vector<Device> devices;
    AddressSpace addresses;
    std::map<const void *, std::unique_ptr<Object>> objects;
};

enum class Phase { Loaded, Running, Forked, Ended };

inline std::atomic<Phase> phase{Phase::Loaded};
// Made by cuInit and never destroyed, so that its copies of addresses are there at a leak check.
inline State *state;
// Recursive, since host functions queued on a stream run under it.
inline std::recursive_mutex big_lock;

template <class Body> CUresult result_of(Body body) {
    try {
        body();
        return CUDA_SUCCESS;
    } catch (const Failure &failure) {
        return failure.result;
    }
}

// Set by cuInit, each to the name of a function or to null.
inline const char *lacked_function, *ignored_function;
inline std::atomic<void (*)(const char *)> before_call;

// Runs the body of an entry point that needs cuInit.
template <class Body> CUresult entry(Body body, const char *name = __builtin_FUNCTION()) {
    if (Phase now = phase; now != Phase::Running)
        return now == Phase::Ended ? CUDA_ERROR_DEINITIALIZED : CUDA_ERROR_NOT_INITIALIZED;
    if (lacked_function && strcmp(name, lacked_function) == 0)
        return CUDA_ERROR_NOT_SUPPORTED;
    if (ignored_function && strcmp(name, ignored_function) == 0)
        return CUDA_SUCCESS;
    if (auto observer = before_call.load())
        observer(name);
    std::lock_guard guard(big_lock);
    return result_of(body);
}

// The value of an environment variable, with an optional K, M or G.
size_t setting(const char *name, size_t otherwise);

// Starts what a leak checker must see through: blocks that are never freed, and the places where
// keep_copies() writes.
void start_noise();
void keep_copies(uintptr_t address);

template <class T> T &create(Context *owner) {
    T *object = new T();
    object->owner = owner;
    state->objects[object].reset(object);
    keep_copies(reinterpret_cast<uintptr_t>(object));
    return *object;
}

// The object is out of the map before its destructor runs, which may look through the map.
inline void destroy(Object &object) { state->objects.extract(&object); }

template <class T> typename T::Handle handle(T *object) {
    return reinterpret_cast<typename T::Handle>(object);
}

template <class T> T *find(const void *handle) {
    auto found = state->objects.find(handle);
    return found == state->objects.end() ? nullptr : dynamic_cast<T *>(found->second.get());
}

template <class T> T &object(const void *handle, CUresult otherwise = CUDA_ERROR_INVALID_HANDLE) {
    T *found = find<T>(handle);
    require(found, otherwise);
    return *found;
}

template <class T> std::vector<T *> owned_by(const Context &context) {
    std::vector<T *> owned;
    for (auto &[handle, object] : state->objects)
        if (T *typed = dynamic_cast<T *>(object.get()); typed && object->owner == &context)
            owned.push_back(typed);
    return owned;
}

Device &device(CUdevice ordinal);
// Counts bytes against a device's capacity.
void charge(CUdevice ordinal, size_t bytes);
void refund(CUdevice ordinal, size_t bytes);

// The calling thread's context, which must be usable.
Context &current_context();

} // namespace driver
