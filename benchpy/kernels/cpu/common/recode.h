/* Converts bytes to the type that an integer product takes. */
#pragma once

#include "api.h"

/* The steps from one row to the next are in bytes. */
typedef struct {
    int64_t count, length, source_step, target_step;
} ByteRows;

/* The source is s8 or u8. A target of s16 gets `shift` added. One of the other signedness gets 128
 * added or subtracted, so that the values fit. Where both steps leave room, the bytes after a row's
 * end are converted too, up to a whole vector. */
void recode_rows(Source source, ByteRows rows, int shift, Target target);
