// Three workers take jobs from a queue that blocks its producer at 100 jobs. Each job is freed
// by the worker that runs it.
#include <atomic>
#include <condition_variable>
#include <deque>
#include <mutex>
#include <numeric>
#include <thread>
#include <vector>

static std::mutex mutex;
static std::condition_variable has_room, has_work;
static std::deque<std::vector<int>> jobs;
static std::atomic<long> total;

static void submit(std::vector<int> job) {
    std::unique_lock<std::mutex> lock(mutex);
    has_room.wait(lock, [] { return jobs.size() < 100; });
    jobs.push_back(std::move(job));
    has_work.notify_one();
}

static void work() {
    for (;;) {
        std::unique_lock<std::mutex> lock(mutex);
        has_work.wait(lock, [] { return !jobs.empty(); });
        std::vector<int> job = std::move(jobs.front());
        jobs.pop_front();
        lock.unlock();
        has_room.notify_one();
        if (job.empty()) return;
        total += std::accumulate(job.begin(), job.end(), 0L);
    }
}

int main() {
    std::thread workers[] = {std::thread(work), std::thread(work), std::thread(work)};
    for (int i = 0; i < 6000; i++) submit(std::vector<int>(100 + i % 300, 1));
    for (int i = 0; i < 3; i++) submit({});
    for (auto &worker : workers) worker.join();
    return total == 0;
}
