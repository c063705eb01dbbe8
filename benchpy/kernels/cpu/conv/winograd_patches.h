/* Winograd's transforms of whole tiles, between a tensor and one matrix for each point. */
#pragma once

#include "api.h"
#include "winograd_lines.h"

/* A range of tiles by a range of folded channels, in one group. */
typedef struct {
    int64_t group, first_tile, tiles, first_channel, channels;
} Block;

/* A block's transformed values, with layout [point][tile][channel]. */
typedef struct {
    float *data;
    int64_t point_step, pitch;
} Points;

INLINE Points points_of(const Matrices *matrices, int thread) {
    return (Points){matrices->data + thread * matrices->thread_step, matrices->point_step,
                    matrices->pitch};
}

/* `bias` has a value for each channel of the tensor, or is NULL; see `LineBatch`. With an
 * `epilogue`, OUTPUT_TRANSFORM writes the pixels through it. With either, `contiguous_phases` must
 * be 1 everywhere. */
void transform_block(Transform transform, const Patches *patches, Block block, Points points,
                     float *bias, const Epilogue *epilogue);

INLINE int64_t point_count(const Patches *patches) {
    return patches->axes[1].points * patches->axes[2].points;
}

INLINE int64_t tile_count(const Patches *patches) {
    const TiledAxis *axes = patches->axes;
    return patches->images * axes[0].tiles * axes[1].tiles * axes[2].tiles * patches->repeats;
}

INLINE int64_t phase_count(const Patches *patches) {
    return patches->axes[0].phases * patches->axes[1].phases * patches->axes[2].phases;
}

INLINE int64_t folded_channels(const Patches *patches) {
    return phase_count(patches) * patches->channels;
}

typedef struct {
    int64_t first, stop;
} Run;

/* Advances `run` to the next range of folded channels before `stop` that `nonzero` marks at this
 * point. Returns false if there is none. */
bool next_nonzero_run(const uint8_t *nonzero, const Patches *patches, int64_t point, int64_t stop,
                      Run *run);
