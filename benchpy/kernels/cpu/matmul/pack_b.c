/* Converts a strip of b to panels of the type that the products take.
 *
 * A plain matrix whose terms share dwords is first arranged in those. If the products take another
 * type, the panels are then widened: to words, or to floats with their scales and zero points. */
#include "common/transpose.h"
#include "packing.h"

#define PREFETCH_ROWS 16

/* Writes the slice's values as [group][pitch] floats. */
static void load_values(const GroupedValues *values, float absent, Slice slice, int64_t size,
                        int64_t pitch, float *table) {
    for (int64_t k = slice.first_term; k < slice.first_term + slice.terms;
         k += size, table += pitch) {
        Source row = {values->data, values->type};
        if (values->data)
            row = source_at(row, k / values->depth_group * values->depth_step +
                                     slice.first_line * values->line_step);
        int64_t filled = values->line_step ? slice.lines : 0, bytes = filled * type_bytes(row.type);
        Vec same = splat(values->data && !filled ? read_value(row, 0) : absent);
        for (int64_t i = filled / LANES * LANES; i < pitch; i += LANES)
            store(table + i, same);
        for (int64_t i = 0; i < bytes; i += CACHE_LINE_BYTES) /* The next strip's. */
            prefetch_bytes_l2(row.data, bytes + i);
        convert_to_floats(row, filled, table);
    }
}

static void find_groups(const Matmul *matmul, Slice slice, int thread, Groups *groups) {
    int64_t size = matmul->group_size, pitch = matmul->strip_panels * matmul->panel_width;
    float *scales = own(matmul->b_groups, thread);
    float *zero_points = scales + matmul->depth_chunk / size * pitch;
    load_values(&matmul->b.scales, 1, slice, size, pitch, scales);
    if (matmul->b.zero_points.data)
        load_values(&matmul->b.zero_points, 0, slice, size, pitch, zero_points);
    groups->size = size;
    groups->b_pitch = pitch;
    groups->b_scales = scales;
    groups->b_zero_points = matmul->b.zero_points.data ? zero_points : NULL;
}

/* One panel on its way to floats. `groups` is NULL if there are none. */
typedef struct {
    const float *dwords;
    float *floats;
    int64_t terms, width, columns, first_column;
    const Groups *groups;
} Widening;

/* With TYPE_F32, this applies the groups to floats. */
INLINE void dequantize(Type type, Widening panel) {
    const int per_dword = 32 / type_bits(type);
    int64_t size = panel.groups ? panel.groups->size : panel.terms;
    for (int64_t c = 0; c < panel.columns; c += LANES) {
        for (int64_t g = 0, k = 0; k < panel.terms; g++) {
            Vec scales = splat(1), zero_points = splat(0);
            if (panel.groups) {
                int64_t at = g * panel.groups->b_pitch + panel.first_column + c;
                scales = load(panel.groups->b_scales + at);
                if (panel.groups->b_zero_points)
                    zero_points = load(panel.groups->b_zero_points + at);
            }
            for (int64_t stop = min(k + size, panel.terms); k < stop;) {
                Vec dwords =
                    load(panel.dwords + (uint64_t)k / (unsigned)per_dword * panel.width + c);
                float *to = panel.floats + k * panel.width + c;
                int position = (int)((uint64_t)k % (unsigned)per_dword);
                if (type == TYPE_F32 || position || k + per_dword > stop) {
                    Vec value =
                        type == TYPE_F32 ? dwords : value_in_dword(type, (Bits)dwords, position);
                    store(to, (value - zero_points) * scales);
                    k++;
                    continue;
                }
                UNROLLED
                for (int p = 0; p < per_dword; p++)
                    store(to + p * panel.width,
                          (value_in_dword(type, (Bits)dwords, p) - zero_points) * scales);
                k += per_dword;
            }
        }
    }
}

/* Each dword of four bytes becomes two of words. */
static void widen_to_words(Type type, Widening panel) {
    uint16_t sign = type == TYPE_S8 ? 0x80 : 0;
    for (int64_t d = 0; 4 * d < panel.terms; d++) {
        for (int64_t c = 0; c < panel.columns; c += LANES) {
            Bits bytes = (Bits)load(panel.dwords + d * panel.width + c);
            Bits halves[] = {(bytes & 0xFF) | (bytes << 8 & 0xFF0000),
                             (bytes >> 16 & 0xFF) | (bytes >> 8 & 0xFF0000)};
            UNROLLED
            for (int h = 0; h < 2; h++)
                store(panel.floats + (2 * d + h) * panel.width + c,
                      (Vec)(((Words)halves[h] ^ sign) - sign));
        }
    }
}

