// Makes errors until a signal ends it, most likely while one is being recorded.
#include "case.h"

int main() {
    for (int i = 0;; i++) {
        if (i == 1000)
            ualarm(2000, 0);
        free(opaque(new long));
    }
}
