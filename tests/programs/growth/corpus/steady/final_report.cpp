// Counts events in a fixed array, then formats one report line for each of its 200 counters.
// The report is built once, at the end, and its size does not depend on the run's length.
#include <cstdio>
#include <random>
#include <string>
#include <vector>

static long counts[200];
static std::vector<std::string> report;

static void count_event(const std::string &line) {
    counts[std::stoi(line.substr(line.find('=') + 1))]++;
}

int main() {
    std::mt19937 random(33);
    for (int event = 0; event < 60000; event++)
        count_event("door opened at station=" + std::to_string(random() % 200));
    for (int station = 0; station < 200; station++)
        report.push_back("station " + std::to_string(station) + " opened its doors " +
                         std::to_string(counts[station]) + " times");
    std::puts(report.front().c_str());
}
