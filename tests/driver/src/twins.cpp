// The _ptsz and _ptds entry points, for which stream 0 is the calling thread's own stream.
#include "streams.h"
#include <tuple>

namespace driver {
namespace {

template <class... Parameters> std::tuple<Parameters...> parameters_of(CUresult (*)(Parameters...));

template <class Function, class... Arguments>
CUresult call_as_twin(Function function, Arguments... arguments) {
    CUstream before = std::exchange(default_stream, CU_STREAM_PER_THREAD);
    CUresult result = function(arguments...);
    default_stream = before;
    return result;
}

} // namespace
} // namespace driver

#define EACH_1(m, f) m(f, 0)
#define EACH_2(m, f) EACH_1(m, f), m(f, 1)
#define EACH_3(m, f) EACH_2(m, f), m(f, 2)
#define EACH_4(m, f) EACH_3(m, f), m(f, 3)
#define EACH_5(m, f) EACH_4(m, f), m(f, 4)
#define EACH_6(m, f) EACH_5(m, f), m(f, 5)
#define EACH_11(m, f) EACH_6(m, f), m(f, 6), m(f, 7), m(f, 8), m(f, 9), m(f, 10)
#define PARAMETER(f, n) std::tuple_element_t<n, decltype(driver::parameters_of(f))> argument##n
#define ARGUMENT(f, n) argument##n

#define ENTRY(symbol, version, parameters)
#define TWINNED(symbol, version, suffix, count, parameters)                  \
    CUresult symbol##suffix(EACH_##count(PARAMETER, symbol)) {               \
        return driver::call_as_twin(symbol, EACH_##count(ARGUMENT, symbol)); \
    }
#include <stand_in_cuda_entries.h>
#undef ENTRY
#undef TWINNED
