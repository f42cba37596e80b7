// From cuInit to the library's destructor.
#include "memory.h"
#include <dlfcn.h>

namespace driver {

uint64_t next_serial() {
    static uint64_t serial;
    return ++serial;
}

size_t setting(const char *name, size_t otherwise) {
    const char *text = getenv(name);
    if (!text)
        return otherwise;
    char *suffix;
    size_t number = strtoull(text, &suffix, 10);
    int shift = *suffix == 'K' ? 10 : *suffix == 'M' ? 20 : *suffix == 'G' ? 30 : 0;
    require(suffix != text && suffix[shift != 0] == '\0');
    return number << shift;
}

// Addresses are plentiful, so that reservations and fragmentation do not pass for a full device.
State::State(size_t device_count, size_t capacity_each)
    : capacity(capacity_each), devices(device_count),
      addresses(round_up(4 * device_count * capacity_each, granularity) + (size_t{16} << 30)) {}

namespace {

void initialise() {
    size_t device_count = setting("STAND_IN_CUDA_DEVICES", 2);
    require(device_count > 0, CUDA_ERROR_NO_DEVICE);
    state = new State(device_count, setting("STAND_IN_CUDA_MEMORY", 1 << 30));
    lacked_function = getenv("STAND_IN_CUDA_LACKS");
    ignored_function = getenv("STAND_IN_CUDA_IGNORES");
    // The driver's thread runs its code from now on.
    dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD | RTLD_NODELETE);
    start_noise();
    for (CUdevice ordinal = 0; size_t(ordinal) < device_count; ordinal++) {
        Device &made = device(ordinal);
        made.primary = &create<Context>(nullptr);
        made.primary->device = ordinal;
        made.primary->primary = true;
        made.current_pool = made.default_pool = &create<Pool>(nullptr);
        made.default_pool->device = ordinal;
    }
    pthread_atfork(nullptr, nullptr, [] { phase = Phase::Forked; });
    phase = Phase::Running;
}

__attribute__((destructor)) void shut_down() {
    if (phase.exchange(Phase::Ended) == Phase::Running) {
        std::lock_guard guard(big_lock);
        SpareNodes::drop_all();
    }
}

} // namespace
} // namespace driver

using namespace driver;

CUresult cuInit(unsigned flags) {
    if (phase != Phase::Loaded)
        return entry([&] { require(flags == 0); });
    std::lock_guard guard(big_lock);
    return result_of([&] {
        require(flags == 0);
        if (phase == Phase::Loaded)
            initialise();
    });
}

CUresult cuDriverGetVersion(int *version) {
    return result_of([&] { checked(version) = api_version; });
}

void standInBeforeCall(void (*observer)(const char *)) { before_call = observer; }
