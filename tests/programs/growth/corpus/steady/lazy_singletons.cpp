// Three lookup tables are each built on first use, at different points in the run, and kept for
// good. Each is built once, however long the program runs.
#include <map>
#include <string>
#include <vector>

static const std::vector<unsigned> &checksum_table() {
    static auto *table = new std::vector<unsigned>(256, 0xedb88320);
    return *table;
}

static const std::vector<float> &gamma_table() {
    static auto *table = new std::vector<float>(65536, 2.2f);
    return *table;
}

static const std::map<int, std::string> &error_messages() {
    static auto *table = [] {
        auto *messages = new std::map<int, std::string>;
        for (int code = 400; code < 460; code++)
            (*messages)[code] = "the request failed with status " + std::to_string(code);
        return messages;
    }();
    return *table;
}

int main() {
    double total = 0;
    for (int request = 1; request <= 20000; request++) {
        std::string name = "/images/thumbnails/" + std::to_string(request);
        total += checksum_table()[name.back()];
        if (request % 5000 == 0) total += gamma_table()[request];
        if (request % 13000 == 0) total += error_messages().at(404).size();
    }
    return total == 0;
}
