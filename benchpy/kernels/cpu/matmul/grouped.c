/* Multiplies s8 by weights of 4 or 8 bits, where both have scales for short groups of terms.
 *
 * A group is summed exactly, in integers. Its sums then become floats, and take its scales and its
 * zero point: sum(a * (b - z)) = sum(a * b) - z * sum(a). Flipping the top bit of each weight gives
 * it the signedness that the instruction wants, and only moves z.
 *
 * A dword of b holds more terms than one multiply-add takes. So it is used in several steps, each
 * of which shifts it and masks every so many terms. `pack_a` has put a's terms in the same order.
 */
#include "micro_kernels.h"

/* The compile-time parameters of one instance. */
typedef struct {
    ProductKind products;
    int bits, rows;
} Variant;

/* BYTE_PAIRS adds in 16 bits until the group ends: 16 products of at most 15 * 128 fit. */
INLINE Vec add_step(Variant variant, Vec sum, Vec weights, Vec a) {
    if (variant.products == BYTE_PAIRS)
        return in_register((Vec)((Words)sum + (Words)byte_pair_products(weights, a)));
    return add_product(variant.products, sum, weights, a);
}

INLINE void add_dwords(Variant variant, Sums sums, const float *a, int64_t a_pitch, const float *b,
                       Bits flip) {
    int terms = terms_per_dword(variant.products), steps = 32 / variant.bits / terms;
    uint32_t mask = ((1u << variant.bits) - 1) * (terms == 4 ? 0x01010101 : 0x00010001);
    Bits dwords[TILE_VECTORS];
    UNROLLED
    for (int v = 0; v < TILE_VECTORS; v++)
        dwords[v] = (Bits)load(b + v * LANES) ^ flip;
    UNROLLED
    for (int step = 0; step < steps; step++) {
        Vec weights[TILE_VECTORS];
        UNROLLED
        for (int v = 0; v < TILE_VECTORS; v++)
            weights[v] = in_register((Vec)(dwords[v] >> step * variant.bits & mask));
        UNROLLED
        for (int r = 0; r < variant.rows; r++) {
            Vec factor = splat_dword(a + r * a_pitch + step);
            UNROLLED
            for (int v = 0; v < TILE_VECTORS; v++)
                sums[r][v] = add_step(variant, sums[r][v], weights[v], factor);
        }
    }
}

INLINE void finish_group(Variant variant, Sums sums, const Groups *groups, int64_t row, int64_t g,
                         float offset, TileTotals totals) {
    UNROLLED
    for (int v = 0; v < TILE_VECTORS; v++) {
        int64_t at = g * groups->b_pitch + v * LANES;
        Vec scales = load(groups->b_scales + at), zero_points = splat(offset);
        if (groups->b_zero_points)
            zero_points += load(groups->b_zero_points + at);
        UNROLLED
        for (int r = 0; r < variant.rows; r++) {
            int64_t own = (row + r) * groups->a_pitch + g;
            Vec sum = sums[r][v];
            if (variant.products == BYTE_PAIRS)
                sum = add_word_products(splat(0), sum, (Vec)splat_int(0x10001));
            sum = __builtin_convertvector((Ints)sum, Vec) - zero_points * groups->a_sums[own];
            float *total = totals[r] + v * LANES;
            store(total, load(total) + sum * (scales * groups->a_scales[own]));
        }
    }
}

INLINE void multiply(Variant variant, const Piece *piece, int64_t row, TileTotals totals) {
    const Groups groups = piece->groups;
    bool is_signed = piece->b_type == TYPE_S8 || piece->b_type == TYPE_S4;
    bool wants_signed = DOTS_ARE_SIGNED && variant.products == BYTE_DOTS && variant.bits == 8;
    uint32_t top_bits = variant.bits == 8 ? 0x80808080 : 0x88888888;
    Bits flip = (Bits){0} + (is_signed != wants_signed ? top_bits : 0);
    float offset = (float)((is_signed - wants_signed) * (1 << (variant.bits - 1)));
    int terms = 32 / variant.bits, steps = terms / terms_per_dword(variant.products);
    int64_t a_pitch = piece->product.a_pitch, depth = piece->product.depth;
    const float *a = piece->product.a + row * a_pitch, *b = piece->product.b;
    for (int64_t g = 0; depth > 0; g++, depth -= groups.size) {
        Sums sums;
        start_sums(tile_size(variant.rows, TILE_VECTORS, PANEL_FLOATS), sums, NULL);
        for (int64_t left = groups.size; left > 0; left -= terms, a += steps, b += PANEL_FLOATS) {
            prefetch_packed(b, variant.rows);
            add_dwords(variant, sums, a, a_pitch, b, flip);
        }
        finish_group(variant, sums, &groups, row, g, offset, totals);
    }
}

#define DEFINE_ONE(products, bits, rows)                                                           \
    static void products##_##bits##_##rows(const Piece *piece, int64_t row, TileTotals totals) {   \
        multiply((Variant){products, bits, rows}, piece, row, totals);                             \
    }
#define LIST_ONE(products, bits, rows) [products][bits == 8][rows - 1] = products##_##bits##_##rows,
#define EACH_VARIANT(X)                                                                            \
    EACH_UNPACKING_HEIGHT(X, WORDS, 4)                                                             \
    EACH_UNPACKING_HEIGHT(X, WORDS, 8)                                                             \
    EACH_UNPACKING_HEIGHT(X, BYTE_DOTS, 4)                                                         \
    EACH_UNPACKING_HEIGHT(X, BYTE_DOTS, 8) EACH_UNPACKING_HEIGHT(X, BYTE_PAIRS, 4)
EACH_VARIANT(DEFINE_ONE)
static UnpackingTile *const instances[][2][UNPACKING_ROWS] = {EACH_VARIANT(LIST_ONE)};

void multiply_grouped(const Piece *piece) {
    run_unpacking_tiles(piece, instances[piece->product.products][!has_4_bits(piece->b_type)]);
}
