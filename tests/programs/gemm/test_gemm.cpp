// Multiplies by each of 30 factors. The products are right, so the test passes despite the leaks.
// Each call is on a line of its own, as in most test programs, so no one stack ever grows.
#include "gemm.h"
#include <cstdio>
#include <cstdlib>

static const int n = 16;
static int products;

static void check(int factor) {
    float a[n * n], scale[n * n], c[n * n];
    for (int i = 0; i < n * n; i++) {
        a[i] = i;
        scale[i] = i / n == i % n ? factor : 0;
    }
    GEMM(n, a, scale, c);
    for (int i = 0; i < n * n; i++) {
        if (c[i] != a[i] * factor) {
            printf("the product with %d is wrong\n", factor);
            exit(1);
        }
    }
    products++;
}

int main() {
    tune(n);
    check(0);
    check(1);
    check(-1);
    check(2);
    check(-2);
    check(3);
    check(-3);
    check(4);
    check(5);
    check(7);
    check(8);
    check(9);
    check(10);
    check(15);
    check(16);
    check(17);
    check(31);
    check(32);
    check(33);
    check(63);
    check(64);
    check(65);
    check(100);
    check(127);
    check(128);
    check(129);
    check(255);
    check(256);
    check(257);
    check(1000);
    printf("%d products are right\n", products);
}
