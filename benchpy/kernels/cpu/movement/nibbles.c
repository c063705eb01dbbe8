/* Converts a flat buffer of 4-bit values between two to a byte and one to a byte. */
#include "api.h"
#include "common/convert.h"
#include "common/integers.h"
#include "common/parallel.h"

#define TASK_BYTES (1 << 14)
/* One step handles this many packed bytes, each as the word that holds its two values. */
#define STEP (2 * LANES)

typedef uint16_t Pairs __attribute__((vector_size(2 * STEP)));
typedef uint8_t Packed __attribute__((vector_size(STEP)));

INLINE void convert(bool packs, uint8_t *packed, uint8_t *unpacked, size_t count) {
    Pairs pairs = {0};
    Packed bytes = {0};
    if (packs) {
        memcpy(&pairs, unpacked, 2 * count);
        bytes = __builtin_convertvector((pairs & 0x0F) | (pairs >> 4 & 0xF0), Packed);
        memcpy(packed, &bytes, count);
    } else {
        memcpy(&bytes, packed, count);
        pairs = (Pairs)load_widened((const float *)&bytes);
        pairs = (pairs | pairs << 4) & 0x0F0F;
        memcpy(unpacked, &pairs, 2 * count);
    }
}

static void run_task(const void *data, int64_t task, int thread) {
    (void)thread;
    const Nibbles job = *(const Nibbles *)data;
    int64_t i = task * TASK_BYTES, stop = min(i + TASK_BYTES, job.count);
    for (; i + STEP <= stop; i += STEP)
        convert(job.packs, job.packed + i, job.unpacked + 2 * i, STEP);
    convert(job.packs, job.packed + i, job.unpacked + 2 * i, (size_t)(stop - i));
}

void nibbles_run(const Nibbles *job) {
    parallel_for(job->threads, ceil_div(job->count, TASK_BYTES), run_task, job);
}
