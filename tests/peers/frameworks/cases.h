// Catch2 and doctest spell these alike.
#include "work.h"

struct Fixture {
    Fixture() { use(1001); }
    ~Fixture() { use(1002); }
};
FIXTURE_CASE(Fixture, "a fixture drops") {}

TEST_CASE("has parts") {
    PART("first") { use(1003); }
    PART("second") { use_in_thread(1004); }
}

TEST_CASE("keeps nothing") { CHECK(1 + 1 == 2); }

TEST_CASE("ends") {
    // After an assertion, any listener would change the line that Catch2 2 gives for the crash.
    crash_if_asked();
    CHECK(!std::getenv("FAILS"));
}
