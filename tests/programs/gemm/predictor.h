#pragma once

// The side of the tiles in which to multiply matrices of order n.
int predict_tile(int n);
