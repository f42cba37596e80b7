// Handles a million requests and keeps every latency in one vector, in case someone asks for a
// percentile. The vector reallocates only twenty times, but it grows without bound.
// holder: latencies
#include <random>
#include <string>
#include <vector>

std::vector<double> latencies;

static size_t handle(unsigned length) {
    std::string reply(20 + length, '.');
    reply[length] = '\n';
    return reply.find('\n');
}

int main() {
    std::minstd_rand random(19);
    for (int request = 0; request < 1000000; request++)
        latencies.push_back(0.05 * handle(random() % 64));
}
