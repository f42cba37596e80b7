// Loses memory from deep inside the standard library, and with any argument frees some wrongly.
#include "case.h"
#include <map>
#include <memory>
#include <string>
#include <vector>

namespace model {
template <class T> struct Cache {
    std::map<std::string, std::vector<T>> rows;
    void fill(int count) {
        rows["a key that is too long to be held in place"].resize(count);
    }
};
} // namespace model

namespace {
void build() {
    auto *cache = new model::Cache<double>;
    cache->fill(opaque_size(100));
    opaque(cache);
    opaque(std::make_unique<int[]>(200).release()); // @released
}
} // namespace

int main(int count, char **) {
    run(build);
    if (count > 1)
        free(opaque(new int)); // @mismatch
    return 0;
}
