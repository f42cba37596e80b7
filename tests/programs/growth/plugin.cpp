// With -DPLUGIN, a library whose thread-local list grows. Otherwise, the program that loads it.
#include <dlfcn.h>
#include <list>

#ifdef PLUGIN
extern "C" void keep(int number) {
    thread_local std::list<int> kept;
    kept.push_back(number); // @kept
}
#else
int main() {
    auto keep = reinterpret_cast<void (*)(int)>(dlsym(dlopen("./libplugin.so", RTLD_NOW), "keep"));
    for (int round = 0; round < 100; round++)
        keep(round);
}
#endif
