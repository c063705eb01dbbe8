/* Packs a plain matrix in panels of dwords, without changing its type. Contiguous rows are
 * interleaved, and contiguous columns are transposed a dword at a time. */
#include "common/transpose.h"
#include "packing.h"

/* How many bytes of the rows below are on their way from memory. */
#define PREFETCH_BYTES 4096

/* The codes of some adjacent columns of a row, each in the low bits of a lane. */
INLINE Bits load_codes(int bits, const char *row, int64_t column, int lanes) {
    if (bits > 4)
        return load_bits(row + column * bits / 8, bits / 8, lanes);
    Vec bytes = splat(0);
    if (lanes == LANES)
        memcpy(&bytes, row + column / 2, LANES / 2);
    else
        bytes = load_partial_bytes(row + column / 2, (lanes + 1) / 2);
    return (Bits)permute(bytes, lane_numbers() / 8) >> (Bits)(lane_numbers() % 8 * 4) & 15;
}

#if defined(USE_AVX512)
#define UNPACK(half, bits, a, b) (Vec) _mm512_unpack##half##_epi##bits((__m512i)(a), (__m512i)(b))
#elif defined(USE_AVX2)
#define UNPACK(half, bits, a, b) (Vec) _mm256_unpack##half##_epi##bits((__m256i)(a), (__m256i)(b))
#endif

/* Where the next vector of a row of dwords goes. */
typedef struct {
    float *to;
    int64_t column, width, to_next_panel;
} Cursor;

INLINE void put(Cursor *at, Vec dwords) {
    store(at->to + at->column, dwords);
    at->column += LANES;
    if (at->column == at->width)
        at->column = 0, at->to += at->to_next_panel;
}

/* Interleaves four rows of bytes in whole vectors, and returns how many columns that covered. */
INLINE int64_t interleave_bytes(const char *row, int64_t pitch, int64_t columns, int64_t ahead,
                                Cursor *at) {
    int64_t c = 0;
#ifdef UNPACK
    /* The instructions work within each 128 bits, so the dwords are first dealt out to those. */
    Ints dealt = lane_numbers() % 4 * (LANES / 4) + lane_numbers() / 4;
    for (; c + 4 * LANES <= columns; c += 4 * LANES) {
        Vec rows[4];
        UNROLLED
        for (int r = 0; r < 4; r++) {
            prefetch_bytes(row, r * pitch + c + ahead);
            rows[r] = permute(load((const float *)(row + r * pitch + c)), dealt);
        }
        Vec low[] = {UNPACK(lo, 8, rows[0], rows[1]), UNPACK(lo, 8, rows[2], rows[3])};
        Vec high[] = {UNPACK(hi, 8, rows[0], rows[1]), UNPACK(hi, 8, rows[2], rows[3])};
        put(at, UNPACK(lo, 16, low[0], low[1]));
        put(at, UNPACK(hi, 16, low[0], low[1]));
        put(at, UNPACK(lo, 16, high[0], high[1]));
        put(at, UNPACK(hi, 16, high[0], high[1]));
    }
#endif
    return c;
}

/* Makes one row of dwords from `rows` rows. */
INLINE void interleave(int bits, int rows, const char *row, int64_t pitch, int64_t columns,
                       int64_t ahead, Cursor at) {
    int64_t first = bits == 8 && rows == 4 ? interleave_bytes(row, pitch, columns, ahead, &at) : 0;
    FOR_EACH_VECTOR(columns - first, {
        Bits dwords = {0};
        UNROLLED
        for (int r = 0; r < 32 / bits; r++) {
            if (r >= rows)
                continue;
            prefetch_bytes(row, r * pitch + (first + i) * bits / 8 + ahead);
            dwords |= load_codes(bits, row + r * pitch, first + i, lanes) << bits * r;
        }
        put(&at, (Vec)dwords);
    });
}

INLINE void arrange_rows(int bits, Plain matrix, Cursor at) {
    int64_t pitch = matrix.term_step * bits / 8, per_dword = 32 / bits;
    int64_t ahead = pitch * max(per_dword, min(32, PREFETCH_BYTES * 8 / bits / matrix.columns));
    if (matrix.terms <= FEW_TERMS)
        ahead = matrix.columns * bits / 8;
    for (int64_t k = 0; k < matrix.terms; k += per_dword, at.to += at.width) {
        const char *row = (const char *)matrix.data + k * pitch;
        if (k + per_dword <= matrix.terms)
            interleave(bits, 32 / bits, row, pitch, matrix.columns, ahead, at);
        else
            interleave(bits, (int)(matrix.terms - k), row, pitch, matrix.columns, ahead, at);
    }
}

/* Transposes a vector's worth of `columns` columns, of which each has `bytes` bytes. */
INLINE void transpose_dwords(const char *from, int64_t pitch, int columns, int bytes, float *to,
                             int64_t width) {
    Vec square[LANES];
    UNROLLED
    for (int c = 0; c < LANES; c++, from = (const char *)opaque((const float *)from)) {
        square[c] = load_partial_bytes(from, bytes);
        prefetch_bytes_l2(from, LANES * pitch);
        from += c + 1 < columns ? pitch : 0;
    }
    transpose_square(square);
    UNROLLED
    for (int d = 0; d < LANES; d++)
        if (4 * d < bytes)
            store(to + d * width, square[d]);
}

static void arrange_columns(Plain matrix, int64_t width, int64_t panel_step, float *to) {
    int64_t bits = type_bits(matrix.type), pitch = matrix.column_step * bits / 8;
    int64_t bytes = ceil_div(matrix.terms * bits, 8);
    for (int64_t c = 0; c < matrix.columns; c += LANES) {
        const char *from = (const char *)matrix.data + c * pitch;
        float *panel = to + c / width * panel_step + c % width;
        int columns = (int)min(LANES, matrix.columns - c);
        int64_t i = 0;
        for (; columns == LANES && i + (int)sizeof(Vec) <= bytes; i += sizeof(Vec))
            transpose_dwords(from + i, pitch, LANES, sizeof(Vec), panel + i / 4 * width, width);
        for (; i < bytes; i += sizeof(Vec))
            transpose_dwords(from + i, pitch, columns, (int)min(sizeof(Vec), bytes - i),
                             panel + i / 4 * width, width);
    }
}

void arrange_in_dwords(Plain matrix, int64_t width, int64_t panel_step, float *to) {
    Cursor at = {to, 0, width, panel_step};
    if (matrix.column_step != 1)
        arrange_columns(matrix, width, panel_step, to);
    else if (type_bits(matrix.type) == 16)
        arrange_rows(16, matrix, at);
    else if (type_bits(matrix.type) == 8)
        arrange_rows(8, matrix, at);
    else
        arrange_rows(4, matrix, at);
}
