/* Converts a block of a to contiguous rows of the type that the products take.
 *
 * Bytes and plain copies have short ways. Everything else goes through floats, which hold each
 * value exactly. */
#include "common/recode.h"
#include "common/transpose.h"
#include "packing.h"

static float value_for(const GroupedValues *values, int64_t line, int64_t term) {
    return read_value((Source){values->data, values->type},
                      line / values->line_group * values->line_step +
                          term / values->depth_group * values->depth_step);
}

/* Subtracts a row's zero points, or multiplies it by its scales. */
INLINE void apply_values(const GroupedValues *values, bool are_scales, int64_t line, Slice slice,
                         float *row) {
    int64_t group = values->depth_group;
    if (values->data && group == 1) {
        Source each = source_at((Source){values->data, values->type},
                                line / values->line_group * values->line_step + slice.first_term);
        FOR_EACH_VECTOR(slice.terms, {
            Vec value = read_vector(each, i, lanes);
            store(row + i, are_scales ? load(row + i) * value : load(row + i) - value);
        });
        return;
    }
    for (int64_t k = 0, count; values->data && k < slice.terms; k += count) {
        float value = value_for(values, line, slice.first_term + k);
        count = min(group - (slice.first_term + k) % group, slice.terms - k);
        FOR_EACH_VECTOR(count, {
            Vec x = load_partial(row + k + i, lanes);
            store_partial(row + k + i, are_scales ? x * value : x - value, lanes);
        });
    }
}

/* Copies rows in whole vectors, so that zeros fill the last dword. `step` counts bytes. */
static void copy_rows(const char *from, int64_t step, int64_t rows, int64_t bytes, float *to,
                      int64_t pitch) {
    int64_t whole = (bytes - 1) / (int64_t)sizeof(Vec) * (int64_t)sizeof(Vec);
    for (; rows > 0 && bytes > 0; rows--, from += step, to += pitch) {
        for (int64_t i = 0; i < whole; i += sizeof(Vec)) {
            prefetch_bytes(from, 4 * step + i);
            store(to + i / 4, load((const float *)(from + i)));
        }
        store(to + whole / 4, load_partial_bytes(from + whole, (int)(bytes - whole)));
    }
}

static void convert_rows(const Matmul *matmul, Slice slice, Source a, float *to) {
    const Factor *factor = &matmul->a;
    int64_t pitch = matmul->a_pitch, bytes = slice.terms * type_bytes(matmul->a_type);
    bool is_transposed = factor->depth_step != 1;
    bool is_plain = !is_transposed && !factor->scales.data && !factor->zero_points.data;
    if (is_plain && is_int8(a.type) && has_integer_sums(matmul->products)) {
        /* What follows a row's end meets the zeros that fill b's last dword. */
        ByteRows rows = {slice.lines, slice.terms, factor->line_step, 4 * pitch};
        recode_rows(a, rows, matmul->a_shift, (Target){to, matmul->a_type, false});
        return;
    }
    if (is_plain && a.type == matmul->a_type && !matmul->a_shift) {
        copy_rows(a.data, factor->line_step * type_bytes(a.type), slice.lines, bytes, to, pitch);
        return;
    }
    if (is_transposed)
        transpose((Matrix){(void *)a.data, factor->depth_step, NULL, a.type}, matrix_of(to, pitch),
                  slice.terms, slice.lines, false);
    for (int64_t r = 0; r < slice.lines; r++, to += pitch) {
        Source row = source_at(a, r * factor->line_step);
        Target target = {to, matmul->a_type, false};
        for (int64_t i = 0; !is_transposed && i < slice.terms * type_bytes(a.type);
             i += CACHE_LINE_BYTES)
            prefetch_bytes(row.data, 4 * factor->line_step * type_bytes(a.type) + i);
        if (is_plain && a.type == TYPE_F32 && !matmul->a_shift) {
            convert_from_floats(row.data, slice.terms, target);
        } else {
            if (!is_transposed)
                convert_to_floats(row, slice.terms, to);
            apply_values(&factor->zero_points, false, slice.first_line + r, slice, to);
            apply_values(&factor->scales, true, slice.first_line + r, slice, to);
            if (matmul->a_shift)
                FOR_EACH_VECTOR(slice.terms, store(to + i, load_partial(to + i, lanes) +
                                                               (float)matmul->a_shift));
            if (target.type != TYPE_F32)
                convert_from_floats(to, slice.terms, target);
        }
        if (bytes % 4) /* The rest of the last dword. */
            memset((char *)to + bytes, 0, 3);
    }
}

