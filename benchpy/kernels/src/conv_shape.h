/* What the convolution kernels derive from a ConvShape. */
#pragma once

#include "window.h"

INLINE int64_t group_panels(const ConvShape *shape) {
    return ceil_div(shape->out_channels, shape->panel_width);
}

INLINE int64_t panel_count(const ConvShape *shape) { return shape->groups * group_panels(shape); }

INLINE int64_t panel_size(const ConvShape *shape) {
    return tap_count(&shape->window) * shape->in_channels * shape->panel_width;
}

/* A panel's first channels within a pixel. */
typedef struct {
    int64_t in, out;
    int count;
} Channels;

INLINE Channels panel_channels(const ConvShape *shape, int64_t panel) {
    int64_t panels = group_panels(shape), group = panel / panels;
    int64_t first = panel % panels * shape->panel_width;
    return (Channels){.in = group * shape->in_channels,
                      .out = group * shape->out_channels + first,
                      .count = (int)min(shape->panel_width, shape->out_channels - first)};
}
