// Usage: lookups local|global < NAMES
//
// Opens libcuda.so.1 in that scope, looks each name up in every way, and prints where each answer
// leads. A run under the shim can then be compared with a native one, line by line.
//
// An answer outside the driver is a wrapper, and is called with markers for arguments while the
// driver's code cannot be executed. The fault shows which function it calls, and with what.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <link.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <ucontext.h>

enum { REGISTERS = 6, WORDS = REGISTERS + 8, UNKNOWN_ERROR = 999, PAGE = 4096 };
typedef uintptr_t Word;
typedef int Function(Word, Word, Word, Word, Word, Word, Word, Word, Word, Word, Word, Word, Word, Word);
typedef int Lookup(const char *name, void **answer, int version, uint64_t flags, int *status);

static Word driver_base, code_start, code_size;

// Each is the address of zeroes, in case the wrapper reads a structure through it.
static Word markers[WORDS];

static volatile struct {
    Word function;
    int calls, registers, stack_words;
} reached;

static int find_code(struct dl_phdr_info *info, size_t size, void *unused) {
    for (int index = 0; info->dlpi_addr == driver_base && index < info->dlpi_phnum; index++) {
        const ElfW(Phdr) *part = &info->dlpi_phdr[index];
        if (part->p_type == PT_LOAD && part->p_flags & PF_X) {
            code_start = (driver_base + part->p_vaddr) & -PAGE;
            code_size = driver_base + part->p_vaddr + part->p_memsz - code_start;
        }
    }
    return 0;
}

// Stands in for whichever of the driver's functions was called, and fails.
static void on_fault(int number, siginfo_t *info, void *context) {
    static const int order[REGISTERS] = {REG_RDI, REG_RSI, REG_RDX, REG_RCX, REG_R8, REG_R9};
    greg_t *registers = ((ucontext_t *)context)->uc_mcontext.gregs;
    Word *stack = (Word *)registers[REG_RSP];
    if (registers[REG_RIP] - code_start >= code_size)
        abort();
    // The shim also has questions of its own, which begin with other arguments.
    if (registers[REG_RDI] == markers[0] && registers[REG_RSI] == markers[1]) {
        int in_registers = 0, on_stack = 0;
        while (in_registers < REGISTERS && registers[order[in_registers]] == markers[in_registers])
            in_registers++;
        while (REGISTERS + on_stack < WORDS && stack[1 + on_stack] == markers[REGISTERS + on_stack])
            on_stack++;
        reached.function = registers[REG_RIP];
        reached.calls++;
        reached.registers = in_registers;
        reached.stack_words = on_stack;
    }
    registers[REG_RAX] = UNKNOWN_ERROR;
    registers[REG_RIP] = stack[0];
    registers[REG_RSP] += sizeof(Word);
}

// Gives "OFFSET", or for a wrapper "OFFSET via SYMBOL CALLS REGISTERS STACK_WORDS RESULT".
static void describe(void *answer, char *text) {
    static struct {
        void *address;
        char text[128];
    } known[2048];
    Dl_info place;
    if (!answer || (Word)answer - code_start < code_size) {
        sprintf(text, "%lx", answer ? (Word)answer - driver_base : 0);
        return;
    }
    int index = 0;
    while (known[index].address && known[index].address != answer)
        index++;
    if (!known[index].address) {
        const Word *m = markers;
        reached.function = driver_base;
        reached.calls = 0;
        mprotect((void *)code_start, code_size, PROT_READ);
        int result = ((Function *)answer)(m[0], m[1], m[2], m[3], m[4], m[5], m[6], m[7], m[8], m[9],
                                          m[10], m[11], m[12], m[13]);
        mprotect((void *)code_start, code_size, PROT_READ | PROT_EXEC);
        int is_export = dladdr(answer, &place) && place.dli_saddr == answer;
        known[index].address = answer;
        sprintf(known[index].text, "%lx via %s %d %d %d %d", reached.function - driver_base,
                is_export ? place.dli_sname : "-", reached.calls, reached.registers,
                reached.stack_words, result);
    }
    strcpy(text, known[index].text);
}

static void ask_loader(const char *route, void *handle, const char *name) {
    char text[128];
    dlerror();
    void *answer = dlsym(handle, name);
    const char *error = dlerror() ? "error" : "found";
    describe(answer, text);
    printf("%s %s %s: %s\n", name, route, error, text);
}

// Prints a line for each version at which the answer changes. The last is beyond any driver's.
static void ask_driver(const char *route, Lookup *lookup, const char *name, int flags) {
    char text[128], line[256], last[256] = "";
    for (int version = 0; version <= 15000; version += version % 1000 == 90 ? 910 : 10) {
        void *answer = NULL;
        int status = -1, result = lookup(name, &answer, version, flags, &status);
        describe(answer, text);
        sprintf(line, "result=%d,status=%d: %s", result, status, text);
        if (strcmp(line, last) != 0)
            printf("%s %s,flags=%d,version=%d %s\n", name, route, flags, version, line);
        strcpy(last, line);
    }
}

int main(int argc, char **argv) {
    int scope = argc > 1 && strcmp(argv[1], "global") == 0 ? RTLD_GLOBAL : RTLD_LOCAL;
    void *driver = dlopen("libcuda.so.1", RTLD_NOW | scope);
    struct link_map *map;
    if (!driver || dlinfo(driver, RTLD_DI_LINKMAP, &map) != 0) {
        fprintf(stderr, "%s\n", dlerror());
        return 1;
    }
    driver_base = map->l_addr;
    dl_iterate_phdr(find_code, NULL);
    static char zeroes[WORDS][PAGE] __attribute__((aligned(PAGE)));
    for (int index = 0; index < WORDS; index++)
        markers[index] = (Word)zeroes[index];
    sigaction(SIGSEGV, &(struct sigaction){.sa_sigaction = on_fault, .sa_flags = SA_SIGINFO}, NULL);

    // The CUDA runtime asks the function that it has from dlsym for the function that it then uses.
    Lookup *first = dlsym(driver, "cuGetProcAddress"), *second = dlsym(driver, "cuGetProcAddress_v2");
    Lookup *handed_on;
    second("cuGetProcAddress", (void **)&handed_on, 12000, 0, NULL);
    for (char name[128]; scanf("%127s", name) == 1;) {
        ask_loader("handle", driver, name);
        for (int flags = 0; flags < 4; flags++) {
            ask_driver("first", first, name, flags);
            ask_driver("second", second, name, flags);
            ask_driver("handed-on", handed_on, name, flags);
        }
        ask_loader("default", RTLD_DEFAULT, name);
        ask_loader("next", RTLD_NEXT, name);
        ask_loader("handle-again", driver, name);
    }
    return 0;
}
