// A program made of scenes, of which its first argument picks one.
//
// With "busy" as the second argument the main thread first frees so much that addresses are reused
// soon. Each further argument names a system call for a seccomp filter to refuse.
#ifndef SCENE_H
#define SCENE_H

#include "case.h"

#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stddef.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

struct scene {
    const char *name;
    void (*play)(void);
};

#define SCENE(name)                                                                         \
    FRAME void name(void);                                                                  \
    static const struct scene name##_entry __attribute__((used, section("scenes"))) = {     \
        #name, name};                                                                       \
    FRAME void name(void)

// The leak that most scenes plant.
FRAME void plant(void) { lose(112); }

HELPER void filter(unsigned number, unsigned action) {
    struct sock_filter rules[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, number, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, action),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    struct sock_fprog program = {sizeof rules / sizeof rules[0], rules};
    CHECK(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0);
    CHECK(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program) == 0);
}

// Installed last of all, since the scene itself may need the call.
HELPER void refuse_clone(void) { filter(SYS_clone, SECCOMP_RET_ERRNO | EPERM); }

HELPER void become_busy(void) {
    for (int i = 0; i < 60000; i++)
        free(block(i % 4 ? 24 : 3000));
}

HELPER void apply(const char *condition) {
    if (!strcmp(condition, "busy"))
        run(become_busy);
    else if (!strcmp(condition, "ptrace"))
        filter(SYS_ptrace, SECCOMP_RET_ERRNO | EPERM);
    else if (!strcmp(condition, "ptrace-kills"))
        filter(SYS_ptrace, SECCOMP_RET_KILL_PROCESS);
    else if (!strcmp(condition, "ptrace-traps"))
        filter(SYS_ptrace, SECCOMP_RET_TRAP);
    else if (!strcmp(condition, "ioctl"))
        filter(SYS_ioctl, SECCOMP_RET_ERRNO | ENOTTY);
    else if (!strcmp(condition, "pagemap"))
        filter(SYS_pread64, SECCOMP_RET_ERRNO | ENOSYS);
    else if (!strcmp(condition, "mincore"))
        filter(SYS_mincore, SECCOMP_RET_ERRNO | ENOSYS);
    else if (!strcmp(condition, "clone"))
        atexit(refuse_clone);
    else
        CHECK(!"the condition is known");
}

extern const struct scene __start_scenes[], __stop_scenes[];

int main(int argc, char **argv) {
    CHECK(argc >= 2);
    for (int i = 2; i < argc; i++)
        apply(argv[i]);
    for (const struct scene *scene = __start_scenes; scene < __stop_scenes; scene++)
        if (!strcmp(scene->name, argv[1])) {
            run(scene->play);
            return 0;
        }
    CHECK(!"the scene exists");
}

#endif
