// Caches each rendered page by its URL. A third of the URLs carry a fresh token and nothing is
// evicted, so the cache grows with the traffic.
// holder: responses
#include <random>
#include <string>
#include <unordered_map>

static std::unordered_map<std::string, std::string> responses;

static const std::string &fetch(const std::string &url) {
    auto found = responses.find(url);
    if (found != responses.end()) return found->second;
    std::string body = "<html><title>" + url + "</title>";
    for (int row = 0; row < 12; row++) body += "<p>item " + std::to_string(row) + "</p>";
    return responses.emplace(url, body + "</html>").first->second;
}

int main() {
    std::mt19937 random(1);
    size_t sent = 0;
    for (int request = 0; request < 30000; request++) {
        std::string url = "/catalogue/page/" + std::to_string(random() % 50);
        if (random() % 3 == 0) url += "?token=" + std::to_string(random());
        sent += fetch(url).size();
    }
    return sent == 0;
}
