// A monitor stores a full snapshot at each of 40 polls, though it only compares the last two.
// It waits a moment before it exits, which changes nothing.
// holder: snapshots
#include <chrono>
#include <list>
#include <thread>
#include <vector>

static std::list<std::vector<long>> snapshots;

static bool poll_counters(int tick) {
    std::vector<long> counters(8000);
    for (size_t i = 0; i < counters.size(); i++) counters[i] = i * (tick / 3);
    bool changed = snapshots.empty() || snapshots.back() != counters;
    snapshots.push_back(std::move(counters));
    return changed;
}

int main() {
    int changes = 0;
    for (int tick = 0; tick < 40; tick++) changes += poll_counters(tick);
    std::this_thread::sleep_for(std::chrono::milliseconds(180));
    return changes == 0;
}
