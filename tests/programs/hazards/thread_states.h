// Waits until the other threads have got to where a scene needs them, however slow the machine is.
// None of this allocates, since the allocator may be locked.
#ifndef THREAD_STATES_H
#define THREAD_STATES_H

#include "case.h"

#include <dirent.h>
#include <sys/syscall.h>

// How many threads are in one of these states, as /proc spells them.
HELPER int threads_in(const char *states) {
    char entries[4096] __attribute__((aligned(8)));
    int tasks = open("/proc/self/task", O_RDONLY), count = 0;
    ssize_t length = syscall(SYS_getdents64, tasks, entries, sizeof entries);
    CHECK(length > 0);
    for (char *next = entries; next < entries + length; next += ((struct dirent64 *)next)->d_reclen) {
        char path[300], line[128] = {0};
        sprintf(path, "%s/stat", ((struct dirent64 *)next)->d_name);
        int file = path[0] == '.' ? -1 : openat(tasks, path, O_RDONLY);
        if (file >= 0 && read(file, line, sizeof line - 1) > 0)
            count += strchr(states, strrchr(line, ')')[2]) != NULL;
        close(file);
    }
    return close(tasks), count;
}

HELPER void await_sleepers(int count) {
    while (threads_in("S") < count)
        usleep(500);
}

// Until no more than `count` threads are left, the caller included.
HELPER void await_survivors(int count) {
    while (threads_in("RSD") > count)
        usleep(500);
}

#endif
