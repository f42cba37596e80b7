// Uploads readings at once until the peer goes away, 60% of the way through. From then on every
// reading joins a retry queue that has no limit.
// holder: retry_queue
#include <deque>
#include <string>

struct Upload {
    int attempts;
    std::string body;
};

static std::deque<Upload> retry_queue;
static size_t delivered;

static bool try_send(const Upload &upload, int now) {
    if (now >= 24000) return false;
    delivered += upload.body.size();
    return true;
}

int main() {
    for (int now = 0; now < 40000; now++) {
        Upload upload{1, "{\"sensor\": \"boiler-room\", \"time\": " + std::to_string(now) + "}"};
        if (!try_send(upload, now)) retry_queue.push_back(std::move(upload));
        if (now % 100 == 0 && !retry_queue.empty()) {
            retry_queue.front().attempts++;
            if (try_send(retry_queue.front(), now)) retry_queue.pop_front();
        }
    }
    return delivered == 0;
}
