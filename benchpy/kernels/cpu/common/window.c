/* Enumerates the boxes of a window, and the regions of a box. A region is one span of each axis,
 * clipped to the box. */
#include "window.h"

static int64_t extent(const Window *window, int dim) {
    return dim ? window->axes[dim - 1].out_size : window->images;
}

int64_t box_count(const Window *window) {
    int64_t count = 1;
    for (int dim = 0; dim < 4; dim++)
        count *= ceil_div(extent(window, dim), window->box[dim]);
    return count;
}

Box box_at(const Window *window, int64_t number) {
    Box box;
    for (int dim = 3; dim >= 0; dim--) {
        int64_t boxes = ceil_div(extent(window, dim), window->box[dim]);
        box.first[dim] = number % boxes * window->box[dim];
        box.count[dim] = min(window->box[dim], extent(window, dim) - box.first[dim]);
        number /= boxes;
    }
    return box;
}

/* The part of a span whose outputs lie in [first, stop). */
static Span clipped(const Axis *axis, Span span, int64_t first, int64_t stop) {
    if (span.out < first) {
        int64_t skipped = ceil_div(first - span.out, axis->out_step);
        span.out += skipped * axis->out_step;
        span.in += skipped * axis->in_step;
        span.outputs -= skipped;
    }
    if (span.out + (span.outputs - 1) * axis->out_step >= stop)
        span.outputs = span.out < stop ? ceil_div(stop - span.out, axis->out_step) : 0;
    return span;
}

Box inputs_of(const Window *window, const Box *box) {
    Box inputs = *box;
    for (int a = 0; a < 3; a++) {
        const Axis *axis = &window->axes[a];
        int64_t first = axis->in_size, stop = 0;
        for (const Span *each = axis->spans; each < axis->spans + axis->span_count; each++) {
            Span span =
                clipped(axis, *each, box->first[a + 1], box->first[a + 1] + box->count[a + 1]);
            if (span.outputs <= 0 || !span.taps)
                continue;
            first = min(first, span.in);
            stop = max(stop, span.in + (span.outputs - 1) * axis->in_step +
                                 (span.taps - 1) * axis->tap_in_step + 1);
        }
        inputs.first[a + 1] = first = max(first, 0); /* A span may reach into the padding. */
        inputs.count[a + 1] = max(0, min(stop, axis->in_size) - first);
    }
    return inputs;
}

typedef struct {
    const Window *window;
    const Box *box;
    RegionVisitor *visit;
    const void *job;
    Region region;
} Walk;

/* Visits each span of axis `a`. `in`, `out` and `tap` are the flat indices over the outer axes. */
static void walk_axis(Walk *walk, int a, int64_t in, int64_t out, int64_t tap) {
    const Axis *axis = &walk->window->axes[a];
    int64_t first = walk->box->first[a + 1], stop = first + walk->box->count[a + 1];
    Region *region = &walk->region;
    for (int64_t i = 0; i < axis->span_count; i++) {
        Span span = clipped(axis, axis->spans[i], first, stop);
        if (span.outputs <= 0)
            continue;
        region->corner[a + 1] = span.out - first;
        region->pixels[a + 1].count = span.outputs;
        region->taps[a].count = span.taps;
        region->in = in * axis->in_size + span.in;
        region->out = out * axis->out_size + span.out;
        region->tap = tap * axis->kernel + span.tap;
        if (a == 2)
            walk->visit(walk->job, region);
        else
            walk_axis(walk, a + 1, region->in, region->out, region->tap);
    }
}

void for_each_region(const Window *window, const Box *box, RegionVisitor *visit, const void *job) {
    Walk walk = {.window = window, .box = box, .visit = visit, .job = job};
    int64_t in = 1, out = 1, tap = 1;
    for (int a = 2; a >= 0; a--) {
        const Axis *axis = &window->axes[a];
        walk.region.pixels[a + 1] = (Loop){0, axis->in_step * in, axis->out_step * out};
        walk.region.taps[a] = (Loop){0, axis->tap_in_step * in, axis->tap_step * tap};
        in *= axis->in_size;
        out *= axis->out_size;
        tap *= axis->kernel;
    }
    walk.region.pixels[0] = (Loop){box->count[0], in * window->planes, out * window->planes};
    walk_axis(&walk, 0, box->first[0] * window->planes, box->first[0] * window->planes, 0);
}

void coalesce_loops(Loop *loops, int count) {
    int kept = count - 1;
    for (int i = count - 2; i >= 0; i--) {
        Loop outer = loops[i], *inner = &loops[kept];
        loops[i].count = 1;
        if (outer.count == 1)
            continue;
        if (inner->count == 1)
            *inner = outer;
        else if (outer.in_step == inner->count * inner->in_step &&
                 outer.out_step == inner->count * inner->out_step)
            inner->count *= outer.count;
        else
            loops[--kept] = outer;
    }
}
