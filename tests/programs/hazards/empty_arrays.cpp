// `new T[0]` gives a pointer just past its block. With an argument, the program loses the arrays.
#include "case.h"

template <int Alignment> struct alignas(Alignment) Item {
    ~Item() { opaque(this); }
};

static void *volatile kept[16];
static volatile size_t length;

FRAME void make() {
    for (int i = 0; i < 14; i++)
        kept[i] = new Item<8>[length];
    kept[14] = new Item<16>[length];
    kept[15] = new Item<64>[length];
}

int main(int count, char **) {
    run(make);
    for (int i = 0; count > 1 && i < 16; i++)
        kept[i] = nullptr;
}
