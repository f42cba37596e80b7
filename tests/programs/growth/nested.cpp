// Without optimisation, the C++ library's own frames fill twelve of each stack here.
// With an argument, nothing is lost.
#include <deque>
#include <map>
#include <string>
#include <unordered_map>
#include <vector>

using Table = std::unordered_map<int, std::vector<std::string>>;
static Table names, titles;
static std::vector<char *> pending;
namespace {
std::deque<std::string> backlog;
}

int main(int argc, char **) {
    bool is_fixed = argc > 1;
    const std::vector<std::string> words{std::string(100, 'x')};
    std::map<int, char *> buffers;
    for (int round = 0; round < 20; round++) {
        names.emplace(round, words); // @names
        titles.emplace(round, words); // @titles
        for (int copy = 0; copy < 3; copy++)
            backlog.push_back(words[0]); // @backlog
        buffers[round] = new char[33]; // @buffers
        pending.push_back(new char[55]); // @pending
    }
    for (int round = 0; round < 20; round++) {
        if (is_fixed) {
            delete[] buffers[round];
            delete[] pending[round];
        }
        pending[round] = nullptr;
    }
    buffers.clear(); // @clear
}
