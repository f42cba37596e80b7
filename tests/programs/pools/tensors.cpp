// Uses PyTorch's CUDA cache. The include path says whose `cache.h` it gets: the mock's beside this
// file, or that of the real library in tests/peers/pool-clients. It is also built as a plugin.
#include "../cuda/scenes.h"
#include <cache.h>
#include <memory>
#include <vector>

static const size_t MIB = 1 << 20;

static Tensor *volatile weights;
static std::vector<std::unique_ptr<Tensor>> history;

// It is the first block of its slab, so the two have one address.
SCENE(lost) {
    opaque(new Tensor(4096)); // @lost
    weights = new Tensor(8192); // @kept
}

SCENE(freed) {
    delete (Tensor *)opaque(new Tensor(4096));
    weights = new Tensor(8192);
}

// Nothing is left of its owner.
SCENE(dropped) {
    alignas(Tensor) char room[sizeof(Tensor)];
    opaque(new (room) Tensor(20 * MIB)); // @dropped
    opaque(memset(room, 0, sizeof room));
}

SCENE(cached) { delete (Tensor *)opaque(new Tensor(4096)); }

SCENE(emptied) {
    delete (Tensor *)opaque(new Tensor(4096));
    empty_cache();
}

HELPER void train(size_t size, size_t kept) {
    for (int step = 0; step < 200; step++) {
        Tensor activations(5 * MIB);
        history.push_back(std::make_unique<Tensor>(size)); // @loss
        if (history.size() > kept)
            history.erase(history.begin());
    }
}

SCENE(growing) { train(512, SIZE_MAX); }
// These leave a part of each slab unused.
SCENE(growing_large) { train(3 * MIB, SIZE_MAX); }
SCENE(steady) { train(3 * MIB, 4); }

FRAME void load_weights() { weights = new Tensor(40 * MIB); }
FRAME void keep_batch() { history.push_back(std::make_unique<Tensor>(100 * MIB)); }

// The stand-in's device has 1 GiB.
SCENE(out_of_memory) {
    load_weights();
    try {
        for (;;)
            keep_batch();
    } catch (const std::exception &) {
        printf("refused after %zu\n", history.size());
    }
    history.clear();
}

SCENE(threads) {
    pthread_t threads[4];
    for (pthread_t &thread : threads)
        thread = start_thread_at([](void *) -> void * {
            for (int round = 0; round < 500; round++)
                Tensor scratch(512 << round % 8);
            return nullptr;
        });
    for (pthread_t thread : threads)
        CHECK(pthread_join(thread, nullptr) == 0);
}

extern "C" int start(const char *scene) {
    start_cache();
    int status = play(scene);
    end_cache();
    return status;
}

int main(int, char **arguments) { return start(arguments[1]); }
