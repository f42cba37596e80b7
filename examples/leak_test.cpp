// A unit test that asserts that one function leaks nothing.
//
//   g++ -g -Ishim/include examples/leak_test.cpp -o leak_test
//   report-cli run -- ./leak_test
//
// One of its two tests fails, and the report at the end names the line.
#include <leakshim.h>

#include <cstdio>
#include <cstring>
#include <string>

// The code under test. It forgets its copy when the line has no value.
static std::string value_of(const char *line) {
    char *copy = strdup(line);
    const char *equals = std::strchr(copy, '=');
    if (!equals)
        return "";
    std::string value = equals + 1;
    std::free(copy);
    return value;
}

template <class Test> static bool leaks_nothing(const char *name, Test test) {
    leakshim_totals added;
    switch (leakshim::check_call(test, &added)) {
    case LEAKSHIM_OK:
        std::printf("ok: %s\n", name);
        return true;
    case LEAKSHIM_FOUND:
        std::printf("FAILED: %s lost %zu bytes\n", name,
                    added.host.definite.bytes + added.host.indirect.bytes);
        return false;
    case LEAKSHIM_ABSENT:
        std::printf("ran, but not under leakshim: %s\n", name);
        return true;
    default:
        std::printf("FAILED: %s could not be checked\n", name);
        return false;
    }
}

int main() {
    bool passed = leaks_nothing("a line without a value", [] { value_of("verbose"); });
    // The earlier leak is not held against this test.
    passed &= leaks_nothing("a line with a value", [] { value_of("depth=50"); });
    return passed ? 0 : 1;
}
