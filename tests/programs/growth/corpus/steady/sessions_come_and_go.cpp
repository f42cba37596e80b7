// Opens a session at every tick and closes each after a random lifetime. About 250 are open at
// any time, and those still open at the end stay in the table.
#include <map>
#include <random>
#include <string>
#include <vector>

struct Session {
    std::string user;
    std::vector<int> basket;
};

static std::multimap<int, Session> by_expiry;

int main() {
    std::mt19937 random(29);
    for (int now = 0; now < 30000; now++) {
        Session session{"visitor-from-the-shop-" + std::to_string(now), {}};
        for (int items = random() % 20; items > 0; items--) session.basket.push_back(items);
        by_expiry.emplace(now + 1 + random() % 500, std::move(session));
        by_expiry.erase(by_expiry.begin(), by_expiry.upper_bound(now));
    }
    return by_expiry.empty();
}
