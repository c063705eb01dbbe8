/* Converts bytes to the type that an integer product takes. */
#pragma once

#include "api.h"

/* The source is s8 or u8. A target of s16 gets `shift` added. One of the other signedness gets 128
 * added or subtracted, so that the values fit. */
void recode_bytes(Source source, int64_t count, int shift, Target target);
