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
    uint8_t last[sizeof(Vec)] = {0};
    copy_bytes(last, from + i, (int)(count - i));
    recode_vector(widens, flip, offset, last, last);
    copy_bytes(to + i * size, last, (int)((count - i) * size));
}

void recode_bytes(Source source, int64_t count, int shift, Target target) {
    bool is_signed = source.type == TYPE_S8;
    if (target.type == TYPE_S16) /* Flipping the top bit of an s8 adds 128. */
        recode(true, is_signed ? 0x80 : 0, (uint16_t)(128 * is_signed - shift), source.data, count,
               target.data);
    else
        recode(false, source.type == target.type ? 0 : 0x8080, 0, source.data, count, target.data);
}
