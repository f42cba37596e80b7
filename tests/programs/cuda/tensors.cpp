// A network that frees every device buffer and loses the host objects around them.
// -DNAIVE_FIX deletes those objects, and with them frees each buffer again. -DFIXED is right.
#include "scenes.h"

struct Tensor {
    explicit Tensor(int elements) : shape(new int[4]{elements}) { // @shape
        OK(cuMemAlloc_v2(&data, elements * sizeof(float)));       // @data
    }

    ~Tensor() {
        if (data)
            cuMemFree_v2(data); // @destructor
        delete[] shape;
    }

    void release_data() {
        OK(cuMemFree_v2(data)); // @release
#ifdef FIXED
        data = 0;
#endif
    }

    int *shape;
    CUdeviceptr data;
};

FRAME void train_batch() {
    Tensor **layers = new Tensor *[5]; // @layers
    for (size_t index = 0; index < opaque_size(5); index++)
        layers[index] = new Tensor(256); // @tensor
    for (size_t index = 0; index < opaque_size(5); index++)
        layers[index]->release_data();
#if defined NAIVE_FIX || defined FIXED
    for (size_t index = 0; index < opaque_size(5); index++)
        delete layers[index];
    delete[] layers;
#else
    opaque(layers);
#endif
}

int main() {
    run([] {
        use_device(0);
        for (size_t batch = 0; batch < opaque_size(50); batch++)
            train_batch();
        OK(cuDevicePrimaryCtxRelease_v2(0));
    });
}
