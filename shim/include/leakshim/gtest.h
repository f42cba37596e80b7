/* Tells leakshim the name of each GoogleTest test, as --gtest_filter takes it.
 *
 * Include it in any file that also includes <gtest/gtest.h>, or give it to the compiler's -include.
 * It does nothing without the shim, in C, or in a file without GoogleTest. See docs/api.md.
 *
 * SPDX-License-Identifier: MIT OR Apache-2.0 */
#if !defined(LEAKSHIM_GTEST_H) && defined(__cplusplus) && defined(__GNUC__)
#if __cplusplus >= 201103L && !defined(LEAKSHIM_DISABLE)
#define LEAKSHIM_GTEST_H

#include "detail.h"

namespace testing {
class EmptyTestEventListener;
class TestInfo;
class UnitTest;
} /* namespace testing */

namespace leakshim {
namespace {

template <class Test>
auto gtest_suite_(const Test &test, int) -> decltype(test.test_suite_name()) {
    return test.test_suite_name();
}

/* Before GoogleTest 1.10. */
template <class Test> const char *gtest_suite_(const Test &test, long) {
    return test.test_case_name();
}

/* These two events lie outside the fixture's constructor and destructor. */
template <class Tag>
class gtest_listener_ : public later_< ::testing::EmptyTestEventListener, Tag>::type {
    typedef typename later_< ::testing::TestInfo, Tag>::type test_info;
    typedef typename later_< ::testing::UnitTest, Tag>::type unit_test;
    test_scope_ scope;

public:
    static void install() {
        if (is_first_<unit_test>())
            unit_test::GetInstance()->listeners().Append(new gtest_listener_);
    }

    void OnTestStart(const test_info &test) override {
        const char *suite = gtest_suite_(test, 0);
        char *name = static_cast<char *>(malloc(strlen(suite) + strlen(test.name()) + 2));
        scope.begin(name ? strcat(strcat(strcpy(name, suite), "."), test.name()) : nullptr);
        free(name);
    }

    void OnTestEnd(const test_info &) override { scope.end(); }
};

__attribute__((__unused__)) const bool has_gtest_ =
    install_if_complete_<gtest_listener_, ::testing::EmptyTestEventListener>();

} /* namespace */
} /* namespace leakshim */

#endif
#endif
