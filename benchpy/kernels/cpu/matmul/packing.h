/* Converts blocks of the two factors to what a micro-kernel takes, in a thread's scratch memory. */
#pragma once

#include "micro_kernels.h"

/* After a strip of so few rows of a plain b, the one to its right is prefetched, and otherwise the
 * rows below. */
#define FEW_TERMS 128

/* Some lines of a factor, over one chunk of the depth. */
typedef struct {
    int64_t first_line, lines, first_term, terms;
} Slice;

/* The address of an element, which for 4 bits must be the first of a byte. */
INLINE const char *element_at(const void *data, Type type, int64_t offset) {
    return (const char *)data + offset * type_bits(type) / 8;
}

/* Sets the piece's a, and the part of its groups that belongs to a. */
void pack_a(const Matmul *matmul, Slice slice, int thread, Piece *piece);

/* Panels of a chunk of b. `pitch` is that of a Product, and `panel_step` counts bytes. */
typedef struct {
    const char *data;
    Type type;
    int64_t pitch, panel_step;
} Strip;

/* Returns the panels of a slice that starts with a panel, and sets the part of the groups that
 * belongs to b. */
Strip pack_b(const Matmul *matmul, int64_t part, Slice slice, int thread, Groups *groups);

/* A plain matrix whose rows are terms, with steps as in `Factor`. */
typedef struct {
    const void *data;
    Type type;
    int64_t terms, columns, term_step, column_step;
} Plain;

/* Packs it in panels that are `panel_step` floats apart, with as many terms to a dword as fit. The
 * columns are padded to whole vectors, with any values. */
void arrange_in_dwords(Plain matrix, int64_t width, int64_t panel_step, float *to);
