/* Sizes and offsets that the direct convolution kernels derive from a ConvShape. */
#pragma once

#include "bands.h"

INLINE int64_t group_panels(const ConvShape *shape) {
    return ceil_div(shape->out_channels, shape->panel_width);
}

INLINE int64_t panel_count(const ConvShape *shape) { return shape->groups * group_panels(shape); }

INLINE int64_t panel_size(const ConvShape *shape) {
    return tap_count(&shape->window) * shape->in_channels * shape->panel_width;
}

/* The distance between adjacent pixels, in floats. */
INLINE int64_t in_pixel_size(const ConvShape *shape) {
    return shape->in_channels * (shape->window.planes > 1 ? 1 : shape->groups);
}

INLINE int64_t out_pixel_size(const ConvShape *shape) {
    return shape->out_channels * (shape->window.planes > 1 ? 1 : shape->groups);
}

/* The offsets of a panel's channels from a pixel of its band, from one of dst's first plane, and in
 * the bias. `count` is the number of its output channels. */
typedef struct {
    int64_t in, out, bias;
    int count;
} Channels;

INLINE Channels panel_channels(const ConvShape *shape, int64_t panel) {
    const Window *window = &shape->window;
    int64_t panels = group_panels(shape), group = panel / panels;
    int64_t first = panel % panels * shape->panel_width;
    bool separate_planes = window->planes > 1;
    return (Channels){
        .in = separate_planes ? 0 : group * shape->in_channels,
        .out = group * shape->out_channels * (separate_planes ? out_plane(window) : 1) + first,
        .bias = group * shape->out_channels + first,
        .count = (int)min(shape->panel_width, shape->out_channels - first)};
}

/* The input channels of the panels from `first` up to `stop`. */
INLINE BandChannels channels_of_panels(const ConvShape *shape, int64_t first, int64_t stop) {
    int64_t group = first / group_panels(shape),
            groups = (stop - 1) / group_panels(shape) + 1 - group;
    if (shape->window.planes > 1)
        return (BandChannels){group, shape->in_channels, 0, shape->in_channels};
    return (BandChannels){0, in_pixel_size(shape), group * shape->in_channels,
                          groups * shape->in_channels};
}

/* Where the panels from `first` on that share a plane end, but no later than `stop`. */
INLINE int64_t end_of_plane(const ConvShape *shape, int64_t first, int64_t stop) {
    int64_t panels = group_panels(shape);
    return shape->window.planes > 1 ? min(stop, (first / panels + 1) * panels) : stop;
}
