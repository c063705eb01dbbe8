/* The band of a box is the input that its windows read. A kernel uses each of those values many
 * times, so one of another type is converted once, into the thread's scratch memory. */
#pragma once

#include "api.h"
#include "common/tensors.h"
#include "common/window.h"

/* `data` has the pixels of one plane from `origin` on, and images are `image_step` pixels apart. */
typedef struct {
    const float *data;
    int64_t origin, image_step;
    Box inputs;
} InputBand;

/* Some channels of the pixels of one plane. The sizes count dwords of the kernel's type. */
typedef struct {
    int64_t plane, pixel_size, first, count;
} BandChannels;

InputBand load_band(const BandedInput *in, const Window *window, const Box *box,
                    BandChannels channels, int thread);

/* The same region, with its inputs counted in the band. */
INLINE Region in_band(const Region *region, const InputBand *band) {
    Region moved = *region;
    moved.in -= band->origin;
    moved.pixels[0].in_step = band->image_step;
    return moved;
}

/* Reads values of bf16 into the lower halves of dwords, and their partners into the upper ones. */
INLINE Vec read_pairs(Source source, int64_t at, int64_t partner, int lanes) {
    const uint16_t *first = (const uint16_t *)source.data + at;
    return (Vec)(widened(load_halves(first, lanes)) |
                 (Bits)from_bf16(load_halves(first + partner, lanes)));
}

/* Gives each dword of `to` two values of bf16, from the upper halves of `first` and of `second`.
 * Zeros stand in for a `second` of NULL. `to` may be `first`. Returns whether all of `first` is
 * finite. */
bool pair_up(float *to, const float *first, const float *second, int64_t count);

/* Pairs each pixel of a converted band with the one `distance` to its right, or else with zeros.
 * Returns whether all are finite. */
bool pair_pixels(const InputBand *band, const Window *window, BandChannels channels,
                 int64_t distance);
