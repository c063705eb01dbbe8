/* The two ceilings that kernels are measured against: multiply-adds in registers, and a copy. */
#include "api.h"
#include "parallel.h"
#include "simd.h"

/* Enough independent sums to keep the multiply-add units of any CPU busy, despite their latency. */
#define CHAINS (REGISTERS * 3 / 4)
#define COPY_CHUNK 16384

static void multiply_add(const void *job, int64_t task, int thread) {
    (void)task;
    (void)thread;
    /* Volatile, so that the compiler can neither know the values nor drop the result. */
    volatile float unknown = 0.5f;
    Vec sums[CHAINS], factor = splat(unknown), term = splat(unknown);
    UNROLLED
    for (int i = 0; i < CHAINS; i++)
        sums[i] = splat(unknown);
    for (int64_t left = *(const int64_t *)job; left > 0; left--) {
        UNROLLED
        for (int i = 0; i < CHAINS; i++)
            sums[i] = sums[i] * factor + term;
    }
    UNROLLED
    for (int i = 1; i < CHAINS; i++)
        sums[0] += sums[i];
    volatile Vec result = sums[0];
    (void)result;
}

double peak_multiply_add(int threads, int64_t iterations) {
    parallel_for(threads, threads, multiply_add, &iterations);
    return 2.0 * LANES * CHAINS * threads * (double)iterations;
}

typedef struct {
    const float *in;
    float *out;
    int64_t count;
} Copy;

static void copy_chunk(const void *job, int64_t task, int thread) {
    (void)thread;
    const Copy copy = *(const Copy *)job;
    int64_t i = task * COPY_CHUNK, stop = min(i + COPY_CHUNK, copy.count);
    for (; i + LANES <= stop; i += LANES)
        store(copy.out + i, load(copy.in + i));
    store_partial(copy.out + i, load_partial(copy.in + i, (int)(stop - i)), (int)(stop - i));
}

void peak_copy(int threads, const float *in, float *out, int64_t count) {
    parallel_for(threads, ceil_div(count, COPY_CHUNK), copy_chunk, &(Copy){in, out, count});
}
