// The mock of libc10_cuda.so: a cache whose data and heap blocks have every tensor's address.
#include "c10.h"
#include <map>
#include <mutex>
#include <new>
#include <stand_in_cuda.h>

namespace {

const size_t MIB = 1 << 20;
const c10::Device CPU{0, -1}, GPU{1, 0};

struct Block {
    char *slab;
    size_t size;
    bool is_free;
};

std::mutex mutex;
// As PyTorch does, it drops its records at exit without freeing them or the slabs.
struct Records {
    std::map<char *, Block> *volatile all = new std::map<char *, Block>;
    ~Records() { all = nullptr; }
} records;
#define blocks (*records.all)
char *volatile latest;
size_t allocated, reserved;

} // namespace

void *c10::allocate(size_t size) {
    std::lock_guard lock(mutex);
    auto found = blocks.begin();
    while (found != blocks.end() && !(found->second.is_free && found->second.size >= size))
        ++found;
    if (found == blocks.end()) {
        size_t whole = size <= MIB ? 2 * MIB : size < 10 * MIB ? 20 * MIB : size;
        CUcontext context;
        CUdeviceptr slab;
        cuInit(0), cuDevicePrimaryCtxRetain(&context, 0), cuCtxSetCurrent(context);
        if (cuMemAlloc_v2(&slab, whole) != CUDA_SUCCESS) {
            reportOutOfMemoryToProfiler(size, allocated, reserved, GPU);
            throw std::bad_alloc();
        }
        reserved += whole;
        found = blocks.insert({(char *)slab, {(char *)slab, whole, true}}).first;
    }
    auto &[address, block] = *found;
    if (block.size > size)
        blocks[address + size] = {block.slab, block.size - size, true};
    block = {block.slab, size, false};
    // With a profiler on, the CPU's tensors are reported in the same way.
    reportMemoryUsageToProfiler(&mutex, 24, 0, 0, CPU);
    reportMemoryUsageToProfiler(address, size, allocated += size, reserved, GPU);
    return latest = address;
}

void c10::release(void *address) {
    std::lock_guard lock(mutex);
    auto found = blocks.find((char *)address), next = std::next(found);
    Block &block = found->second;
    reportMemoryUsageToProfiler(address, -block.size, allocated -= block.size, reserved, GPU);
    block.is_free = true;
    if (next != blocks.end() && next->second.is_free && next->second.slab == block.slab)
        block.size += next->second.size, blocks.erase(next);
}

// Nothing may be in use.
void c10::empty_cache() {
    for (auto &[address, block] : blocks)
        if (address == block.slab)
            cuMemFree_v2((CUdeviceptr)address);
    blocks.clear();
}
