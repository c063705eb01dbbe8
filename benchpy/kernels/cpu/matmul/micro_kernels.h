/* The loops that multiply one piece of a product: some rows of a by one panel of a chunk of b. */
#pragma once

#include "common/rare_types.h"
#include "common/tensors.h"
#include "product.h"

/* The types of b that have 8 bits or fewer, which lie several to a dword. */
#define EACH_SMALL_TYPE(X)                                                                         \
    X(TYPE_S8) X(TYPE_U8) X(TYPE_F8_E5M2) X(TYPE_F8_E4M3) X(TYPE_F4_E2M1) X(TYPE_S4) X(TYPE_U4)

/* The scales and zero points of a chunk's groups of `size` terms, as floats. */
typedef struct {
    int64_t size, b_pitch, a_pitch;
    const float *b_scales, *b_zero_points; /* [group][column]; the latter may be NULL */
    const float *a_scales, *a_sums;        /* [row][group] */
} Groups;

/* Here the product's depth counts terms. */
typedef struct {
    Product product;
    Type b_type;
    Groups groups;
    float *scratch;
} Piece;

/* For few rows of f32 by a small type, where memory is the limit. b is a packed panel as wide as
 * the register tile, and its groups start with a dword. */
void multiply_streamed(const Piece *piece);

/* The same for rows of s8 by integers with groups, which are multiplied as integers. a comes from
 * `pack_a`, and its groups have at most 32 terms for BYTE_PAIRS, and otherwise 256. */
void multiply_grouped(const Piece *piece);

/* For few rows or few columns. b is plain, with contiguous columns that are `b_pitch` elements
 * apart. With FLOATS, it is f32, bf16 or f16, and with WORDS it is s8. `row_bias` is not read. */
void multiply_dotted(const Piece *piece);

/* For very few rows. b has the types that `multiply_dotted` takes with FLOATS and WORDS, and
 * contiguous rows that are `b_pitch` elements apart. The scratch has room for c. */
void multiply_swept(const Piece *piece);

/* For f32 with a depth from 1 to MAX_OUTER_DEPTH, and contiguous rows of b. */
void multiply_outer(const Piece *piece);

/* The streamed and the grouped tile have fewer rows than the usual one, which leaves registers to
 * unpack b in. */
#define UNPACKING_ROWS 4
#define EACH_UNPACKING_HEIGHT(X, ...)                                                              \
    X(__VA_ARGS__, 1) X(__VA_ARGS__, 2) X(__VA_ARGS__, 3) X(__VA_ARGS__, 4)

typedef float TileTotals[UNPACKING_ROWS][PANEL_FLOATS];

/* Adds the products of some rows, from `row` on, to the totals. */
typedef void UnpackingTile(const Piece *piece, int64_t row, TileTotals totals);

/* Runs all rows of a piece through its tiles, of which there is one for each height. */
void run_unpacking_tiles(const Piece *piece, UnpackingTile *const tiles[UNPACKING_ROWS]);

/* Packed panels follow one another, so this reaches into the next. A low tile of wide vectors
 * mostly waits for memory, and prefetches into L2 can run further ahead than those into L1. */
INLINE void prefetch_packed(const float *dwords, int rows) {
    UNROLLED
    for (int i = 0; i < PANEL_FLOATS; i += CACHE_LINE_FLOATS) {
        if (LANES == 16 && rows < UNPACKING_ROWS)
            prefetch_l2(dwords, 2048 + i);
        else
            prefetch(dwords, 512 + i);
    }
}
