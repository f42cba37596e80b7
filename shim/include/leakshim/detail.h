/* What the headers for the test frameworks share. All of it is private.
 *
 * Those headers may be given to -include, and then come first in every file of a project. If they
 * included the framework there, the macros by which a file configures it would come too late, and
 * a program without tests would have to link it. So they only declare the framework's classes, and
 * use them in templates. GCC and Clang instantiate a function template at the end of the file. By
 * then the classes are complete if the file has included the framework, and otherwise nothing is
 * registered.
 *
 * SPDX-License-Identifier: MIT OR Apache-2.0 */
#ifndef LEAKSHIM_DETAIL_H
#define LEAKSHIM_DETAIL_H

#include "../leakshim.h"

namespace leakshim {

/* Returns true once for each `Key`, however many files and libraries ask. */
template <class Key> __attribute__((__visibility__("default"))) bool is_first_() {
    static bool has_been_asked;
    return !__atomic_exchange_n(&has_been_asked, true, __ATOMIC_RELAXED);
}

/* Whether a class is complete differs between files, so each file has its own copy of these. */
namespace {

/* `Type`, in a form whose members are not looked up until `Tag` is known. */
template <class Type, class Tag> struct later_ {
    typedef Type type;
};

/* Calls `Listener<Type>::install()`, if `Type` is complete and the shim is there. */
template <template <class> class Listener, class Type>
auto install_(int) -> decltype(void(sizeof(Type))) {
    if (leakshim_is_present())
        Listener<Type>::install();
}

template <template <class> class Listener, class Type> void install_(long) {}

/* The same, but it looks at `Type` only at the end of the file. */
template <template <class> class Listener, class Type> bool install_if_complete_() {
    install_<Listener, Type>(0);
    return true;
}

/* The scope of the test that is running. */
class test_scope_ {
public:
    void begin(const char *name) {
        end();
        leakshim_scope_begin(name);
        is_open = true;
    }

    void end() {
        if (is_open)
            leakshim_scope_end();
        is_open = false;
    }

    /* A framework reports a crashed test as ended, and then raises the signal again. The dump that
     * follows must still name the test. */
    void keep_for_crash() { is_open = false; }

private:
    bool is_open = false;
};

} /* namespace */
} /* namespace leakshim */

#endif
