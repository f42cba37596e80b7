// Caches lookups in a young and an old generation. When the young one reaches 1,500 entries the
// old one is dropped, so memory rises and falls within fixed limits.
#include <random>
#include <string>
#include <unordered_map>

static std::unordered_map<unsigned, std::string> young, old;

static size_t resolve(unsigned address) {
    if (young.size() >= 1500) {
        old = std::move(young);
        young.clear();
    }
    std::string &name = young[address];
    if (name.empty()) {
        auto found = old.find(address);
        name = found != old.end() ? found->second : std::to_string(address) + ".clients.example";
    }
    return name.size();
}

int main() {
    std::mt19937 random(28);
    size_t total = 0;
    for (int i = 0; i < 50000; i++) total += resolve(random() % 20000);
    return total == 0;
}
