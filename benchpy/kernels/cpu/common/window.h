/* Walking a window's outputs in regions whose pixels all use the same taps.
 *
 * Inside a region nothing is padding, so kernels test no bounds and multiply no zeros. */
#pragma once

#include "api.h"
#include "common.h"

/* Ranges of images, slices, rows and columns of the output. */
typedef struct {
    int64_t first[4], count[4];
} Box;

/* Places and steps count pixels. In `taps`, `out_step` steps through the kernel's flat taps. */
typedef struct {
    int64_t in, out, tap;
    int64_t corner[4]; /* where `out` is, counted from the corner of the box */
    Loop pixels[4];
    Loop taps[3];
} Region;

typedef void RegionVisitor(const void *job, const Region *region);

int64_t box_count(const Window *window);
Box box_at(const Window *window, int64_t number);
void for_each_region(const Window *window, const Box *box, RegionVisitor *visit, const void *job);

/* Drops loops of one turn and joins loops that continue each other, so that the innermost (the
 * last) is as long as it can be. The order of the turns stays. */
void coalesce_loops(Loop *loops, int count);

INLINE int64_t trip_count(const Loop *loops, int count) {
    int64_t product = 1;
    for (int i = 0; i < count; i++)
        product *= loops[i].count;
    return product;
}

/* The pixels of a region, one after the other. */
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

/* A box is whole along every axis inside the one that it cuts, so its pixels in one plane are
 * consecutive. */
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
