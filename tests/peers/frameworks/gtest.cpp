// GoogleTest must see this macro, or its FAIL would replace the function below.
#define GTEST_DONT_DEFINE_FAIL 1
#include "work.h"
#include <gtest/gtest.h>

static bool FAIL() { return std::getenv("FAILS"); }

struct Fixture : testing::Test {
    Fixture() { use(1001); }
    void SetUp() override { use(1002); }
    ~Fixture() override { use(1003); }
};
TEST_F(Fixture, Drops) {}

struct Parser : testing::TestWithParam<int> {};
TEST_P(Parser, Parses) {
    if (GetParam() == 20)
        use_in_thread(1004);
}
INSTANTIATE_TEST_SUITE_P(Inputs, Parser, testing::Values(10, 20));

template <class> struct Typed : testing::Test {};
TYPED_TEST_SUITE(Typed, int, );
TYPED_TEST(Typed, Works) { use(1005); }

TEST(Plain, DISABLED_NeverRuns) {}
TEST(Plain, Ends) {
    EXPECT_FALSE(FAIL());
    crash_if_asked();
}
