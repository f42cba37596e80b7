// A straight-line test calls a transform from 18 lines. The plan cache is keyed by a serial
// number rather than by size, so every call adds a plan, even for a size seen before.
// holder: plans
#include <cmath>
#include <map>
#include <vector>

static int requests;

static double transform(const std::vector<double> &signal) {
    static std::map<int, std::vector<double>> plans;
    std::vector<double> &twiddles = plans[requests++];
    twiddles.resize(signal.size());
    for (size_t i = 0; i < signal.size(); i++) twiddles[i] = std::cos(i * 0.001);
    double sum = 0;
    for (size_t i = 0; i < signal.size(); i++) sum += signal[i] * twiddles[i];
    return sum;
}

int main() {
    using Signal = std::vector<double>;
    int failures = 0;
    failures += transform(Signal(4096, 0.0)) != 0;
    failures += transform(Signal(4096, 1.0)) == 0;
    failures += transform(Signal(4096, -1.0)) == 0;
    failures += transform(Signal(8192, 0.0)) != 0;
    failures += transform(Signal(8192, 1.0)) == 0;
    failures += transform(Signal(8192, -1.0)) == 0;
    failures += transform(Signal(2048, 0.0)) != 0;
    failures += transform(Signal(2048, 1.0)) == 0;
    failures += transform(Signal(2048, -1.0)) == 0;
    failures += std::isnan(transform(Signal(4096, 1e-300)));
    failures += std::isnan(transform(Signal(8192, 1e-300)));
    failures += std::isnan(transform(Signal(2048, 1e-300)));
    failures += std::isinf(transform(Signal(4096, 1e300)));
    failures += std::isinf(transform(Signal(8192, 1e300)));
    failures += std::isinf(transform(Signal(2048, 1e300)));
    failures += !std::isnan(transform(Signal(4096, NAN)));
    failures += !std::isnan(transform(Signal(8192, NAN)));
    failures += !std::isnan(transform(Signal(2048, NAN)));
    return failures;
}
