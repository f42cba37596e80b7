/* Tells leakshim the name of each Catch2 test case.
 *
 * Give it to the compiler's -include, or include it in one file: for Catch2 3 any that has tests
 * or the session, and for Catch2 2 the one with CATCH_CONFIG_MAIN or CATCH_CONFIG_RUNNER.
 * It does nothing without the shim, in C, or in a file without Catch2. See docs/api.md.
 *
 * SPDX-License-Identifier: MIT OR Apache-2.0 */
#if !defined(LEAKSHIM_CATCH2_H) && defined(__cplusplus) && defined(__GNUC__)
#if __cplusplus >= 201103L && !defined(LEAKSHIM_DISABLE) && !defined(CATCH_CONFIG_DISABLE)
#define LEAKSHIM_CATCH2_H

#include "detail.h"

/* In version 3, a file of tests does not get the listeners' classes. These headers define none of
 * the tests' own macros, and need no linking. They clash with a single-header Catch2. */
#if __cplusplus >= 201402L && defined(__has_include) && !defined(LEAKSHIM_CATCH2_SINGLE_HEADER) && \
    !defined(TWOBLUECUBES_SINGLE_INCLUDE_CATCH_HPP_INCLUDED) &&                                    \
    !defined(CATCH_AMALGAMATED_HPP_INCLUDED)
#if __has_include(<catch2/reporters/catch_reporter_event_listener.hpp>)
#include <catch2/catch_test_case_info.hpp>
#include <catch2/reporters/catch_reporter_event_listener.hpp>
#include <catch2/reporters/catch_reporter_registrars.hpp>
#endif
#endif

namespace Catch {
class AssertionHandler;
struct AssertionStats;
class EventListenerBase;
template <typename T> class ListenerRegistrar;
class Session;
class StringRef;
struct TestCaseInfo;
struct TestCaseStats;
struct TestEventListenerBase;
} /* namespace Catch */

namespace leakshim {
namespace {

template <class Base> class catch_listener_ : public Base {
    typedef typename later_< ::Catch::TestCaseInfo, Base>::type test_case;

protected:
    test_scope_ scope;

public:
    template <class Config> explicit catch_listener_(const Config &config) : Base(config) {}

    void testCaseStarting(const test_case &test) override { scope.begin(test.name.c_str()); }
    void testCaseEnded(const ::Catch::TestCaseStats &) override { scope.end(); }
};

template <class Tag>
struct catch2_listener_ final
    : catch_listener_<typename later_< ::Catch::TestEventListenerBase, Tag>::type> {
    typedef typename later_< ::Catch::AssertionStats, Tag>::type assertion_stats;
    using catch2_listener_::catch_listener_::catch_listener_;

    static void install() {
        if (is_first_< ::Catch::TestEventListenerBase>())
            ::Catch::ListenerRegistrar<catch2_listener_>();
    }

    /* This version tells listeners of a crash in no other way. */
    bool assertionEnded(const assertion_stats &stats) override {
        auto result = stats.assertionResult.getResultType();
        if (result == decltype(result)::FatalErrorCondition)
            this->scope.keep_for_crash();
        return false;
    }
};

template <class Tag>
struct catch3_listener_ final
    : catch_listener_<typename later_< ::Catch::EventListenerBase, Tag>::type> {
    typedef typename later_< ::Catch::StringRef, Tag>::type string_ref;
    using catch3_listener_::catch_listener_::catch_listener_;

    static void install() {
        if (is_first_< ::Catch::EventListenerBase>())
            ::Catch::ListenerRegistrar<catch3_listener_>("leakshim");
    }

    void fatalErrorEncountered(string_ref) override { this->scope.keep_for_crash(); }
};

/* The headers above are in every file. Only one that has tests or the session links Catch2. */
template <class Tag> struct catch3_user_ {
    static void install() {
        typedef typename later_< ::Catch::EventListenerBase, Tag>::type base;
        install_<catch3_listener_, base>(0);
    }
};

__attribute__((__unused__)) const bool has_catch_ =
    install_if_complete_<catch2_listener_, ::Catch::TestEventListenerBase>() &&
    install_if_complete_<catch3_user_, ::Catch::AssertionHandler>() &&
    install_if_complete_<catch3_user_, ::Catch::Session>();

} /* namespace */
} /* namespace leakshim */

#endif
#endif
