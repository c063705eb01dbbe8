/* The matrix product. a and c are row-major, and b is plain or already packed in panels.
 *
 * A task is one block of c. The depth is split into chunks, so that the current and the next chunk
 * of a panel of b stay in L2 while the rows of a pass over them. With few rows and a row-major b, a
 * block is instead many panels wide and a chunk is short, so that b is read along its rows. */
#include "matmul.h"

#include "common/epilogue.h"
#include "common/parallel.h"
#include "dots.h"
#include "outer.h"
#include "panels.h"
#include "sweeps.h"

/* The integer sums of this many rows go through the epilogue together. */
#define INTEGER_ROWS (4 * TILE_ROWS)

static int64_t task_columns(const Matmul *matmul) {
    return matmul->task_panels * matmul->panel_width;
}

int64_t block_count(const Matmul *matmul) {
    return ceil_div(matmul->rows, matmul->task_rows) *
           ceil_div(matmul->columns, task_columns(matmul));
}

/* The columns vary fastest, so that a thread's rows of a stay in its cache. */
Block block_at(const Matmul *matmul, int64_t number) {
    int64_t width = task_columns(matmul), across = ceil_div(matmul->columns, width);
    int64_t row = number / across * matmul->task_rows, column = number % across * width;
    return (Block){row, min(matmul->task_rows, matmul->rows - row), column,
                   (int)min(width, matmul->columns - column)};
}

/* The product of a block's rows with one chunk. It still lacks b. */
static Product product_for(const Matmul *matmul, Block block, int64_t part, const Chunk *chunk) {
    int64_t column = part * matmul->columns + chunk->first_column;
    bool is_first = !chunk->first_row;
    return (Product){.rows = block.rows,
                     .depth = chunk->rows,
                     .columns = chunk->columns,
                     .accumulates = matmul->accumulates || !is_first,
                     .a = matmul->a + block.first_row * matmul->a_row_step + chunk->first_row,
                     .bias = matmul->bias && is_first ? matmul->bias + column : NULL,
                     .row_bias =
                         matmul->row_bias && is_first ? matmul->row_bias + block.first_row : NULL,
                     .c = matmul->c + block.first_row * matmul->c_row_step + column,
                     .a_pitch = matmul->a_row_step,
                     .c_pitch = matmul->c_row_step};
}

/* The offset in b from a chunk to the one that this thread is likely to need next. */
static int64_t to_next_chunk(const Matmul *matmul, Block block, int64_t part, const Chunk *chunk,
                             int next_panel) {
    int64_t columns_before = chunk->first_column - block.first_column;
    if (columns_before + chunk->columns < block.columns)
        return matmul->b_panel_step;
    if (chunk->first_row + chunk->rows < matmul->depth)
        return chunk->rows * matmul->b_row_step -
               columns_before / matmul->panel_width * matmul->b_panel_step;
    int64_t onwards = part + 1 < matmul->parts
                          ? matmul->b_part_step
                          : next_panel * matmul->b_panel_step - part * matmul->b_part_step;
    return onwards - chunk->first_row * matmul->b_row_step;
}

/* If the rows of a follow one another, each tile prefetches those of the tile after the next. */
static PrefetchRange later_rows(const Product *product) {
    int64_t skipped = 2 * TILE_ROWS * product->depth;
    if (product->a_pitch != product->depth || product->rows <= 2 * TILE_ROWS)
        return (PrefetchRange){0};
    return (PrefetchRange){product->a + skipped, product->rows * product->depth};
}

static void multiply_chunk(const Matmul *matmul, Block block, int64_t part, const Chunk *chunk,
                           int next_panel, int thread) {
    Product product = product_for(matmul, block, part, chunk);
    int64_t width = matmul->panel_width;
    bool is_whole = matmul->b_is_padded || chunk->columns == width;
    if (matmul->method == B_STREAMED && is_whole) {
        stream_chunk(matmul, chunk, &product);
        return;
    }
    if (matmul->method == B_IN_PLACE && (is_whole || chunk->columns % LANES == 0)) {
        product.b = chunk->first;
        product.b_pitch = matmul->b_row_step;
        if (block.rows > TILE_ROWS && product.b_pitch == width)
            product.next_b =
                (PrefetchRange){product.b + to_next_chunk(matmul, block, part, chunk, next_panel),
                                chunk->rows * width};
    } else {
        float *copy = matmul->copies + thread * matmul->depth_chunk * width;
        copy_chunk(matmul, chunk, copy);
        product.b = copy;
        product.b_pitch = width;
    }
    product.next_a = later_rows(&product);
    multiply_panel(&product);
}

void multiply_block(const Matmul *matmul, Block block, int next_panel, int thread) {
    int64_t width = matmul->panel_width, stop = block.first_column + block.columns;
    int64_t first_panel = block.first_column / width;
    for (int64_t part = 0; part < matmul->parts; part++) {
        /* A depth of 0 still writes c. */
        for (int64_t k = 0; k < max(1, matmul->depth); k += matmul->depth_chunk) {
            int64_t row = has_4_bits(matmul->b_type) ? k / ROWS_PER_DWORD : k;
            for (int64_t panel = first_panel; panel * width < stop; panel++) {
                int64_t offset = part * matmul->b_part_step + panel * matmul->b_panel_step +
                                 row * matmul->b_row_step;
                Chunk chunk = {(const char *)matmul->b + offset * step_bytes(matmul->b_type), k,
                               min(matmul->depth_chunk, matmul->depth - k), panel * width,
                               (int)min(width, stop - panel * width)};
                multiply_chunk(matmul, block, part, &chunk, next_panel, thread);
            }
        }
    }
}

