// Leaks whose stacks depend on the optimiser and on what else the file has. EDITED adds no leak.
#include <cstdlib>
#include <cstring>

#ifdef EDITED
int added_first() { return 1; }
#define FIRST_CASE DOCTEST_ANON_FUNC_4
#define SECOND_CASE DOCTEST_ANON_FUNC_6
#else
#define FIRST_CASE DOCTEST_ANON_FUNC_2
#define SECOND_CASE DOCTEST_ANON_FUNC_4
#endif
#ifndef SIZE
#define SIZE 40
#endif
#define APART __attribute__((noipa))

void *volatile last;

struct Registry {
    APART Registry() { last = new char[7]; last = nullptr; }
} registry;

APART char *copy_name(const char *name) { return strdup(name); }
APART void load() { last = copy_name("a name"); last = nullptr; }

APART void table() { last = malloc(64); last = nullptr; }
APART void from_file() { table(); }
APART void from_socket() {
    table();
#ifdef EDITED
    last = nullptr;
#endif
}

APART void FIRST_CASE() { last = malloc(SIZE); last = nullptr; }
APART void SECOND_CASE() { last = malloc(10); last = nullptr; }

int main(int count, char **) {
    load();
    from_file();
    from_socket();
    if (count > 1)
        from_socket();
    FIRST_CASE();
    SECOND_CASE();
    return 0;
}
