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

/* A reorder is split into pieces: 2D blocks that fit in L1. One side of a piece is some whole inner
 * loops, which cover `inner_size` elements, and `split_size` iterations of `split_loop`. */
typedef struct {
    CopyLoop split_loop;
    int64_t split_size, inner_size;
    const int64_t *offsets[COPY_TENSORS]; /* [split_size * inner_size] */
    int64_t pitch[COPY_TENSORS];          /* the distance between offsets; -1 if it varies */
} PieceSide;

/* A nest of loops that copies one element per iteration. A line is a row of a piece, and is
 * contiguous in the output if any loop is. */
typedef struct {
    int threads, streams;
    Type in_type, out_type;
    PieceSide along, across; /* the elements of a line, and the lines of a piece */
    int loop_count;
    const CopyLoop *loops;
    int64_t task_pieces;
    /* Zeros that follow each line in the output. Lines must then be contiguous there, and have no
     * arithmetic. */
    int64_t padding;
    int across_first;         /* consecutive pieces advance on `across`, not on `along` */
    void *data[COPY_TENSORS]; /* NULL if absent; without an input, zeros are written */
    int adds_dst, rounds_down;
    float sum_scale, sum_zero_point;
} Reorder;

/* The limit on the size of a piece, with its lines rounded up to whole vectors. */
enum { MAX_PIECE_ELEMENTS = 8192 };

void reorder_run(const Reorder *reorder);

/* Packs or unpacks `count` bytes of two 4-bit values each. The first value is the low half. */
typedef struct {
    int threads, packs;
    int64_t count;
    uint8_t *packed, *unpacked;
} Nibbles;

void nibbles_run(const Nibbles *job);

/* ---- Concatenation and shuffle ---- */

/* One source's part of each output row: the bytes [first, stop). It must not be empty. */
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

/* One load of `length` input channels. Here and below, offsets count from a pixel's first
 * channel. */
typedef struct {
    int64_t offset, length;
} SourceLoad;

/* One vector of output channels, which is assembled from `load_count` loads. */
typedef struct {
    int64_t offset, length, load_count;
} OutputVector;

typedef struct {
    int threads, element_bytes;
    int64_t images, image_step, pixels, pixel_step, task_pixels, ahead;
    int64_t vector_count;
    const OutputVector *vectors;
    const SourceLoad *loads;     /* the loads of all vectors, in order */
    const int32_t *permutations; /* [load][lane]: the loaded lane that goes to this lane, or -1 */
    const char *in;
    char *out;
} Shuffle;

void shuffle_run(const Shuffle *shuffle);
