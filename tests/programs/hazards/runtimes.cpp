// Uses the parts of the C and C++ runtimes that keep buffers, and frees all that it allocates.
#include "scene.h"

#include <fstream>
#include <future>
#include <iconv.h>
#include <iostream>
#include <locale>
#include <netdb.h>
#include <pwd.h>
#include <sstream>
#include <thread>

static void use_libc() {
    time_t now = time(nullptr);
    char line[64];
    CHECK(setlocale(LC_ALL, "C.UTF-8") != nullptr);
    printf("%s %d\n", strerror(12345), localtime(&now) != nullptr);
    CHECK(fgets(line, sizeof line, stdin) == nullptr);
    for (const char *name : {"A", "B", "C", "D", "A"})
        setenv(name, name, 1);
    getpwuid(getuid());
    getservbyname("http", "tcp");
    iconv_t converter = iconv_open("UTF-16LE", "ISO-8859-2");
    if (converter != reinterpret_cast<iconv_t>(-1))
        iconv_close(converter);
    CHECK(dlopen("libmissing.so", RTLD_NOW) == nullptr && dlerror() != nullptr);
    dlclose(dlopen("libresolv.so.2", RTLD_NOW | RTLD_GLOBAL));
    for (int i = 0; i < 100; i++)
        atexit([] {});
}

static void use_cxx() {
    static thread_local std::string local(100, 'x');
    std::ostringstream text;
    text << 1.5 << local << std::ifstream("/dev/null").rdbuf();
    try {
        throw std::runtime_error(text.str());
    } catch (const std::exception &) {
    }
}

SCENE(tidy) {
    std::ios::sync_with_stdio(false);
    use_libc(), use_cxx();
    std::locale::global(std::locale("C.UTF-8"));
    std::cout << "done" << std::endl;
    std::thread(use_cxx).join();
    std::async(std::launch::async, use_cxx).get();
    start_thread_at([](void *) -> void * { strerror(12345), arrive(), park(); });
    await_arrivals(1);
}

// libc points to both of these, and yet they are the program's to free.
SCENE(untidy) {
    CHECK(fopen("/dev/null", "r") != nullptr);
    CHECK(putenv(strdup("NAME=value")) == 0);
}
