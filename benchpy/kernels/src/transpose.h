/* Transposition of a matrix, through squares of LANES vectors held in registers. */
#pragma once

#include "simd.h"

/* Lane lists for two-vector shuffles; the second vector's lanes count from LANES. Each pair is
 * one cheap instruction on x86 and Arm: the first two stay within 128 bits. */
#if LANES == 4
#define EACH_QUAD(a, b, c, d) a, b, c, d
#elif LANES == 8
#define EACH_QUAD(a, b, c, d) a, b, c, d, a + 4, b + 4, c + 4, d + 4
#define EVEN_QUADS 0, 1, 2, 3, 8, 9, 10, 11
#define ODD_QUADS 4, 5, 6, 7, 12, 13, 14, 15
#else
#define EACH_QUAD(a, b, c, d)                                                                      \
    a, b, c, d, a + 4, b + 4, c + 4, d + 4, a + 8, b + 8, c + 8, d + 8, a + 12, b + 12, c + 12,    \
        d + 12
#define EVEN_QUADS 0, 1, 2, 3, 8, 9, 10, 11, 16, 17, 18, 19, 24, 25, 26, 27
#define ODD_QUADS 4, 5, 6, 7, 12, 13, 14, 15, 20, 21, 22, 23, 28, 29, 30, 31
#endif

#if defined(__clang__)
#define SHUFFLE(a, b, ...) __builtin_shufflevector(a, b, __VA_ARGS__)
#else
#define SHUFFLE(a, b, ...) __builtin_shuffle(a, b, (Ints){__VA_ARGS__})
#endif

/* Transposes the 4x4 block in each 128 bits of four vectors. */
INLINE void transpose_quads(Vec *rows) {
    Vec mixed[4];
    UNROLLED for (int i = 0; i < 4; i += 2) {
        mixed[i] = SHUFFLE(rows[i], rows[i + 1], EACH_QUAD(0, LANES, 1, LANES + 1));
        mixed[i + 1] = SHUFFLE(rows[i], rows[i + 1], EACH_QUAD(2, LANES + 2, 3, LANES + 3));
    }
    UNROLLED for (int i = 0; i < 2; i++) {
        rows[2 * i] = SHUFFLE(mixed[i], mixed[i + 2], EACH_QUAD(0, 1, LANES, LANES + 1));
        rows[2 * i + 1] = SHUFFLE(mixed[i], mixed[i + 2], EACH_QUAD(2, 3, LANES + 2, LANES + 3));
    }
}

#if LANES > 4
/* Deals the 128-bit parts of each pair of vectors `distance` apart into even and odd ones. */
INLINE void deal_quads(Vec rows[LANES], int distance) {
    UNROLLED for (int pair = 0; pair < LANES / 2; pair++) {
        int i = pair / distance * 2 * distance + pair % distance;
        Vec a = rows[i], b = rows[i + distance];
        rows[i] = SHUFFLE(a, b, EVEN_QUADS);
        rows[i + distance] = SHUFFLE(a, b, ODD_QUADS);
    }
}
#endif

INLINE void transpose_square(Vec rows[LANES]) {
    UNROLLED for (int i = 0; i < LANES; i += 4) transpose_quads(rows + i);
#if LANES >= 8
    deal_quads(rows, 4);
#endif
#if LANES == 16
    deal_quads(rows, 8);
#endif
}

/* out[c * out_step + r] = in[r * in_step + c], for at most LANES rows and columns. */
INLINE void transpose_corner(const float *in, int64_t in_step, float *out, int64_t out_step,
                             int rows, int columns) {
    Vec square[LANES];
    UNROLLED for (int r = 0; r < LANES; r++) {
        square[r] = r < rows ? load_some(in + r * in_step, columns) : splat(0);
    }
    transpose_square(square);
    UNROLLED for (int c = 0; c < LANES; c++) {
        if (c < columns)
            store_some(out + c * out_step, square[c], rows);
    }
}

/* The same for LANES rows and columns. */
INLINE void transpose_whole(const float *in, int64_t in_step, float *out, int64_t out_step) {
    Vec square[LANES];
    UNROLLED for (int r = 0; r < LANES; r++) square[r] = load(in + r * in_step);
    transpose_square(square);
    UNROLLED for (int c = 0; c < LANES; c++) store(out + c * out_step, square[c]);
}

/* The same for any size. */
void transpose(const float *in, int64_t in_step, float *out, int64_t out_step, int64_t rows,
               int64_t columns);