/* Rows of floats of any width, which are `pitch` elements apart. They are read in order. */
INLINE void copy_rows(Type type, Strip from, int64_t terms, int64_t columns, int64_t width,
                      int64_t panel_step, float *to) {
    int64_t ahead = terms <= FEW_TERMS && columns > width ? columns : PREFETCH_ROWS * from.pitch;
    Type fixed = fixed_type(type, from.type);
    for (int64_t k = 0; k < terms; k++) {
        Source row = source_at((Source){from.data, fixed}, k * from.pitch);
        float *panel = to + k * width;
        for (int64_t c = 0; c < columns; c += width, panel += panel_step) {
            prefetch_source(row, ahead, TILE_VECTORS);
            if (width == PANEL_FLOATS && c + PANEL_FLOATS <= columns) {
                Vec values[TILE_VECTORS];
                read_vectors(row, 0, TILE_VECTORS, LANES, values);
                write_vectors(target_of(panel), 0, TILE_VECTORS, LANES, values);
            } else {
                FOR_EACH_VECTOR(min(width, columns - c),
                                store(panel + i, read_vector(row, i, lanes)));
            }
            row.data = (const char *)row.data + from.panel_step;
        }
    }
}

static void convert_strip(const Matmul *matmul, Slice slice, Strip strip, const Groups *groups,
                          float *to) {
    int64_t width = matmul->panel_width, step = matmul->converted_step;
    bool is_small = type_bits(strip.type) <= 8;
    bool is_transposed = !is_small && !matmul->b.is_packed && matmul->b.line_step != 1;
    if (!is_small && !is_transposed)
        WITH_CONSTANT_TYPE(min(strip.type, ANY_TYPE), copy_rows, strip, slice.terms, slice.lines,
                           width, step, to);
    for (int64_t c = 0; c < slice.lines; c += width, to += step, strip.data += strip.panel_step) {
        Widening panel = {is_small ? (const float *)strip.data : to,
                          to,
                          slice.terms,
                          width,
                          min(width, slice.lines - c),
                          c,
                          groups};
        if (is_transposed)
            transpose((Matrix){(void *)strip.data, strip.pitch, NULL, strip.type},
                      matrix_of(to, width), panel.columns, slice.terms, false);
        if (matmul->products == WORDS) {
            widen_to_words(strip.type, panel);
            continue;
        }
#define DEQUANTIZE(each)                                                                           \
    if (strip.type == each)                                                                        \
        dequantize(each, panel);
        EACH_SMALL_TYPE(DEQUANTIZE)
        if (!is_small && groups)
            dequantize(TYPE_F32, panel);
    }
}

/* The slice where it lies, with a pitch in elements unless it is packed in dwords. */
static Strip strip_in_place(const Matmul *matmul, int64_t part, Slice slice) {
    const Factor *b = &matmul->b;
    int64_t width = matmul->panel_width, bits = type_bits(b->type);
    if (!b->is_packed) {
        int64_t at = slice.first_line * b->line_step + slice.first_term * b->depth_step;
        return (Strip){element_at(b->data, b->type, at), b->type,
                       b->line_step == 1 && matmul->kernel != DOTTED ? b->depth_step : b->line_step,
                       width * b->line_step * bits / 8};
    }
    int64_t at = part * b->part_step + slice.first_line / width * b->panel_step +
                 slice.first_term / matmul->depth_chunk * b->chunk_step;
    return (Strip){element_at(b->data, b->type, at), b->type, width, b->panel_step * bits / 8};
}

Strip pack_b(const Matmul *matmul, int64_t part, Slice slice, int thread, Groups *groups) {
    const Factor *b = &matmul->b;
    int64_t width = matmul->panel_width;
    Strip strip = strip_in_place(matmul, part, slice);
    if (matmul->b_groups.data)
        find_groups(matmul, slice, thread, groups);
    if (matmul->b_arranged.data) {
        float *to = own(matmul->b_arranged, thread);
        arrange_in_dwords(
            (Plain){strip.data, b->type, slice.terms, slice.lines, b->depth_step, b->line_step},
            width, matmul->arranged_step, to);
        strip = (Strip){(const char *)to, b->type, width, 4 * matmul->arranged_step};
    }
    /* The tile loads whole vectors, which must not run past the last row of b. */
    bool overruns = slice.lines % LANES && slice.first_term + slice.terms + LANES > matmul->depth;
    if (matmul->kernel == TILE && matmul->b_converted.data && (matmul->converts_b || overruns)) {
        float *to = own(matmul->b_converted, thread);
        convert_strip(matmul, slice, strip, matmul->b_groups.data ? groups : NULL, to);
        return (Strip){(const char *)to, TYPE_F32, width, 4 * matmul->converted_step};
    }
    return strip;
}
