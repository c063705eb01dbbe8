/* Splits a box of outputs into regions. All pixels of a region have the same valid taps.
 *
 * A region never reads padding, so kernels test no bounds and multiply no zeros. */
#pragma once

#include "api.h"
#include "common.h"

/* A box of the output: its ranges of images, depth slices, rows and columns. */
typedef struct {
    int64_t first[4], count[4];
} Box;

/* `in`, `out` and `tap` are the region's first input pixel, output pixel and tap. Offsets and steps
 * count pixels, except that `out_step` in `taps` steps through the flattened filter. */
typedef struct {
    int64_t in, out, tap;
    int64_t corner[4]; /* the coordinates of `out` within the box */
    Loop pixels[4];
    Loop taps[3];
} Region;

typedef void RegionVisitor(const void *job, const Region *region);

int64_t box_count(const Window *window);
Box box_at(const Window *window, int64_t number);
/* The smallest box of inputs that holds all that a box of outputs reads. It may be empty. */
Box inputs_of(const Window *window, const Box *box);
void for_each_region(const Window *window, const Box *box, RegionVisitor *visit, const void *job);

/* Drops loops of one iteration and merges contiguous loops, so that the innermost (the last) is as
 * long as possible. The order of the iterations does not change. */
void coalesce_loops(Loop *loops, int count);

INLINE int64_t trip_count(const Loop *loops, int count) {
    int64_t product = 1;
    for (int i = 0; i < count; i++)
        product *= loops[i].count;
    return product;
}

/* An iterator over the pixels of a region. */
typedef struct {
    int64_t in, out, index[4];
} Cursor;

INLINE void next_pixel(Cursor *cursor, const Loop *pixels) {
    UNROLLED
    for (int i = 3; i >= 0; i--) {
        cursor->in += pixels[i].in_step;
        cursor->out += pixels[i].out_step;
        if (++cursor->index[i] < pixels[i].count)
            return;
        cursor->index[i] = 0;
        cursor->in -= pixels[i].count * pixels[i].in_step;
        cursor->out -= pixels[i].count * pixels[i].out_step;
    }
}

/* Moves along the innermost loop, which must have that many more pixels. */
INLINE void skip_in_line(Cursor *cursor, Loop line, int64_t pixels) {
    cursor->in += pixels * line.in_step;
    cursor->out += pixels * line.out_step;
    cursor->index[3] += pixels;
}

/* A box is split along one axis and spans all axes inside that one, so its pixels within one plane
 * are consecutive. */
INLINE int64_t first_pixel(const Window *window, const Box *box) {
    int64_t first = box->first[0] * window->planes;
    for (int a = 0; a < 3; a++)
        first = first * window->axes[a].out_size + box->first[a + 1];
    return first;
}

INLINE int64_t pixel_count(const Box *box) {
    return box->count[0] * box->count[1] * box->count[2] * box->count[3];
}

INLINE int64_t in_plane(const Window *window) {
    return window->axes[0].in_size * window->axes[1].in_size * window->axes[2].in_size;
}

INLINE int64_t out_plane(const Window *window) {
    return window->axes[0].out_size * window->axes[1].out_size * window->axes[2].out_size;
}

INLINE int64_t tap_count(const Window *window) {
    return window->axes[0].kernel * window->axes[1].kernel * window->axes[2].kernel;
}
