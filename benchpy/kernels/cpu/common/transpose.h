/* Transposes a matrix in squares of LANES x LANES floats, each held in registers. */
#pragma once

#include "tensors.h"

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

/* For each pair of vectors `distance` apart, moves the even 128-bit parts of both into the first,
 * and the odd parts into the second. */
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

INLINE Vec add_as(bool are_integers, Vec a, Vec b) {
    return are_integers ? (Vec)((Bits)a + (Bits)b) : a + b;
}

/* Lane v of the result is the sum of all lanes of sums[v], for up to four vectors. */
INLINE Vec add_across_as(bool are_integers, const Vec *sums, int vectors) {
    Vec four[4];
    UNROLLED
    for (int v = 0; v < 4; v++)
        four[v] = sums[min(v, vectors - 1)];
    transpose_quads(four);
    Vec total = add_as(are_integers, add_as(are_integers, four[0], four[1]),
                       add_as(are_integers, four[2], four[3]));
    UNROLLED
    for (int distance = LANES / 2; distance >= 4; distance /= 2)
        total = add_as(are_integers, total, shuffle(total, total, lane_numbers() ^ distance));
    return total;
}

INLINE Vec add_across(const Vec *sums, int vectors) { return add_across_as(false, sums, vectors); }

/* A matrix whose rows are `pitch` apart. If `pitch` is negative, `offsets` locates the rows. */
typedef struct {
    void *data;
    int64_t pitch;
    const int64_t *offsets;
    Type type;
} Matrix;

INLINE Matrix matrix_of(float *floats, int64_t pitch) {
    return (Matrix){floats, pitch, NULL, TYPE_F32};
}

/* `rows` and `columns` are those of `in`. One of the two matrices must be f32. If `streams`, the
 * caller must call `end_streaming`. */
void transpose(Matrix in, Matrix out, int64_t rows, int64_t columns, bool streams);
