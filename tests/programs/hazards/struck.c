// Ways to be ended by a signal. Built with -DPLUGIN, a library that never allocates.
#include "case.h"
#include <leakshim.h>

#ifdef PLUGIN

FRAME void in_plugin(void (*work)(void)) {
    work();
    NO_TAIL_CALL();
}

#else

#include <link.h>

static void (*volatile nowhere)(void);
static void (*in_plugin)(void (*)(void));
static void *plugin;

// The faulting instruction is the function's first, so an address that is off by one misses it.
__asm__(".globl trap\n.type trap, @function\ntrap:\n.cfi_startproc\n" TRAP "\n.cfi_endproc\n"
        ".size trap, . - trap");
void trap(void);

FRAME void aborts(void) { abort(); }

FRAME void calls_null(void) {
    nowhere();
    NO_TAIL_CALL();
}

FRAME void frees_wrongly(void) {
    free(opaque((char *)map_anonymous(PAGE, MAP_PRIVATE) + 17));
    NO_TAIL_CALL();
}

FRAME void overflows(void) {
    if (!nowhere)
        overflows();
    NO_TAIL_CALL();
}

FRAME void returns(int signal) {}

FRAME void raises_again(int number) {
    signal(number, SIG_DFL);
    sigset_t all;
    sigfillset(&all);
    sigprocmask(SIG_UNBLOCK, &all, NULL);
    raise(number);
    NO_TAIL_CALL();
}

FRAME void loses_its_stack(void) { __asm__ volatile(LOSE_STACK TRAP); }

FRAME void descends(int depth) {
    depth ? descends(depth - 1) : trap();
    NO_TAIL_CALL();
}

HELPER int hide_tables(struct dl_phdr_info *info, size_t size, void *data) {
    for (int i = 0; strstr(info->dlpi_name, "plugin") && i < info->dlpi_phnum; i++) {
        uintptr_t start = info->dlpi_addr + info->dlpi_phdr[i].p_vaddr;
        if (info->dlpi_phdr[i].p_type == PT_GNU_EH_FRAME)
            CHECK(mprotect((void *)(start & -PAGE), PAGE, PROT_NONE) == 0);
    }
    return 0;
}

FRAME void damages_tables(void) {
    dl_iterate_phdr(hide_tables, NULL);
    descends(40);
    NO_TAIL_CALL();
}

FRAME void *worker(void *unused) {
    trap();
    return NULL;
}

FRAME void starts_worker(void) { pthread_join(start_thread_at(worker), NULL); }

FRAME void exits(void) { exit(0); }

HELPER void plant(void) { lose(112); }

int main(int count, char **argv) {
    plugin = open_plugin("libplugin.so", 0);
    in_plugin = plugin_symbol(plugin, "in_plugin");
    if (count > 2)
        signal(SIGABRT, returns), signal(SIGILL, raises_again);
    run(plant);
    leakshim_scope_begin(argv[1]);
    in_plugin(plugin_symbol(RTLD_DEFAULT, argv[1]));
    return 0;
}

#endif
