/* Winograd's 2D transforms, as a vertical and a horizontal pass of winograd_lines.c. A patch is the
 * pixels of one tile. Its channels must be contiguous. */
#include "winograd_patches.h"

#include "common/epilogue.h"
#include "common/tensors.h"

/* This many channels go through both passes together, so that the intermediate stays in L1. */
#define CHUNK (LANES == 16 ? 128 : 64)
/* One extra column keeps the rows of the intermediate out of each other's cache sets. */
#define COLUMNS (MAX_POINTS + 1)

typedef struct {
    Transform transform;
    const Patches *patches;
    LineTransform *vertical, *horizontal; /* NULL for an axis of one point */
    int64_t point_step, pitch, tile_step;
    const Epilogue *epilogue;
} Plan;

/* A position in the nested loops over tiles or over folded channels, outermost index first. */
typedef struct {
    int64_t outer, axes[3], inner;
} Index;

static Index index_of(int64_t number, const int64_t sizes[3], int64_t inner_size) {
    Index index = {.inner = number % inner_size, .outer = number / inner_size};
    for (int a = 2; a >= 0 && index.outer; a--) {
        index.axes[a] = index.outer % sizes[a];
        index.outer /= sizes[a];
    }
    return index;
}

INLINE void advance(Index *index, int64_t steps, const int64_t sizes[3], int64_t inner_size) {
    for (index->inner += steps; index->inner >= inner_size; index->inner -= inner_size) {
        int a = 2;
        for (; a >= 0 && ++index->axes[a] == sizes[a]; a--)
            index->axes[a] = 0;
        index->outer += a < 0;
    }
}

/* Runs the epilogue on a patch whose output transform was written over the intermediate. */
static void apply_epilogue_to_patch(const Plan *plan, const float *patch, int64_t offset,
                                    TileExtent rows, TileExtent columns, int64_t channel,
                                    int64_t channels) {
    const TiledAxis *axes = plan->patches->axes;
    int64_t offsets[MAX_POINTS];
    for (int64_t row = rows.first; row < rows.stop; row++) {
        for (int64_t column = columns.first; column < columns.stop; column++)
            offsets[column - columns.first] = offset + row * axes[1].step + column * axes[2].step;
        apply_epilogue(plan->epilogue,
                       &(SumBlock){patch + (row * COLUMNS + columns.first) * CHUNK, CHUNK, offsets,
                                   (int)(columns.stop - columns.first), channel, channels,
                                   plan->tile_step});
    }
}

/* Converts the pixels of a patch that are inside the tensor, and prefetches the next patch's. */
INLINE void widen_as(Type type, const Plan *plan, int64_t offset, TileExtent rows,
                     TileExtent columns, int64_t channels, float *floats) {
    const TiledAxis *axes = plan->patches->axes;
    Source tensor = {plan->patches->data, fixed_type(type, plan->patches->type)};
    for (int64_t row = rows.first; row < rows.stop; row++) {
        for (int64_t column = columns.first; column < columns.stop; column++) {
            int64_t at = offset + row * axes[1].step + column * axes[2].step;
            Target to = target_of(floats + (row * COLUMNS + column) * CHUNK);
            FOR_EACH_STEP(channels, 2, {
                Vec values[2];
                prefetch_source(tensor, at + i + plan->tile_step, vectors);
                read_vectors(tensor, at + i, vectors, lanes, values);
                write_vectors(to, i, vectors, LANES, values);
            });
        }
    }
}

static void widen_patch(const Plan *plan, int64_t offset, TileExtent rows, TileExtent columns,
                        int64_t channels, float *floats) {
    WITH_CONSTANT_TYPE(min(plan->patches->type, ANY_TYPE), widen_as, plan, offset, rows, columns,
                       channels, floats);
}

/* Transforms some channels of one patch. The vertical pass skips columns that are outside the
 * tensor. */
