// Usage: patterns PATTERN ROUNDS SEED. Each round does some passing work, and then one step of the
// pattern. Static destructors free everything.
#include <atomic>
#include <clocale>
#include <cstdio>
#include <cstdlib>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <random>
#include <string>
#include <thread>
#include <unistd.h>
#include <vector>

using Block = std::unique_ptr<char[]>;
static std::mt19937 dice;
static int rounds;
static std::deque<Block> queue;
static std::map<int, Block> cache;
static std::vector<Block> slots(64);
static std::vector<int> numbers;

// One site for all callers, so that no pattern is judged in parts.
static void adjust(size_t count, size_t size = 100) {
    while (queue.size() > count)
        queue.pop_back();
    while (queue.size() < count)
        queue.emplace_back(new char[size]); // @queue
}

static void fill_cache(int key) {
    if (!cache[key])
        cache[key].reset(new char[200]);
}

static void work() {
    for (int i = 0; i < 5; i++) {
        char *volatile passing = new char[16 + dice() % 500];
        delete[] passing;
    }
}

static const std::map<std::string, std::function<void(int)>> patterns = {
    // These grow.
    {"steady", [](int round) { adjust(round); }},
    {"slow", [](int round) { adjust(round * 12 / rounds); }},
    {"bursts", [](int round) { adjust(round * 7 / rounds * 50); }},
    {"noisy", [](int round) { adjust(round / 4 + dice() % 40); }},
    {"under-teeth", [](int round) { adjust(round % 20 * 10 + round / 50); }},
    {"after-warm-up", [](int round) { adjust(5000 + round / 10); }},
    {"late", [](int round) { adjust(round % 2 + 10 + std::max(0, round - rounds / 2)); }},
    {"doubling", [](int round) { numbers.push_back(round); }},
    {"reallocated", [](int round) {
         static void *buffer;
         buffer = realloc(buffer, 1 + round * 10);
     }},
    // These do not.
    {"nothing", [](int) {}},
    {"ring", [](int round) { slots[round % slots.size()].reset(new char[100]); }},
    {"uneven-ring", [](int round) { slots[round % slots.size()].reset(new char[dice() % 4000]); }},
    {"random-slots", [](int) { slots[dice() % slots.size()].reset(new char[dice() % 4000]); }},
    {"long-ring", [](int round) {
         queue.emplace_back(new char[100]);
         if (round > rounds * 2 / 3)
             queue.pop_front();
     }},
    {"warm-up", [](int round) { adjust(std::min(round, rounds / 2)); }},
    {"pool", [](int) { adjust(3000); }},
    {"filling-cache", [](int) { fill_cache(dice() % (rounds / 6)); }},
    {"teeth", [](int round) { adjust(round % 50); }},
    {"three-teeth", [](int round) { adjust(round % (rounds / 3 + 1)); }},
    {"two-teeth", [](int round) { adjust(round % (rounds / 2 + 1)); }},
    {"varying-load", [](int) { adjust(dice() % 200); }},
    {"largest-so-far", [](int) { numbers.reserve(dice() % 100000); }},
    {"early-doubling", [](int round) { numbers.resize(std::min(round, rounds / 5)); }},
    {"last-burst", [](int round) { adjust(round == rounds - 1 ? 100 : 0); }},
    {"released", [](int round) { adjust(round == rounds - 1 ? 0 : round); }},
};

int main(int, char **argv) {
    std::string name = argv[1];
    rounds = atoi(argv[2]);
    dice.seed(atoi(argv[3]));
    if (name == "pool-then-compute") {
        adjust(3000);
        // Reading the clock is time in the kernel, which does not count.
        for (clock_t start = clock(); clock() - start < CLOCKS_PER_SEC / 10;)
            for (int i = 0; i < 100000; i++)
                queue[dice() % 3000][0]++;
        return 0;
    }
    if (name == "locale")
        return !setlocale(LC_ALL, "C.UTF-8");
    if (name == "pool-then-short-loop") {
        for (int i = 0; i < rounds * 5; i++)
            slots.emplace_back(new char[100]);
        for (int i = 0; i < 10; i++)
            work();
        return 0;
    }
    if (name == "short-loop-after-long-start") {
        for (int i = 0; i < rounds; i++)
            work();
        rounds = 10;
        name = "steady";
    }
    if (name == "waiting-for-requests") {
        for (int round = 0; round < 20; round++) {
            adjust(round);
            usleep(3000);
        }
        return usleep(400000);
    }
    if (name == "pool-then-waiting") {
        adjust(20);
        return usleep(400000);
    }
    if (name.find("-by-threads") != name.npos) {
        // Threads that exist together have different stacks. Each takes its turn once.
        auto &step = patterns.at(name.substr(0, name.find("-by-threads")));
        std::vector<std::thread> threads;
        static std::atomic<int> turn;
        for (int part = 0; part < 8; part++)
            threads.emplace_back([&step, part] {
                while (turn != part)
                    usleep(100);
                for (int round = rounds * part / 8; round < rounds * (part + 1) / 8; round++) {
                    work();
                    step(round);
                }
                turn++;
            });
        for (auto &thread : threads)
            thread.join();
        return 0;
    }
    if (name == "after-long-start") {
        for (int i = 0; i < rounds * 50; i++)
            work();
        name = "steady";
    }
    auto &step = patterns.at(name);
    for (int round = 0; round < rounds; round++) {
        work();
        step(round);
    }
}
