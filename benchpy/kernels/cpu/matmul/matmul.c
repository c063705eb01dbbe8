/* The f32 matrix product. a and c are row-major, and b is row-major or already packed in panels.
 * The depth must be at least 1.
 *
 * A task is one block of c. The depth is split into chunks, so that the current and the next chunk
 * of a panel of b stay in L2 while the rows of a pass over them. */
#include "matmul.h"

#include "common/epilogue.h"
#include "common/parallel.h"
#include "product.h"

int64_t block_count(const Matmul *matmul) {
    return ceil_div(matmul->rows, matmul->task_rows) *
           ceil_div(matmul->columns, matmul->panel_width);
}

/* The panel index varies fastest, so that a thread's rows of a stay in its cache. */
Block block_at(const Matmul *matmul, int64_t number) {
    int64_t panels = ceil_div(matmul->columns, matmul->panel_width);
    int64_t row = number / panels * matmul->task_rows,
            column = number % panels * matmul->panel_width;
    return (Block){row, min(matmul->task_rows, matmul->rows - row), column,
                   (int)min(matmul->panel_width, matmul->columns - column)};
}

static void pack(const float *b, int64_t row_step, int64_t rows, int columns, float *packed,
                 int64_t width) {
    for (int64_t row = 0; row < rows; row++) {
        for (int i = 0; i < columns; i += LANES) {
            prefetch(b, (row + 16) * row_step + i);
            store(packed + row * width + i,
                  load_partial(b + row * row_step + i, (int)min(LANES, columns - i)));
        }
    }
}

void multiply_block(const Matmul *matmul, Block block, int next_panel, int thread) {
    int64_t width = matmul->panel_width;
    for (int64_t part = 0; part < matmul->parts; part++) {
        for (int64_t k = 0; k < matmul->depth; k += matmul->depth_chunk) {
            int64_t depth = min(matmul->depth_chunk, matmul->depth - k);
            int64_t here = part * matmul->b_part_step + k * matmul->b_row_step;
            int64_t next = k + depth < matmul->depth  ? here + depth * matmul->b_row_step
                           : part + 1 < matmul->parts ? (part + 1) * matmul->b_part_step
                                                      : next_panel * matmul->b_panel_step;
            int64_t column = part * matmul->columns + block.first_column;
            const float *b = matmul->b + block.first_column / width * matmul->b_panel_step;
            Product product = {
                .rows = block.rows,
                .depth = depth,
                .columns = block.columns,
                .accumulates = matmul->accumulates || k > 0,
                .a = matmul->a + block.first_row * matmul->a_row_step + k,
                .b = b + here,
                .bias = matmul->bias && !k ? matmul->bias + column : NULL,
                .row_bias = matmul->row_bias && !k ? matmul->row_bias + block.first_row : NULL,
                .c = matmul->c + block.first_row * matmul->c_row_step + column,
                .a_pitch = matmul->a_row_step,
                .b_pitch = matmul->packed ? width : matmul->b_row_step,
                .c_pitch = matmul->c_row_step};
            if (matmul->packed) {
                float *packed = matmul->packed + thread * matmul->depth_chunk * width;
                pack(product.b, matmul->b_row_step, depth, block.columns, packed, width);
                product.b = packed;
            } else if (block.rows > TILE_ROWS) {
                product.next_b = (PrefetchRange){b + next, depth * width};
            }
            multiply_panel(&product);
        }
    }
}

static void run_task(const void *job, int64_t task, int thread) {
    Matmul matmul = *(const Matmul *)job;
    int64_t blocks = block_count(&matmul);
    matmul.b += task / blocks * matmul.b_batch_step;
    matmul.c += task / blocks * matmul.c_batch_step;
    Block block = block_at(&matmul, task % blocks);
    multiply_block(&matmul, block, 1, thread);
    int64_t corner = block.first_row * matmul.c_row_step + block.first_column;
    if (matmul.epilogue.dst)
        apply_epilogue_strided(&matmul.epilogue, matmul.c + corner, corner, block.rows,
                               matmul.c_row_step, block.first_column, block.columns);
}

void matmul_run(const Matmul *matmul) {
    prepare_epilogue(&matmul->epilogue);
    parallel_for(matmul->threads, matmul->batch * block_count(matmul), run_task, matmul);
}
