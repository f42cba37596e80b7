// A straight-line test runs 16 ever larger cases. Each builds the shared fixture and tears it
// down again, so no case leaves anything to the next.
#include <memory>
#include <set>

static std::unique_ptr<std::set<int>> fixture;

static bool holds_multiples(int count, int step) {
    fixture = std::make_unique<std::set<int>>();
    for (int i = 0; i < count; i++) fixture->insert(i * step);
    bool passed = int(fixture->size()) == count && *fixture->rbegin() == (count - 1) * step;
    fixture.reset();
    return passed;
}

int main() {
    int failures = 0;
    failures += !holds_multiples(1, 1);
    failures += !holds_multiples(2, 5);
    failures += !holds_multiples(3, 7);
    failures += !holds_multiples(10, 1);
    failures += !holds_multiples(31, 2);
    failures += !holds_multiples(32, 2);
    failures += !holds_multiples(100, 9);
    failures += !holds_multiples(255, 3);
    failures += !holds_multiples(256, 3);
    failures += !holds_multiples(500, 11);
    failures += !holds_multiples(1000, 1);
    failures += !holds_multiples(2000, 4);
    failures += !holds_multiples(3000, 6);
    failures += !holds_multiples(4096, 8);
    failures += !holds_multiples(6000, 2);
    failures += !holds_multiples(10000, 1);
    return failures;
}