INLINE void transform_patch(const Plan *plan, const TileExtent *const extents[3], int64_t offset,
                            float *points, int64_t channel, int64_t channels, float *bias) {
    const TiledAxis *height = &plan->patches->axes[1], *width = &plan->patches->axes[2];
    const TileExtent *rows = extents[1], *columns = extents[2];
    bool is_empty = false;
    for (int a = 0; a < 3; a++)
        is_empty |= extents[a]->first == extents[a]->stop;
    int64_t first = columns->first, stop = is_empty ? first : columns->stop;

    _Alignas(64) float intermediate[MAX_POINTS][COLUMNS][CHUNK];
    Lines patch = {intermediate[0][0], COLUMNS * CHUNK, CHUNK, 0};
    if (plan->patches->type != TYPE_F32 && !is_empty)
        widen_patch(plan, offset, *rows, *columns, channels, patch.data);
    if (plan->patches->type == TYPE_F32 && !plan->epilogue)
        patch = (Lines){(float *)plan->patches->data + offset, height->step, width->step,
                        plan->tile_step};
    LineBatch down = {
        .pixels = {patch.data + first * patch.line_step, patch.step, patch.line_step, patch.ahead},
        .points = {intermediate[0][first], COLUMNS * CHUNK, CHUNK, 0},
        .line_count = stop - first,
        .channels = channels,
        .first = rows->first,
        .stop = rows->stop};
    LineBatch across = {
        .pixels = {intermediate[0][0], CHUNK, COLUMNS * CHUNK, 0},
        .points = {points, plan->point_step, width->points * plan->point_step, plan->pitch},
        .line_count = height->points,
        .channels = channels,
        .first = first,
        .stop = stop};
    if (!plan->vertical)
        across.pixels = (Lines){patch.data, patch.line_step, 0, patch.ahead};
    LineBatch *outer = plan->vertical ? &down : &across;
    outer->bias = bias ? bias + channel : NULL;
    outer->streams = plan->patches->streams && is_aligned(patch.data);
    if (plan->vertical && plan->transform != OUTPUT_TRANSFORM)
        plan->vertical(&down);
    plan->horizontal(&across);
    if (plan->vertical && plan->transform == OUTPUT_TRANSFORM)
        plan->vertical(&down);
    if (plan->epilogue && !is_empty)
        apply_epilogue_to_patch(plan, patch.data, offset, *rows, *columns, channel, channels);
}

/* The usual distance from one tile's pixels to the next tile's. It is used only for prefetching. */
static int64_t tile_step(const Patches *patches) {
    const TiledAxis *width = &patches->axes[2];
    if (patches->repeats > 1)
        return patches->repeat_step;
    return width->extents[width->tiles > 1 ? width->phases : 0].offset - width->extents->offset;
}

void transform_block(Transform transform, const Patches *patches, Block block, Points points,
                     float *bias, const Epilogue *epilogue) {
    const TiledAxis *axes = patches->axes;
    Plan plan = {transform,
                 patches,
                 line_transform(transform, axes[1].points, axes[1].length),
                 line_transform(transform, axes[2].points, axes[2].length),
                 points.point_step,
                 points.pitch,
                 tile_step(patches),
                 epilogue};
    int64_t tiles[] = {axes[0].tiles, axes[1].tiles, axes[2].tiles};
    int64_t phases[] = {axes[0].phases, axes[1].phases, axes[2].phases};
    Index tile = index_of(block.first_tile, tiles, patches->repeats);
    Index first_phase = index_of(block.first_channel, phases, patches->channels);
    for (int64_t t = 0; t < block.tiles; t++, advance(&tile, 1, tiles, patches->repeats)) {
        Index phase = first_phase;
        for (int64_t done = 0; done < block.channels;) {
            const TileExtent *extents[3];
            int64_t offset = block.group * patches->group_step + tile.outer * patches->image_step +
                             tile.inner * patches->repeat_step + phase.inner;
            UNROLLED
            for (int a = 0; a < 3; a++) {
                extents[a] = &axes[a].extents[tile.axes[a] * phases[a] + phase.axes[a]];
                offset += extents[a]->offset;
            }
            int64_t run = extents[2]->contiguous_phases * patches->channels - phase.inner;
            int64_t channels = min(min(run, CHUNK), block.channels - done);
            transform_patch(&plan, extents, offset, points.data + t * points.pitch + done,
                            block.group * patches->channels + phase.inner, channels, bias);
            advance(&phase, channels, phases, patches->channels);
            done += channels;
        }
    }
    if (patches->streams)
        end_streaming();
}

bool next_nonzero_run(const uint8_t *nonzero, const Patches *patches, int64_t point, int64_t stop,
                      Run *run) {
    *run = (Run){run->stop, stop};
    for (int64_t phase = 0; nonzero && phase * patches->channels < run->stop; phase++) {
        int64_t first = phase * patches->channels;
        if (nonzero[point * phase_count(patches) + phase])
            continue;
        if (first > run->first)
            run->stop = first;
        else
            run->first = max(run->first, first + patches->channels);
    }
    return run->first < run->stop;
}
