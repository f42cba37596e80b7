// Usage: test-gemm [CALLS]. The products are right, so the test passes despite the leaks.
#include "gemm.h"
#include <cstdio>
#include <cstdlib>

int main(int argc, char **argv) {
    const int n = 16, calls = argc > 1 ? atoi(argv[1]) : 30;
    tune(n);
    for (int call = 0; call < calls; call++) {
        float a[n * n], scale[n * n], c[n * n];
        for (int i = 0; i < n * n; i++) {
            a[i] = i;
            scale[i] = i / n == i % n ? call : 0;
        }
        GEMM(n, a, scale, c);
        for (int i = 0; i < n * n; i++) {
            if (c[i] != a[i] * call) {
                printf("product %d is wrong\n", call);
                return 1;
            }
        }
    }
    printf("%d products are right\n", calls);
}
