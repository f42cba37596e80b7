// Runs 40 waves of short-lived threads, each with a thread-local buffer of formatted lines.
// A buffer is destroyed with its thread, so nothing builds up from wave to wave.
#include <atomic>
#include <string>
#include <thread>
#include <vector>

static thread_local std::vector<std::string> lines;
static std::atomic<size_t> formatted;

static void format_page(int page) {
    for (int row = 0; row < 200; row++)
        lines.push_back("page " + std::to_string(page) + ", table row " + std::to_string(row));
    for (const auto &line : lines) formatted += line.size();
}

int main() {
    for (int wave = 0; wave < 40; wave++) {
        std::thread left(format_page, 2 * wave), right(format_page, 2 * wave + 1);
        left.join();
        right.join();
    }
    return formatted == 0;
}
