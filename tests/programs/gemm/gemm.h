// A small GEMM library with four faults, each of which -DFIXED mends.
#pragma once

// C = A B, for square row-major matrices of order n.
void GEMM(int n, const float *a, const float *b, float *c);

// Prepares the library for matrices of order n. Calling it is optional.
void tune(int n);
