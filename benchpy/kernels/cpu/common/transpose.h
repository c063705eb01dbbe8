/* Transposition of a matrix, through squares of LANES vectors held in registers. */
#pragma once

#include "simd.h"

/* Transposes the 4x4 block in each 128 bits of four vectors. Each shuffle here and below is one
 * cheap instruction on x86 and Arm. */
INLINE void transpose_quads(Vec *rows) {
    Ints lane = lane_numbers(), quad = lane & ~3;
    Ints singles = quad + lane % 4 / 2 + lane % 2 * LANES;
    Ints pairs = quad + lane % 2 + lane % 4 / 2 * LANES;
    Vec mixed[4];
    UNROLLED
    for (int i = 0; i < 4; i++) {
        mixed[i] = shuffle(rows[i & 2], rows[i | 1], singles + i % 2 * 2);
    }
    UNROLLED
    for (int i = 0; i < 4; i++) {
        rows[i] = shuffle(mixed[i / 2], mixed[i / 2 + 2], pairs + i % 2 * 2);
    }
}

/* Deals the 128-bit parts of each pair of vectors `distance` apart into even and odd ones. */
INLINE void deinterleave_quads(Vec rows[LANES], int distance) {
    Ints even = lane_numbers() / 4 * 8 + lane_numbers() % 4;
    UNROLLED
    for (int pair = 0; pair < LANES / 2; pair++) {
        int i = pair / distance * 2 * distance + pair % distance;
        Vec a = rows[i], b = rows[i + distance];
        rows[i] = shuffle(a, b, even);
        rows[i + distance] = shuffle(a, b, even + 4);
    }
}

INLINE void transpose_square(Vec rows[LANES]) {
    UNROLLED
    for (int i = 0; i < LANES; i += 4)
        transpose_quads(rows + i);
    if (LANES >= 8)
        deinterleave_quads(rows, 4);
    if (LANES == 16)
        deinterleave_quads(rows, 8);
}

/* Rows that lie `pitch` apart, or at `offsets` if that is negative. */
typedef struct {
    float *data;
    int64_t pitch;
    const int64_t *offsets;
} Matrix;

/* `in` has the rows and columns. If `streams`, the caller ends the streaming. */
void transpose(Matrix in, Matrix out, int64_t rows, int64_t columns, bool streams);
