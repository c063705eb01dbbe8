/* Stores a tile's sums straight from their registers: integers as s8, u8 or f32, and floats as
 * bf16. It is the single pass of common/epilogue.c, without a sum post-op. */
#pragma once

#include "common/convert.h"
#include "tile_sums.h"

INLINE bool stores_from_registers(const Epilogue *epilogue, ProductKind products) {
    bool has_type =
        products == BF16_PAIRS
            ? epilogue->type == TYPE_BF16 && !epilogue->has_arithmetic
            : epilogue->has_integer_sums && (is_int8(epilogue->type) || epilogue->type == TYPE_F32);
    return has_type && !epilogue->post_op_count && !epilogue->adds_dst && !epilogue->rounds_down;
}

INLINE void convert_each(TileSize size, Sums sums, bool to_floats) {
    UNROLLED
    for (int r = 0; r < size.rows; r++) {
        UNROLLED
        for (int v = 0; v < size.vectors; v++)
            sums[r][v] = to_floats ? __builtin_convertvector((Ints)sums[r][v], Vec)
                                   : (Vec)to_integer(sums[r][v], -256, 256);
    }
}

INLINE void apply_tables(TileSize size, Sums sums, const Epilogue *epilogue, int64_t channel) {
    const float *tables = epilogue->tables + channel;
    int64_t step = epilogue->table_size;
    float floor = epilogue->has_relu ? 0 : -INFINITY;
    UNROLLED
    for (int v = 0; v < size.vectors; v++, tables += LANES) {
        UNROLLED
        for (int r = 0; r < size.rows; r++) {
            Vec value =
                sums[r][v] * load(tables + TABLE_SCALE * step) + load(tables + TABLE_BIAS * step);
            sums[r][v] = at_least(value, floor) * load(tables + TABLE_DST_FACTOR * step) +
                         load(tables + TABLE_DST_ZERO_POINT * step);
        }
    }
}

INLINE void write_bytes_as(Type type, TileSize size, Sums sums, char *dst, const int64_t *offsets) {
    int columns = (size.vectors - 1) * LANES + size.last_lanes;
    UNROLLED
    for (int r = 0; r < size.rows; r++) {
        char *to = dst + offsets[r];
        UNROLLED
        for (int v = 0; v < size.vectors; v += 2, to += 2 * LANES) {
            int left = columns - v * LANES;
            if (v + 1 < size.vectors && __builtin_expect(left >= 2 * LANES, 1)) {
                store_saturated(type, to, (Ints)sums[r][v], (Ints)sums[r][v + 1]);
                continue;
            }
            if (left > 0)
                store_saturated_lanes(type, to, (Ints)sums[r][v], (int)min(LANES, left));
            if (v + 1 < size.vectors && left > LANES)
                store_saturated_lanes(type, to + LANES, (Ints)sums[r][v + 1], left - LANES);
        }
    }
}

INLINE void write_f32(TileSize size, Sums sums, float *dst, const int64_t *offsets) {
    int columns = (size.vectors - 1) * LANES + size.last_lanes;
    UNROLLED
    for (int v = 0; v < size.vectors; v++) {
        int lanes = (int)max(0, min(LANES, columns - v * LANES));
        UNROLLED
        for (int r = 0; r < size.rows; r++)
            store_partial(dst + offsets[r] + v * LANES, sums[r][v], lanes);
    }
}

INLINE void write_bf16(TileSize size, Sums sums, uint16_t *dst, const int64_t *offsets) {
    UNROLLED
    for (int r = 0; r < size.rows; r++) {
        write_bf16_row(size, sums[r], dst + offsets[r]);
    }
}

/* Row r goes to `shift + offsets[r]` in dst. A LANEWISE tile may lack several vectors at its end,
 * and then `last_lanes` is not positive. */
INLINE void write_bytes(TileSize size, Sums sums, const Epilogue *epilogue, int64_t channel,
                        int64_t shift, const int64_t *offsets) {
    if (size.products == BF16_PAIRS) {
        write_bf16(size, sums, (uint16_t *)epilogue->dst + shift, offsets);
        return;
    }
    if (epilogue->has_arithmetic || epilogue->type == TYPE_F32) {
        convert_each(size, sums, true);
        if (epilogue->has_arithmetic)
            apply_tables(size, sums, epilogue, channel);
        if (epilogue->type == TYPE_F32) {
            write_f32(size, sums, (float *)epilogue->dst + shift, offsets);
            return;
        }
        convert_each(size, sums, false);
    }
    if (epilogue->type == TYPE_S8)
        write_bytes_as(TYPE_S8, size, sums, (char *)epilogue->dst + shift, offsets);
    else
        write_bytes_as(TYPE_U8, size, sums, (char *)epilogue->dst + shift, offsets);
}
