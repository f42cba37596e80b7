// Prints what a program learns when it looks for CUDA, or for anything else, without a driver.
// Built as a library too, with -DLIBRARY=name.
#include "case.h"

extern int cuInit(unsigned) __attribute__((weak));
extern int cuStreamCreate(void **, unsigned) __attribute__((weak));
static void *volatile in_data = (void *)cuStreamCreate;

static void show(const char *how, void *handle, const char *name) {
    void *found = dlsym(handle, name);
    const char *error = dlerror();
    printf("%s %s: %s, %s\n", how, name, found ? "found" : "missing", error ? error : "no error");
}

static void probe(void) {
    printf("weak: %d %d\n", cuInit != NULL, in_data != NULL);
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
void LIBRARY(void) { probe(); }
#else
void linked(void), load(void *);

int main(void) {
    probe();
    linked();
    load(NULL);
    ((void (*)(void))plugin_symbol(open_plugin("libopened.so", 0), "opened"))();
}
#endif
