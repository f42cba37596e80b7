// Programs that leave the check little to work with. Each scene loses 112 bytes.
#include "scene.h"

#include <sys/resource.h>

static void limit(int resource, rlim_t value) {
    CHECK(setrlimit(resource, &(struct rlimit){value, value}) == 0);
}

SCENE(no_descriptor_for_good) {
    plant();
    limit(RLIMIT_NOFILE, 8);
    while (open("/dev/null", O_RDONLY) >= 0)
        continue;
}

SCENE(no_address_space_for_good) {
    plant();
    limit(RLIMIT_AS, 200 << 20);
    for (size_t size = 1 << 20; size >= PAGE; size /= 2)
        while (mmap(NULL, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) != MAP_FAILED)
            continue;
}

SCENE(no_room_on_disk) { plant(), limit(RLIMIT_FSIZE, 300); }

SCENE(stderr_reused) {
    plant();
    CHECK(close(2) == 0 && open("data", O_WRONLY | O_CREAT, 0600) == 2);
}

SCENE(plain) { plant(); }
