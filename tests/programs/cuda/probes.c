// Prints what a program learns when it looks for CUDA, or for anything else. Its argument, if it has
// one, is a plugin that brings the driver. Built as a library too, with -DLIBRARY=name.
#include "case.h"

extern int cuInit(unsigned) __attribute__((weak));
extern int cuStreamCreate(void **, unsigned) __attribute__((weak));
static void *volatile in_data = (void *)cuStreamCreate;

static void show(const char *how, void *handle, const char *name) {
    void *found = dlsym(handle, name);
    const char *error = dlerror();
    printf("%s %s: %s, %s\n", how, name, found ? "found" : "missing", error ? error : "no error");
}

// An earlier lookup of a name could mend a later one, so each scope has a name to itself too.
static void probe(const char *const own[3]) {
    printf("weak: %d %d\n", cuInit != NULL, in_data != NULL);
    show("default", RTLD_DEFAULT, own[0]);
    show("next", RTLD_NEXT, own[1]);
    show("program", dlopen(NULL, RTLD_NOW), own[2]);
    const char *names[] = {"cuInit", "cuGetProcAddress_v2", "cuLaunchKernel", "curl", "puts", "mine"};
    for (size_t index = 0; index < sizeof names / sizeof *names; index++) {
        show("default", RTLD_DEFAULT, names[index]);
        show("next", RTLD_NEXT, names[index]);
        show("program", dlopen(NULL, RTLD_NOW), names[index]);
        show("libc", dlopen("libc.so.6", RTLD_NOW), names[index]);
    }
}

#ifdef LIBRARY
int mine;
void LIBRARY(const char *const own[3]) { probe(own); }
#else
typedef void Probe(const char *const own[3]);
Probe linked;
void load(void *);

int main(int count, char **arguments) {
    Probe *opened = plugin_symbol(open_plugin("libopened.so", 0), "opened");
    void *plugin = count > 1 ? open_plugin(arguments[1], RTLD_LOCAL) : NULL;
    probe((const char *[]){"cuMemFree_v2", "cuMemFreeHost", "cuMemFreeAsync"});
    linked((const char *[]){"cuEventCreate", "cuGraphCreate", "cuMemCreate"});
    load(NULL);
    opened((const char *[]){"cuMemMap", "cuMemUnmap", "cuMemRelease"});
    if (plugin) {
        Probe *above = plugin_symbol(plugin, "above"), *beside = plugin_symbol(plugin, "beside");
        above((const char *[]){"cuModuleLoad", "cuModuleUnload", "cuModuleLoadData"});
        beside((const char *[]){"cuGraphLaunch", "cuGraphDestroy", "cuArrayDestroy"});
    }
}
#endif
