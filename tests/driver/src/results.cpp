// The names of result codes.
#include "driver.h"

using namespace driver;

CUresult cuGetErrorName(CUresult result, const char **name) {
    return result_of([&] {
        checked(name) = nullptr;
#define NAME_IF_EQUAL(known, value) \
    if (result == value)            \
        *name = #known;
        STAND_IN_RESULTS(NAME_IF_EQUAL)
#undef NAME_IF_EQUAL
        require(*name);
    });
}

CUresult cuGetErrorString(CUresult result, const char **text) {
    return cuGetErrorName(result, text);
}
