// A program with the CUDA runtime inside it, whose private functions have names like this one.
#include "scenes.h"

FRAME void libcudart_static_0123abcd() {
    CUmodule module;
    use_device(0);
    OK(cuModuleLoadData(&module, "code"));
    lose(80);
    buffer(1000);
}

int main() {
    run(libcudart_static_0123abcd);
    run([] { lose(30); });
}
