// What the suites' tests do. A leak's size says which test made it.
#pragma once
#include <csignal>
#include <cstdlib>
#include <thread>

// Frees the block unless LEAKS is set, so that each suite is its own clean twin.
inline void use(std::size_t size) {
    char *volatile block = new char[size];
    if (!std::getenv("LEAKS"))
        delete[] block;
    block = nullptr;
}

inline void use_in_thread(std::size_t size) { std::thread(use, size).join(); }

inline void crash_if_asked() {
    if (std::getenv("CRASHES"))
        std::raise(SIGSEGV);
}
