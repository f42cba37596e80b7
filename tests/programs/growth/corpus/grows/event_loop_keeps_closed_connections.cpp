// An event loop marks connections closed but never erases them from its table. The table is a
// local of the loop, which calls exit() when told to stop.
// holder: stack
#include <cstdlib>
#include <unordered_map>
#include <vector>

struct Connection {
    bool open = true;
    std::vector<char> input = std::vector<char>(2048);
};

[[noreturn]] static void event_loop(int stop_at) {
    std::unordered_map<int, Connection> connections;
    for (int id = 0;; id++) {
        connections[id].input[0] = 'G';
        if (id >= 10) connections.at(id - 10).open = false;
        if (id == stop_at) std::exit(connections.at(0).open);
    }
}

int main() {
    event_loop(3000);
}
