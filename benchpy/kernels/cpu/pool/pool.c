/* Pooling with channels last. A channel-blocked tensor is handled the same way, with each block
 * as an image. A task is one box, and pool_lines.h has the vector code.
 *
 * The backward passes gather, like the forward ones: each diff_src element is summed from the
 * windows that cover it, and written once. So nothing is cleared first, and no two tasks share an
 * output. */
#include "pool.h"

#include "common/parallel.h"
#include "pool_lines.h"

INLINE bool fits(Variant variant, const Work *work) {
    const PoolLoop *taps = work->taps, *line = &work->pixels[3];
    if (variant.narrow != (work->channels < LANES) ||
        (variant.channel_slots > 1 && work->channels <= LANES))
        return false;
    if (!variant.tap_rows && variant.channel_slots > 1 &&
        work->channels < variant.channel_slots * LANES)
        return false;
    if (variant.tap_rows &&
        (variant.argmax_bytes == 4 || taps[0].count != 1 || taps[1].count != variant.tap_rows ||
         taps[2].count != variant.tap_columns))
        return false;
    if (variant.dense &&
        (work->channels != LANES || line->step.in != variant.stride * LANES ||
         line->step.table != offsets_of(variant.pass, LANES, variant.stride, 1).table ||
         (variant.tap_columns > 1 && taps[2].step.in != LANES)))
        return false;
    return true;
}

/* Runs the region with this variant if it fits, and returns whether it did. */
INLINE bool try_variant(Variant variant, const Work *work) {
    if (!fits(variant, work))
        return false;
    pool_lines(variant, work);
    return true;
}

/* As the `stride` of try_window: any stride, with the slots filled by channels. */
#define WIDE -1

INLINE bool try_window(Variant variant, const Work *work, int rows, int columns, int stride) {
    variant.tap_rows = rows;
    variant.tap_columns = columns;
    variant.dense = stride != WIDE;
    variant.stride = stride;
    variant.pixel_slots = variant.dense ? SLOTS : 1;
    variant.channel_slots = variant.dense ? 1 : SLOTS;
    return try_variant(variant, work);
}

INLINE bool try_any_window(Variant variant, const Work *work, int pixels, int channels,
                           bool narrow) {
    variant.pixel_slots = pixels;
    variant.channel_slots = channels;
    variant.narrow = narrow;
    return try_variant(variant, work);
}

/* The common windows are unrolled, and so are the smaller windows that they split into in a
 * backward pass at stride 2. */
INLINE bool try_wide_windows(Variant variant, const Work *work) {
    if (try_window(variant, work, 3, 3, WIDE) || try_window(variant, work, 2, 2, WIDE))
        return true;
    return is_backward(variant.pass) &&
           (try_window(variant, work, 1, 1, WIDE) || try_window(variant, work, 1, 2, WIDE) ||
            try_window(variant, work, 2, 1, WIDE));
}

INLINE bool try_dense_windows(Variant variant, const Work *work) {
    if (try_window(variant, work, 3, 3, 1) || try_window(variant, work, 2, 3, 1))
        return true;
    return is_backward(variant.pass)
               ? try_window(variant, work, 1, 1, 1) || try_window(variant, work, 1, 2, 1) ||
                     try_window(variant, work, 2, 1, 1) || try_window(variant, work, 2, 2, 1) ||
                     try_window(variant, work, 1, 1, 0)
               : try_window(variant, work, 3, 3, 2) || try_window(variant, work, 2, 2, 2);
}

/* Runs the first variant that fits. Each costs time to compile, so other types have fewer than f32,
 * which also serves pool_planar.c. */
INLINE bool pool_work(Variant variant, const Work *work) {
    if ((variant.type != ANY_TYPE && try_wide_windows(variant, work)) ||
        (variant.type == TYPE_F32 && try_dense_windows(variant, work)))
        return true;
    /* A large window reads many streams at once, and the hardware prefetcher follows them only if
     * each is read in long runs. */
    if (variant.pass == POOL_AVERAGE && work->channels % (MAX_SLOTS * LANES) == 0)
        return try_any_window(variant, work, 1, MAX_SLOTS, false);
    int pixels = variant.type == ANY_TYPE ? 1 : SLOTS;
    return try_any_window(variant, work, 1, SLOTS, false) ||
           try_any_window(variant, work, pixels, 1, false) ||
           try_any_window(variant, work, variant.type == TYPE_F32 ? SLOTS : 1, 1, true);
}

