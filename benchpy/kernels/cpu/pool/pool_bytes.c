/* Forward pooling of s8 or u8 with channels last, for inference. A vector holds four times as many
 * channels as one of floats. A partial last vector is moved back to overlap the one before it, so
 * masks are needed only if a pixel has fewer channels than that.
 *
 * Flipping the top bit of an s8 makes it a u8 in the same order. The sums of a window, of at most
 * MAX_BYTE_TAPS values, then fit 16 bits. */
#include "common/convert.h"
#include "common/parallel.h"
#include "pool.h"

#define BYTES (4 * LANES)
#define MAX_SLOTS 4
/* A pixel of more bytes is prefetched along its channels, and a smaller one a line ahead. */
#define STREAM_BYTES 1024

typedef uint8_t WideBytes __attribute__((vector_size(BYTES)));

INLINE Words larger_bytes(bool is_signed, Words a, Words b) {
#if defined(USE_AVX512)
    return (Words)(is_signed ? _mm512_max_epi8((__m512i)a, (__m512i)b)
                             : _mm512_max_epu8((__m512i)a, (__m512i)b));
#elif defined(USE_AVX2)
    return (Words)(is_signed ? _mm256_max_epi8((__m256i)a, (__m256i)b)
                             : _mm256_max_epu8((__m256i)a, (__m256i)b));
#else
    uint16_t flip = is_signed ? 0x8080 : 0;
    return (Words)blend((Ints)((WideBytes)(a ^ flip) > (WideBytes)(b ^ flip)), (Ints)a, (Ints)b);
#endif
}

/* The compile-time parameters of one instance. */
typedef struct {
    bool is_max, is_signed;
} Variant;

/* The valid taps of a region's windows, as offsets from the first. */
typedef struct {
    int64_t count, offsets[MAX_BYTE_TAPS];
} Taps;

/* The rounded averages of the words, each in the low byte of its word. */
INLINE Words averages(Words sums, bool is_signed, int32_t offset, float scale) {
    Ints low = (Ints)((Bits)sums & 0xFFFF) - offset, high = (Ints)((Bits)sums >> 16) - offset;
    low = nearest_integer(__builtin_convertvector(low, Vec) * scale);
    high = nearest_integer(__builtin_convertvector(high, Vec) * scale);
    return is_signed ? (Words)(((Bits)low & 0xFF) | (Bits)high << 16) & 0xFF
                     : (Words)((Bits)low | (Bits)high << 16);
}

/* `bytes` is BYTES, unless there is a single slot. */
INLINE void pool_vectors(Variant variant, int slots, int bytes, const Taps *taps, const uint8_t *in,
                         uint8_t *out, float scale, int64_t ahead) {
    /* For an average: the sums of whole words, which wrap around, and those of their high bytes. */
    Words values[MAX_SLOTS], highs[MAX_SLOTS] = {0}, input;
    uint16_t flip = variant.is_signed ? 0x8080 : 0;
    UNROLLED
    for (int s = 0; s < slots; s++)
        values[s] = (Words){0} + (uint16_t)(variant.is_max ? flip : 0);
    for (const int64_t *tap = taps->offsets; tap < taps->offsets + taps->count; tap++) {
        UNROLLED
        for (int s = 0; s < slots; s++) {
            if (s * BYTES % CACHE_LINE_BYTES == 0)
                prefetch_bytes(in, *tap + s * BYTES + ahead);
            input = (Words)load_partial_bytes(in + *tap + s * BYTES, bytes);
            if (variant.is_max) {
                values[s] = larger_bytes(variant.is_signed, values[s], input);
            } else {
                input = (Words)in_register((Vec)(input ^ flip));
                values[s] += input;
                highs[s] += input >> 8;
            }
        }
    }
    int32_t offset = variant.is_signed ? 128 * (int32_t)taps->count : 0;
    UNROLLED
    for (int s = 0; s < slots; s++) {
        if (!variant.is_max)
            values[s] = averages(values[s] - (highs[s] << 8), variant.is_signed, offset, scale) |
                        averages(highs[s], variant.is_signed, offset, scale) << 8;
        store_partial_bytes(out + s * BYTES, (Vec)values[s], bytes);
    }
}

typedef struct {
    const Pool *pool;
    int64_t first_scale; /* the pixel of dst at which `scales` starts */
} Visit;

INLINE void pool_pixels(Variant variant, const Visit *visit, const Region *region,
                        const Taps *taps) {
    const Pool *pool = visit->pool;
    const float *scales = pool->scales;
    const uint8_t *src = pool->in.data;
    uint8_t *dst = pool->out.data;
    const Loop pixels[] = {region->pixels[0], region->pixels[1], region->pixels[2],
                           region->pixels[3]};
    int64_t channels = pool->channels, first_scale = visit->first_scale;
    int64_t ahead = channels > STREAM_BYTES ? 2 * MAX_SLOTS * BYTES : pixels[2].in_step * channels;
    Cursor at = {.in = region->in, .out = region->out};
    for (int64_t left = trip_count(pixels, 4); left > 0; left--, next_pixel(&at, pixels)) {
        const uint8_t *in = src + at.in * channels;
        uint8_t *out = dst + at.out * channels;
        float scale = variant.is_max ? 0 : scales[at.out - first_scale];
        if (channels < BYTES) {
            pool_vectors(variant, 1, (int)channels, taps, in, out, scale, ahead);
            continue;
        }
        int64_t c = 0;
        for (; c + MAX_SLOTS * BYTES <= channels; c += MAX_SLOTS * BYTES)
            pool_vectors(variant, MAX_SLOTS, BYTES, taps, in + c, out + c, scale, ahead);
        if (c + 3 * BYTES == channels) {
            pool_vectors(variant, 3, BYTES, taps, in + c, out + c, scale, ahead);
            continue;
        }
        for (; c + 2 * BYTES <= channels; c += 2 * BYTES)
            pool_vectors(variant, 2, BYTES, taps, in + c, out + c, scale, ahead);
        for (; c < channels; c += BYTES) {
            int64_t first = min(c, channels - BYTES);
            pool_vectors(variant, 1, BYTES, taps, in + first, out + first, scale, ahead);
        }
    }
}

static void pool_region(const void *job, const Region *region) {
    const Visit *visit = job;
    const Loop *loops = region->taps;
    Taps taps;
    taps.count = 0;
    for (int64_t i = 0; i < loops[0].count; i++)
        for (int64_t j = 0; j < loops[1].count; j++)
            for (int64_t k = 0; k < loops[2].count; k++)
                taps.offsets[taps.count++] =
                    (i * loops[0].in_step + j * loops[1].in_step + k * loops[2].in_step) *
                    visit->pool->channels;
    bool is_signed = visit->pool->in.type == TYPE_S8;
    if (visit->pool->pass == POOL_MAX && is_signed)
        pool_pixels((Variant){true, true}, visit, region, &taps);
    else if (visit->pool->pass == POOL_MAX)
        pool_pixels((Variant){true, false}, visit, region, &taps);
    else if (is_signed)
        pool_pixels((Variant){false, true}, visit, region, &taps);
    else
        pool_pixels((Variant){false, false}, visit, region, &taps);
}

static void run_task(const void *job, int64_t task, int thread) {
    (void)thread;
    const Pool *pool = job;
    Box box = box_at(&pool->window, task);
    for_each_region(&pool->window, &box, pool_region,
                    &(Visit){pool, box.first[0] * out_plane(&pool->window)});
}

void byte_pool_run(const Pool *pool) {
    parallel_for(pool->threads, box_count(&pool->window), run_task, pool);
}
