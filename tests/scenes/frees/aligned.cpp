// Aligned `new` and plain `delete` do not match, either way round.
//
// $ g++ -g -O0 -w -std=c++17 $SOURCE -o app
// $ for a in auto system; do report-cli run --allocator=$a -- ./app crossed 2>&1 | grep -c "Mismatched free.* with the wrong alignment"; done
//   has \A4\n4\n\z
// $ report-cli gate -- ./app
#include <new>

int main(int count, char **) {
    const std::align_val_t line{64};
    void *plain = operator new(64), *aligned = operator new(64, line);
    void *plain_array = operator new[](64), *aligned_array = operator new[](64, line);
    bool is_crossed = count > 1;
    operator delete(is_crossed ? aligned : plain);
    operator delete(is_crossed ? plain : aligned, line);
    operator delete[](is_crossed ? aligned_array : plain_array);
    operator delete[](is_crossed ? plain_array : aligned_array, line);
}
