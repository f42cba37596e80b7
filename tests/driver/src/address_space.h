// Device addresses, and the bytes behind them.
//
// The addresses lie in a mapping that cannot be read. The bytes lie in a file that is never
// mapped, so that a scan of the process cannot find them either.
#pragma once

#include <cstdlib>
#include <map>
#include <stand_in_cuda_types.h>

namespace driver {

constexpr size_t alignment = 256;
constexpr size_t granularity = 2 << 20;

constexpr size_t round_up(size_t size, size_t unit) { return (size + unit - 1) / unit * unit; }

// Map nodes that were given back. With them an allocate/free pair calls no malloc, whose cost
// under the shim would pass for the cost of tracking device memory.
class SpareNodes {
  public:
    static constexpr size_t node_size = 160;

    static void *take() { return count ? nodes[--count] : operator new(node_size); }

    static void give(void *node) {
        if (count < capacity)
            nodes[count++] = node;
        else
            operator delete(node);
    }

    static void drop_all() {
        for (; count; nodes[count] = nullptr)
            operator delete(nodes[--count]);
    }

  private:
    static constexpr size_t capacity = 64;
    static inline void *nodes[capacity];
    static inline size_t count;
};

template <class Node> struct NodeAllocator {
    using value_type = Node;
    NodeAllocator() = default;
    template <class Other> NodeAllocator(const NodeAllocator<Other> &) {}
    bool operator==(const NodeAllocator &) const { return true; }

    Node *allocate(size_t) {
        static_assert(sizeof(Node) <= SpareNodes::node_size);
        return static_cast<Node *>(SpareNodes::take());
    }
    void deallocate(Node *node, size_t) { SpareNodes::give(node); }
};

template <class Value>
using AddressMap = std::map<CUdeviceptr, Value, std::less<>,
                            NodeAllocator<std::pair<const CUdeviceptr, Value>>>;

class AddressSpace {
  public:
    explicit AddressSpace(size_t size);

    // Takes the lowest range that fits, so that a freed address is soon used again.
    CUdeviceptr take(size_t size, size_t aligned_to = alignment);
    void give(CUdeviceptr address, size_t size);

    bool contains(CUdeviceptr address, size_t bytes) const {
        return address - base < size && bytes <= size - (address - base);
    }
    size_t file_offset(CUdeviceptr address) const { return address - base; }

    const int file;

  private:
    const size_t size;
    CUdeviceptr base;
    // The size of each free range, by its end.
    AddressMap<size_t> free_ranges;
};

} // namespace driver