/* For the methods that take a block's whole part of b at once. */
static void multiply_plain_block(const Matmul *matmul, Block block, int thread) {
    bool is_dotted = matmul->method == B_DOTTED;
    int64_t offset =
        block.first_column * (is_dotted ? matmul->b_column_step : 1) * type_bytes(matmul->b_type);
    Chunk chunk = {(const char *)matmul->b + offset, 0, matmul->depth, block.first_column,
                   block.columns};
    Product product = product_for(matmul, block, 0, &chunk);
    product.b_pitch = is_dotted ? matmul->b_column_step : matmul->b_row_step;
    product.b = chunk.first;
    if (is_dotted)
        multiply_dots(&product, matmul->b_type, chunk.first);
    else if (matmul->method == B_OUTER)
        multiply_outer(&product);
    else
        multiply_sweeping(&product, matmul->b_type, chunk.first,
                          matmul->copies + thread * matmul->task_rows * task_columns(matmul));
}

/* Integer sums stay in registers over the whole depth. They are stored straight to an s32 or f32
 * dst that needs no arithmetic. Otherwise a few rows at a time go through the epilogue. */
static void multiply_integer_block(const Matmul *matmul, Block block, int64_t dst_offset) {
    _Alignas(64) float sums[INTEGER_ROWS][PANEL_FLOATS], correction[PANEL_FLOATS] = {0};
    const Epilogue *epilogue = &matmul->epilogue;
    int64_t width = matmul->panel_width, pitch = matmul->c_row_step, offsets[INTEGER_ROWS];
    const float *b = (const float *)matmul->b + block.first_column / width * matmul->b_panel_step;
    Product product = {.rows = 1,
                       .depth = matmul->depth,
                       .columns = block.columns,
                       .a = matmul->a_zero_points,
                       .b = b,
                       .c = correction,
                       .a_pitch = matmul->a_row_step,
                       .b_pitch = width};
    if (matmul->bias)
        product.bias = matmul->bias + block.first_column;
    if (matmul->a_zero_points) { /* The sums start from minus its product with b. */
        multiply_integer_panel(&product, matmul->products);
        for (int i = 0; i < block.columns; i += LANES)
            store(correction + i, (Vec)(0 - (Bits)load(correction + i)));
        product.bias = correction;
    }
    bool is_direct = (epilogue->type == TYPE_F32 ||
                      (epilogue->type == TYPE_S32 && epilogue->has_integer_sums)) &&
                     !epilogue->has_arithmetic && !epilogue->rounds_down;
    int64_t step = is_direct ? block.rows : INTEGER_ROWS, parts = ceil_div(block.rows, step);
    int64_t prefetched = block.rows > TILE_ROWS ? matmul->b_panel_step / parts : 0;
    product.converts = is_direct && epilogue->has_integer_sums && epilogue->type == TYPE_F32;
    product.c_pitch = is_direct ? pitch : PANEL_FLOATS;
    for (int64_t part = 0; part < parts; part++) {
        int64_t row = block.first_row + part * step;
        int64_t corner = dst_offset + row * pitch + block.first_column;
        product.rows = chunk_length(block.rows, step, part);
        product.a = matmul->a + row * matmul->a_row_step;
        product.c = is_direct ? (float *)epilogue->dst + corner : sums[0];
        product.next_b = (PrefetchRange){b + matmul->b_panel_step + part * prefetched, prefetched};
        product.next_a = later_rows(&product);
        multiply_integer_panel(&product, matmul->products);
        if (is_direct)
            return;
        for (int r = 0; r < product.rows; r++)
            offsets[r] = corner + r * pitch;
        apply_epilogue(epilogue, &(SumBlock){sums[0], PANEL_FLOATS, offsets, (int)product.rows,
                                             block.first_column, block.columns, step * pitch});
    }
}

static void advance(GroupedValues *values, int64_t offset) {
    if (values->data)
        values->data = (const char *)values->data + offset * type_bytes(values->type);
}

static void run_task(const void *job, int64_t task, int thread) {
    Matmul matmul = *(const Matmul *)job;
    int64_t blocks = block_count(&matmul);
    Block block = block_at(&matmul, task % blocks);
    BatchOffsets offsets =
        matmul.batch_offsets ? matmul.batch_offsets[task / blocks] : (BatchOffsets){0};
    matmul.a += offsets.a;
    matmul.b = (const char *)matmul.b + offsets.b * step_bytes(matmul.b_type);
    advance(&matmul.scales, offsets.scales);
    advance(&matmul.zero_points, offsets.zero_points);
    if (matmul.method == B_INTEGERS) {
        multiply_integer_block(&matmul, block, offsets.c);
        return;
    }
    matmul.c += offsets.c;
    if (matmul.method == B_DOTTED || matmul.method == B_SWEPT || matmul.method == B_OUTER)
        multiply_plain_block(&matmul, block, thread);
    else
        multiply_block(&matmul, block, 1, thread);
    int64_t corner = block.first_row * matmul.c_row_step + block.first_column;
    if (matmul.epilogue.dst)
        apply_epilogue_strided(&matmul.epilogue, matmul.c + corner, offsets.c + corner, block.rows,
                               matmul.c_row_step, block.first_column, block.columns);
}

void matmul_run(const Matmul *matmul) {
    prepare_epilogue(&matmul->epilogue);
    parallel_for(matmul->threads, matmul->batch * block_count(matmul), run_task, matmul);
}
