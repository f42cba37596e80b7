// A producer hands orders to a consumer through a bounded queue. The consumer files a receipt
// for each one, and nobody collects them.
// holder: receipts
#include <condition_variable>
#include <map>
#include <mutex>
#include <queue>
#include <string>
#include <thread>

constexpr int ORDERS = 8000;
static std::mutex mutex;
static std::condition_variable changed;
static std::queue<std::string> orders;
static std::map<int, std::string> receipts;

static void consume() {
    for (int number = 0; number < ORDERS; number++) {
        std::unique_lock<std::mutex> lock(mutex);
        changed.wait(lock, [] { return !orders.empty(); });
        std::string order = std::move(orders.front());
        orders.pop();
        lock.unlock();
        changed.notify_one();
        receipts[number] = "shipped: " + order;
    }
}

int main() {
    std::thread consumer(consume);
    for (int number = 0; number < ORDERS; number++) {
        std::string order = "two boxes of paper for customer " + std::to_string(number);
        std::unique_lock<std::mutex> lock(mutex);
        changed.wait(lock, [] { return orders.size() < 128; });
        orders.push(std::move(order));
        changed.notify_one();
    }
    consumer.join();
}
