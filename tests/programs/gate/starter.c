// Usage: starter WAY PROGRAM [ARGUMENT]. Starts the program in that way, waits for it, and
// succeeds whatever became of it. With BARE set, the program gets an empty environment.
#include "case.h"
#include <spawn.h>
#include <sys/resource.h>

#define IS(name) (strcmp(way, name) == 0)

static void become(const char *way, char **words) {
    char *path = words[0], *argument = words[1];
    if (IS("execv") || IS("vfork") || IS("_Fork") || IS("no-descriptors"))
        execv(path, words);
    else if (IS("execve"))
        execve(path, words, environ);
    else if (IS("execvp"))
        execvp(path, words);
    else if (IS("execvpe"))
        execvpe(path, words, environ);
#if __GLIBC_PREREQ(2, 34)
    else if (IS("execveat"))
        execveat(AT_FDCWD, path, words, environ, 0);
#endif
    // Before glibc 2.34 this is the only way to that system call.
    else if (IS("fexecve") || IS("execveat"))
        fexecve(open(path, O_RDONLY), words, environ);
    // More arguments than go in registers.
    else if (IS("execl"))
        execl(path, path, argument, argument, argument, argument, argument, argument, NULL);
    else if (IS("execlp"))
        execlp(path, path, argument, NULL);
    else if (IS("execle"))
        execle(path, path, argument, NULL, environ);
    else if (IS("bad-pointers"))
        CHECK(execve(opaque((void *)8), opaque((void *)-8), environ) < 0 && errno == EFAULT);
    else if (IS("daemon") && daemon(1, 1) == 0)
        execv(path, words);
    else if (IS("killed"))
        for (;;)
            pause();
    _exit(127);
}

#if !__GLIBC_PREREQ(2, 34)
#include <sys/syscall.h>
#define _Fork() syscall(SYS_clone, SIGCHLD, 0, 0, 0, 0)
#endif

int main(int count, char **arguments) {
    CHECK(count >= 3);
    char *way = arguments[1], **words = arguments + 2, script[3000];
    snprintf(script, sizeof script, "%s %s", words[0], words[1] ? words[1] : "");
    if (getenv("BARE"))
        clearenv();
    if (IS("no-descriptors")) {
        CHECK(setrlimit(RLIMIT_NOFILE, &(struct rlimit){20, 20}) == 0);
        CHECK(setrlimit(RLIMIT_FSIZE, &(struct rlimit){0, RLIM_INFINITY}) == 0);
        while (open("/", O_RDONLY | O_CLOEXEC) >= 0) {
        }
    }
    pid_t child = 0;
    if (IS("system"))
        CHECK(system(NULL) != 0 && system(script) != -1);
    else if (IS("popen"))
        pclose(popen(script, "r"));
    else if (IS("posix_spawn"))
        posix_spawn(&child, words[0], NULL, NULL, words, environ);
    else if (IS("posix_spawnp"))
        posix_spawnp(NULL, words[0], NULL, NULL, words, environ);
    else if ((child = IS("vfork") ? vfork() : IS("_Fork") ? _Fork() : fork()) == 0)
        become(way, words);
    if (IS("killed"))
        kill(child, SIGKILL);
    for (int status; wait(&status) > 0;)
        CHECK(!WIFEXITED(status) || WEXITSTATUS(status) != 99);
    return 0;
}
