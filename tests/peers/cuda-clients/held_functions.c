// Makes the CUDA runtime look the driver's functions up, and prints the file and the name of each
// exported function whose address the runtime's data then holds.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <link.h>
#include <stdio.h>
#include <string.h>

int cudaMalloc(void **, size_t);

static int print_held(struct dl_phdr_info *info, size_t size, void *unused) {
    // A static runtime is part of the executable, which has no name here.
    if (*info->dlpi_name && !strstr(info->dlpi_name, "libcudart"))
        return 0;
    for (const ElfW(Phdr) *part = info->dlpi_phdr; part < info->dlpi_phdr + info->dlpi_phnum; part++) {
        if (part->p_type != PT_LOAD || !(part->p_flags & PF_W))
            continue;
        void **words = (void **)((info->dlpi_addr + part->p_vaddr) & -sizeof(void *));
        for (size_t index = 0; index < part->p_memsz / sizeof(void *); index++) {
            Dl_info found;
            if (dladdr(words[index], &found) && found.dli_sname && found.dli_saddr == words[index])
                printf("%s %s\n", basename(found.dli_fname), found.dli_sname);
        }
    }
    return 0;
}

int main(void) {
    // The runtime closes the driver when it gives up, and the addresses must keep their names.
    void *buffer, *driver = dlopen("libcuda.so.1", RTLD_NOW);
    cudaMalloc(&buffer, 8);
    dl_iterate_phdr(print_held, NULL);
    return !driver;
}
