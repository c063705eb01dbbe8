#include "recode.h"

#include "convert.h"
#include "integers.h"

INLINE void recode_vector(bool widens, uint16_t flip, uint16_t offset, const uint8_t *from,
                          uint8_t *to) {
    Words values;
    if (widens)
        values = (Words)load_widened((const float *)from);
    else
        memcpy(&values, from, sizeof values);
    values = widens ? (values ^ (uint16_t)(flip & 0xFF)) - offset : values ^ flip;
    memcpy(to, &values, sizeof values);
}

INLINE void recode(bool widens, uint16_t flip, uint16_t offset, const uint8_t *from, int64_t count,
                   uint8_t *to) {
    int64_t size = 1 + widens, step = (int64_t)sizeof(Vec) / size, i = 0;
    for (; i + step <= count; i += step)
        recode_vector(widens, flip, offset, from + i, to + i * size);
    if (i == count)
        return;
    Vec last = load_partial_bytes(from + i, (int)(count - i));
    recode_vector(widens, flip, offset, (uint8_t *)&last, (uint8_t *)&last);
    store_partial_bytes(to + i * size, last, (int)((count - i) * size));
}

INLINE void recode_each(bool widens, uint16_t flip, uint16_t offset, const uint8_t *from,
                        ByteRows rows, uint8_t *to) {
    int64_t size = 1 + widens, step = (int64_t)sizeof(Vec) / size;
    int64_t whole = ceil_div(rows.length, step) * step;
    int64_t left = (rows.count - 1) * rows.source_step + rows.length, r = 0;
    for (; r < rows.count && left >= whole && whole * size <= rows.target_step; r++) {
        for (int64_t i = 0; i < whole; i += step) {
            prefetch_bytes(from, 4 * rows.source_step + i);
            recode_vector(widens, flip, offset, from + i, to + i * size);
        }
        from += rows.source_step, to += rows.target_step, left -= rows.source_step;
    }
    for (; r < rows.count; r++, from += rows.source_step, to += rows.target_step)
        recode(widens, flip, offset, from, rows.length, to);
}

void recode_rows(Source source, ByteRows rows, int shift, Target target) {
    bool is_signed = source.type == TYPE_S8;
    if (target.type == TYPE_S16) /* Flipping the top bit of an s8 adds 128. */
        recode_each(true, is_signed ? 0x80 : 0, (uint16_t)(128 * is_signed - shift), source.data,
                    rows, target.data);
    else
        recode_each(false, source.type == target.type ? 0 : 0x8080, 0, source.data, rows,
                    target.data);
}
