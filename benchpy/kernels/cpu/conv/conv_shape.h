/* Sizes and offsets that the direct convolution kernels derive from a ConvShape. */
#pragma once

#include "api.h"
#include "common/window.h"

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

/* The offsets of a panel's channels from a pixel of the first plane, and in the bias. `count` is
 * the number of its output channels. */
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
        .in = group * shape->in_channels * (separate_planes ? in_plane(window) : 1),
        .out = group * shape->out_channels * (separate_planes ? out_plane(window) : 1) + first,
        .bias = group * shape->out_channels + first,
        .count = (int)min(shape->panel_width, shape->out_channels - first)};
}
