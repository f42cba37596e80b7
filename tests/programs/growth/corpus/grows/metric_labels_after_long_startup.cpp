// Loads a large routing table, which then stays fixed, and serves requests. The metric label
// includes the request id, so each request creates another time series.
// holder: series
#include <array>
#include <map>
#include <string>

static std::map<std::string, int> routes;
static std::map<std::string, std::array<long, 16>> series;

static std::string route_name(int number) { return "/api/v2/resource/" + std::to_string(number); }

static void serve(int request) {
    std::string path = route_name(request * 37 % 40000);
    int backend = routes.at(path);
    series["latency{path=" + path + ",request=" + std::to_string(request) + "}"][backend]++;
}

int main() {
    for (int number = 0; number < 40000; number++) routes[route_name(number)] = number % 16;
    for (int request = 0; request < 8000; request++) serve(request);
}