/* Each pass is a separate function, because one huge function takes far longer to compile. */
/* clang-format off */
#define EACH_PASS(X)                                                                               \
    X(POOL_AVERAGE, 0) X(POOL_AVERAGE_BACKWARD, 0) X(POOL_MAX_BACKWARD, 1) X(POOL_MAX_BACKWARD, 4) \
    X(POOL_MAX, 0) X(POOL_MAX, 1) X(POOL_MAX, 4)
/* clang-format on */
#define DEFINE_ONE(type, pass, bytes)                                                              \
    static void pass##_##bytes##_##type(const Work *work) {                                        \
        pool_work((Variant){pass, bytes, type, 0, 0, false, 0, 0, false, 0}, work);                \
    }
#define LIST_ONE(type, pass, bytes) [pass][bytes][type] = pass##_##bytes##_##type,
#define DEFINE(...) EACH_INSTANCE_TYPE(DEFINE_ONE, __VA_ARGS__)
#define LIST(...) EACH_INSTANCE_TYPE(LIST_ONE, __VA_ARGS__)
EACH_PASS(DEFINE)
static void (*const instances[][5][INSTANCE_TYPES])(const Work *) = {EACH_PASS(LIST)};

typedef struct {
    const Pool *pool;
    Source in;
    Target out;
    Offsets origin;
} Buffers;

static void pool_region(const void *job, const Region *original) {
    const Buffers *buffers = job;
    const Pool *pool = buffers->pool;
    Region region = *original;
    coalesce_loops(region.pixels, 4);
    Work work;
    work.in = buffers->in;
    work.out = buffers->out;
    work.scales = pool->scales;
    work.argmax = pool->argmax;
    work.channels = pool->channels;
    work.lowest = pool->lowest;
    work.start = advanced(offsets_of(pool->pass, pool->channels, region.in, region.out),
                          buffers->origin, -1);
    work.first_tap = (int32_t)region.tap;
    for (int i = 0; i < 4; i++) {
        Loop pixels = region.pixels[i];
        work.pixels[i] = (PoolLoop){
            pixels.count, offsets_of(pool->pass, pool->channels, pixels.in_step, pixels.out_step)};
    }
    for (int i = 0; i < 3; i++) {
        work.taps[i] = (PoolLoop){region.taps[i].count, offsets_of(pool->pass, pool->channels,
                                                                   region.taps[i].in_step, 0)};
        work.tap_steps[i] = (int32_t)region.taps[i].out_step;
    }
    work.prefetches = pool->prefetches;
    instances[pool->pass][pool->argmax_bytes][instance_type(work.in, work.in, work.out)](&work);
}

void pool_box(const Pool *pool, const Box *box, Source in, int64_t in_origin, Target out,
              int64_t out_origin) {
    /* `argmax` covers the whole tensor, but `scales` starts again at each box's first image. */
    int64_t table_origin = is_max(pool->pass) ? 0 : box->first[0];
    for (const Axis *axis = pool->window.axes; axis < pool->window.axes + 3; axis++)
        table_origin *= is_backward(pool->pass) ? axis->in_size : axis->out_size;
    Offsets origin = {in_origin * pool->channels, out_origin * pool->channels, table_origin};
    for_each_region(&pool->window, box, pool_region, &(Buffers){pool, in, out, origin});
}

static void run_task(const void *job, int64_t task, int thread) {
    (void)thread;
    const Pool *pool = job;
    Box box = box_at(&pool->window, task);
    pool_box(pool, &box, pool->in, 0, pool->out, 0);
}

void pool_run(const Pool *pool) {
    parallel_for(pool->threads, box_count(&pool->window), run_task, pool);
}
