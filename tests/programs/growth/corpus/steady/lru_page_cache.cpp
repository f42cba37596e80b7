// Reads pages through an LRU cache. It fills to 1,000 pages early and then evicts one for each
// that it loads.
#include <list>
#include <random>
#include <unordered_map>
#include <vector>

struct Page {
    int number;
    std::vector<char> bytes;
};

static std::list<Page> recent;
static std::unordered_map<int, std::list<Page>::iterator> by_number;

static const Page &read_page(int number) {
    auto found = by_number.find(number);
    if (found != by_number.end()) {
        recent.splice(recent.begin(), recent, found->second);
        return recent.front();
    }
    if (recent.size() == 1000) {
        by_number.erase(recent.back().number);
        recent.pop_back();
    }
    recent.push_front({number, std::vector<char>(4096, 1)});
    by_number[number] = recent.begin();
    return recent.front();
}

int main() {
    std::mt19937 random(21);
    int read = 0;
    for (int i = 0; i < 40000; i++) read += read_page(random() % (i % 2 ? 300 : 90000)).bytes[0];
    return read != 40000;
}
