/* Reading a panel of b that has any type, and scales and zero points for groups of its rows. */
#pragma once

#include "common/rare_types.h"
#include "product.h"

#define PANEL_FLOATS (TILE_VECTORS * LANES)
#define ROWS_PER_DWORD 8

/* Some rows of one panel of b. With 4 bits, they start with a dword. */
typedef struct {
    const void *first;
    int64_t first_row, rows, first_column;
    int columns;
} Chunk;

/* The unit of b's steps. */
INLINE int step_bytes(Type type) { return has_4_bits(type) ? 4 : type_bytes(type); }

/* Writes the chunk's real values as rows of `panel_width` floats. */
void copy_chunk(const Matmul *matmul, const Chunk *chunk, float *to);

/* Does the product with the chunk as its b. The panel must be as wide as the register tile, and
 * readable in full. With 4 bits, each group must start with a dword. */
void stream_chunk(const Matmul *matmul, const Chunk *chunk, const Product *product);
