// A small neural network that chooses a tile size. It is built when the library is loaded.
#include "predictor.h"
#include <algorithm>
#include <memory>
#include <vector>

struct Layer {
    // Fault 1: without this, deleting a Dense through its base loses both of its vectors, and
    // only while the library's static destructors run.
#ifdef FIXED
    virtual ~Layer() = default;
#endif
    virtual std::vector<float> forward(const std::vector<float> &input) const = 0;
    static Layer *read(size_t inputs, size_t outputs);
};

struct Dense : Layer {
    std::vector<float> weights, biases;

    std::vector<float> forward(const std::vector<float> &input) const override {
        std::vector<float> output = biases;
        for (size_t i = 0; i < weights.size(); i++)
            output[i / input.size()] += weights[i] * input[i % input.size()];
        return output;
    }
};

Layer *Layer::read(size_t inputs, size_t outputs) {
    Dense *layer = new Dense;                                // @layer
    layer->weights.assign(inputs * outputs, 1.0f / inputs);  // @weights
    layer->biases.assign(outputs, 0.5f);                     // @biases
    return layer;
}

struct Network {
    std::vector<std::unique_ptr<Layer>> layers;

    Network() {
        size_t inputs = 1;
        for (size_t outputs : {128, 256, 128, 64, 32, 16, 1}) {
            layers.emplace_back(Layer::read(inputs, outputs));
            inputs = outputs;
        }
    }
};

static Network network;

int predict_tile(int n) {
    std::vector<float> values{n / 4.0f};
    for (auto &layer : network.layers)
        values = layer->forward(values);
    return std::clamp(int(values[0]), 1, 64);
}