/* Reorders eight terms as the steps of grouped.c take them. */
INLINE void deal_terms(int bits, ProductKind products, const int8_t *from, void *to) {
    int per_dword = 32 / bits, per_step = terms_per_dword(products), steps = per_dword / per_step;
    UNROLLED
    for (int i = 0; i < 8; i++) {
        int8_t term =
            from[i / per_dword * per_dword + i % per_dword / per_step + i % per_step * steps];
        if (products == WORDS)
            ((int16_t *)to)[i] = term;
        else
            ((int8_t *)to)[i] = term;
    }
}

INLINE void deal_row(int bits, ProductKind products, const int8_t *from, int64_t terms, float *to) {
    for (int64_t k = 0; k < terms; k += 8)
        deal_terms(bits, products, from + k, to + k / terms_per_dword(products));
}

static void deal_rows(const Matmul *matmul, Slice slice, Source a, float *to) {
    bool is_4 = has_4_bits(matmul->b.type), are_words = matmul->products == WORDS;
    for (int64_t r = 0; r < slice.lines; r++, to += matmul->a_pitch) {
        const int8_t *row = source_at(a, r * matmul->a.line_step).data;
        if (is_4 && are_words)
            deal_row(4, WORDS, row, slice.terms, to);
        else if (is_4)
            deal_row(4, BYTE_DOTS, row, slice.terms, to);
        else if (are_words)
            deal_row(8, WORDS, row, slice.terms, to);
        else
            memcpy(to, row, (size_t)slice.terms);
    }
}

INLINE float sum_of(Source terms, int64_t count) {
    Vec sum = splat(0);
    FOR_EACH_VECTOR(count, sum += load_as(terms.type, source_at(terms, i).data, lanes));
    return sum_of_lanes(sum)[0];
}

/* `rows` are those of a as they lie for GROUPED, and otherwise floats with their scales applied. */
static void find_groups(const Matmul *matmul, Slice slice, Source rows, int64_t pitch, int thread,
                        Groups *groups) {
    int64_t size = matmul->group_size, count = matmul->depth_chunk / size;
    float *scales = own(matmul->a_groups, thread), *sums = scales + matmul->task_rows * count;
    groups->a_pitch = count;
    groups->a_scales = scales;
    groups->a_sums = sums;
    for (int64_t r = 0; r < slice.lines; r++, scales += count, sums += count) {
        for (int64_t g = 0, k = 0; k < slice.terms; g++, k += size) {
            const void *terms = source_at(rows, r * pitch + k).data;
            if (matmul->kernel != GROUPED) {
                sums[g] = sum_of(source_of(terms), min(size, slice.terms - k));
                continue;
            }
            sums[g] = sum_of((Source){terms, TYPE_S8}, size);
            scales[g] = matmul->a.scales.data ? value_for(&matmul->a.scales, slice.first_line + r,
                                                          slice.first_term + k)
                                              : 1;
        }
    }
}

void pack_a(const Matmul *matmul, Slice slice, int thread, Piece *piece) {
    const Factor *factor = &matmul->a;
    Source a =
        source_at((Source){factor->data, factor->type},
                  slice.first_line * factor->line_step + slice.first_term * factor->depth_step);
    Product *product = &piece->product;
    product->a = a.data;
    product->a_pitch = factor->line_step * type_bytes(a.type) / 4;
    if (matmul->a_rows.data) {
        float *rows = own(matmul->a_rows, thread);
        (matmul->kernel == GROUPED ? deal_rows : convert_rows)(matmul, slice, a, rows);
        product->a = rows;
        product->a_pitch = matmul->a_pitch;
    }
    if (matmul->kernel == GROUPED)
        find_groups(matmul, slice, a, factor->line_step, thread, &piece->groups);
    else if (matmul->a_groups.data)
        find_groups(matmul, slice, source_of(product->a), product->a_pitch, thread, &piece->groups);
}
