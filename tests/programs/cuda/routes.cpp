// Every way to the driver's functions without linking to it. Each scene loses 1,000 bytes.
#define LOADS_THE_DRIVER
#include "scenes.h"

#define FIND(handle, name) ((decltype(&name))plugin_symbol(handle, #name))

static void *open_driver(int flags = 0) {
    void *driver = open_plugin("libcuda.so.1", flags);
    CUcontext context;
    OK(FIND(driver, cuInit)(0));
    OK(FIND(driver, cuDevicePrimaryCtxRetain)(&context, 0));
    OK(FIND(driver, cuCtxSetCurrent)(context));
    return driver;
}

static void use(void *allocate, void *release) {
    CUdeviceptr address;
    OK(((decltype(&cuMemAlloc_v2))allocate)(&address, 10));
    OK(((decltype(&cuMemFree_v2))release)(address));
    OK(((decltype(&cuMemAlloc_v2))allocate)(&address, 1000));
}

static void use_from(void *handle) {
    use(dlsym(handle, "cuMemAlloc_v2"), dlsym(handle, "cuMemFree_v2"));
    CHECK(dlerror() == nullptr);
}

SCENE(own_handle) { use_from(open_driver()); }

SCENE(default_scope) {
    open_driver(RTLD_GLOBAL);
    use_from(RTLD_DEFAULT);
}

SCENE(next_scope) {
    open_driver(RTLD_GLOBAL);
    use_from(RTLD_NEXT);
}

SCENE(programs_handle) {
    open_driver(RTLD_GLOBAL);
    use_from(dlopen(nullptr, RTLD_NOW));
}

// The first copy's addresses must not be used for the second, which something else displaces.
SCENE(reloaded) {
    void *first = open_plugin("libcuda.so.1", 0);
    void *page = (void *)((uintptr_t)plugin_symbol(first, "cuDriverGetVersion") & -PAGE);
    plugin_symbol(first, "cuMemAlloc_v2");
    dlclose(first);
    CHECK(mmap(page, PAGE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0) == page);
    own_handle();
}

// As the CUDA runtime does it: the lookup function is asked for itself, in both forms.
SCENE(proc_address) {
    void *found, *allocate, *release;
    int status;
    OK(FIND(open_driver(), cuGetProcAddress_v2)("cuGetProcAddress", &found, 12000, 0, &status));
    auto second_form = (decltype(&cuGetProcAddress_v2))found;
    OK(second_form("cuGetProcAddress", &found, 11030, 0, nullptr));
    auto first_form = (decltype(&cuGetProcAddress))found;
    OK(second_form("cuMemAlloc", &allocate, 3020, 0, &status));
    OK(first_form("cuMemFree", &release, 13000, CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM));
    use(allocate, release);

    OK(second_form("cuMemAllocAsync", &found, 11000, 0, &status));
    CHECK(!found && status == CU_GET_PROC_ADDRESS_VERSION_NOT_SUFFICIENT);
    CHECK(first_form("cuNothing", &found, 12000, 0) == CUDA_ERROR_NOT_FOUND);
    // This is the 32-bit form, whose result has no room for an address.
    unsigned narrow[2] = {1, 2};
    OK(first_form("cuMemAlloc", &found, 2000, 0));
    CHECK(((decltype(&cuMemAlloc))found)(narrow, 8) != CUDA_SUCCESS && narrow[1] == 2);
}

SCENE(per_thread_stream) {
    void *found;
    CUdeviceptr address;
    auto look_up = FIND(open_driver(), cuGetProcAddress);
    OK(look_up("cuMemAllocAsync", &found, 12000, CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM));
    OK(((decltype(&cuMemAllocAsync))found)(&address, 1000, nullptr));
}

static void call_plugin(const char *function, int flags) {
    void *plugin = open_plugin("liblinked.so", flags);
    ((void (*)())plugin_symbol(plugin, function))();
}

// An earlier probe hides the exports, and they must be back before the plugin is bound.
SCENE(local_plugin) {
    CHECK(!dlsym(RTLD_DEFAULT, "cuMemAlloc_v2"));
    call_plugin("lose_linked", RTLD_LOCAL);
    CHECK(!dlsym(RTLD_DEFAULT, "cuMemAlloc_v2") && dlerror());
    CHECK(!dlsym(RTLD_NEXT, "cuMemAlloc_v2") && dlerror());
    CHECK(!dlsym(dlopen(nullptr, RTLD_NOW), "cuMemAlloc_v2") && dlerror());
}

// A probe that cannot see the driver hides the export from those who can.
SCENE(bound_after_a_probe) {
    void *plugin = dlopen("liblinked.so", RTLD_LAZY);
    CHECK(plugin && !dlsym(RTLD_DEFAULT, "cuMemAlloc_v2"));
    ((void (*)())plugin_symbol(plugin, "lose_linked"))();
}

SCENE(looked_up_after_a_probe) {
    open_driver();
    CHECK(!dlsym(RTLD_DEFAULT, "cuMemAlloc_v2") && !dlsym(RTLD_NEXT, "cuMemFree_v2"));
    default_scope();
}

SCENE(plugins_default_scope) { call_plugin("lose_by_default_scope", RTLD_LOCAL); }
SCENE(plugins_next_scope) { call_plugin("lose_by_next_scope", RTLD_LOCAL); }
SCENE(deep_bound_lookup) { call_plugin("lose_by_lookup", RTLD_DEEPBIND); }
SCENE(deep_bound_link) { call_plugin("lose_linked", RTLD_DEEPBIND); }

// A library that has the driver's names and forwards to it gives a second address for each.
SCENE(forwarder) {
    open_driver();
    use_from(open_plugin("libforwarder.so", 0));
}

SCENE(variables) {
    void *driver = open_driver();
    void *wrangler = open_plugin("libwrangler.so", 0);
    ((void (*)(void *))plugin_symbol(wrangler, "load"))(driver);
    use(*(void **)plugin_symbol(wrangler, "cuMemAlloc_v2"), dlsym(driver, "cuMemFree_v2"));
}

int main(int, char **argv) { return play(argv[1]); }
