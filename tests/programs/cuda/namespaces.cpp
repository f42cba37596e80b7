// Who calls dlmopen, and whether it loads anything. Every scene loses 24 bytes.
#include "scenes.h"

extern "C" void *load_privately(), call_back(void (*)());

SCENE(by_library) { CHECK(load_privately()); }

// This is found only by the program's own run path, and closing it hides nothing.
SCENE(by_program) {
    void *plugin = dlmopen(LM_ID_NEWLM, "libplugin.so", RTLD_NOW);
    CHECK(plugin && dlclose(plugin) == 0);
}

SCENE(by_callback) { call_back(by_program); }

SCENE(into_librarys_namespace) {
    Lmid_t space;
    CHECK(dlinfo(load_privately(), RTLD_DI_LMID, &space) == 0);
    CHECK(dlmopen(space, "libc.so.6", RTLD_NOW));
}

// The loader allocates afterwards, for a plugin, a thread and the library's namespace.
SCENE(failing) {
    CHECK(!dlmopen(LM_ID_NEWLM, "libmissing.so", RTLD_NOW) && strstr(dlerror(), "libmissing.so"));
    open_plugin("libplugin.so", RTLD_LOCAL);
    CHECK(!dlmopen(LM_ID_NEWLM, "/dev/null", RTLD_NOW));
    pthread_join(start_thread_at([](void *) -> void * { return nullptr; }), nullptr);
    CHECK(!dlmopen(LM_ID_NEWLM, "libm.so.6", RTLD_NOW | RTLD_NOLOAD));
    CHECK(load_privately());
}

SCENE(failing_then_loading) {
    failing();
    by_program();
}

int main(int, char **argv) {
    run([] { lose(24); });
    return play(argv[1]);
}
