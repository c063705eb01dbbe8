/* The Python interface of reorder, concatenation and shuffle. */
#pragma once

#include <stdint.h>

#include "common/api.h"

/* ---- Reorder ---- */

/* The tensors of a reorder. */
enum { COPY_IN, COPY_OUT, SRC_SCALES, SRC_ZERO_POINTS, DST_SCALES, DST_ZERO_POINTS, COPY_TENSORS };

typedef struct {
    int64_t count, steps[COPY_TENSORS];
} CopyLoop;

/* One side of a piece: some whole loops, and `piece` turns of one more. */
typedef struct {
    CopyLoop split_loop;
    int64_t split_size, inner_size;
    const int64_t *offsets[COPY_TENSORS]; /* [piece * turn_size] */
    int64_t pitch[COPY_TENSORS];          /* between neighbouring offsets; -1 if it varies */
} PieceSide;

/* A nest of loops that copies one element per turn. Lines are contiguous in `out` if any are. */
typedef struct {
    int threads, streams;
    Type in_type, out_type;
    PieceSide along, across; /* the elements of a line, and the lines of a piece */
    int loop_count;
    const CopyLoop *loops;
    int64_t task_pieces;
    int across_first;         /* which side moves from one piece to the next */
    void *data[COPY_TENSORS]; /* NULL if absent; without an input, zeros are written */
    int adds_dst, rounds_down;
    float sum_scale, sum_zero_point;
} Reorder;

/* The elements of a piece, with each side rounded up to whole vectors. */
enum { MAX_PIECE_ELEMENTS = 8192 };

void reorder_run(const Reorder *reorder);

/* ---- Concatenation and shuffle ---- */

/* The bytes from `first` to `stop` of each row of the output; never none. */
typedef struct {
    const void *source;
    int64_t row_step, first, stop;
} JoinedRun;

typedef struct {
    int threads, streams;
    int64_t rows, task_bytes, run_count;
    const JoinedRun *runs;
    void *out;
} Join;

void join_run(const Join *join);

/* Offsets count from a pixel's first channel. */
typedef struct {
    int64_t offset, length;
} SourceLoad;

typedef struct {
    int64_t offset, length, load_count;
} OutputVector;

typedef struct {
    int threads;
    int64_t images, image_step, pixels, pixel_step, task_pixels, ahead;
    int64_t vector_count;
    const OutputVector *vectors;
    const SourceLoad *loads;     /* those of each vector in turn */
    const int32_t *permutations; /* [draw][lane]: the place in the draw of a lane's value, or -1 */
    const float *in;
    float *out;
} Shuffle;

void shuffle_run(const Shuffle *shuffle);
