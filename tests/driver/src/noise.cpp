// What the real driver does that a leak checker must see through.
#include "driver.h"
#include <semaphore.h>
#include <sys/mman.h>
#include <unistd.h>

namespace driver {
namespace {

// Besides its records on the heap, the driver has the latest addresses and handles in three rings.
constexpr size_t ring_size = 4096;
volatile uintptr_t ring_in_data[ring_size];
volatile uintptr_t *ring_in_mapping, *ring_on_thread_stack;
thread_local volatile uintptr_t latest_of_thread;

void *volatile never_freed;
sem_t ring_published;

void *hold_ring(void *) {
    volatile uintptr_t ring[ring_size] = {};
    ring_on_thread_stack = ring;
    sem_post(&ring_published);
    for (;;)
        pause();
}

// One block of each kind.
void leave_host_blocks() {
    void **kept = static_cast<void **>(calloc(1, 4096));
    kept[0] = static_cast<char *>(calloc(1, 1024)) + 64;
    never_freed = kept;
    void *volatile *volatile lost = static_cast<void **>(calloc(1, 312));
    lost[0] = calloc(1, 56);
    lost = nullptr;
}

} // namespace

void start_noise() {
    leave_host_blocks();
    void *mapping = mmap(nullptr, sizeof ring_in_data, PROT_READ | PROT_WRITE,
                         MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    require(mapping != MAP_FAILED, CUDA_ERROR_OUT_OF_MEMORY);
    ring_in_mapping = static_cast<uintptr_t *>(mapping);

    pthread_t thread;
    sem_init(&ring_published, 0, 0);
    require(pthread_create(&thread, nullptr, hold_ring, nullptr) == 0, CUDA_ERROR_OPERATING_SYSTEM);
    while (sem_wait(&ring_published) != 0) {
    }
}

void keep_copies(uintptr_t address) {
    static size_t count;
    size_t slot = count++ % ring_size;
    ring_in_data[slot] = address;
    ring_in_mapping[slot] = address;
    ring_on_thread_stack[slot] = address;
    latest_of_thread = address;
}

} // namespace driver
