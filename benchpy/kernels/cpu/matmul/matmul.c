/* The matrix product, in any types; see `Matmul`.
 *
 * A task is one block of c. Its depth is split into chunks that stay in L2. For each chunk, it
 * converts its rows of a, and then strip by strip its columns of b, unless the micro-kernel takes
 * them as they lie. The last chunk's sums go through the epilogue while they are in L1. */
#include "matmul.h"

#include "common/epilogue.h"
#include "common/parallel.h"
#include "common/partials.h"
#include "packing.h"
#include "tile_bytes.h"

/* The sums of this many rows of a panel go through the epilogue together. */
#define EPILOGUE_ROWS (4 * TILE_ROWS)
/* A single tile of rows waits for b, and prefetches it this far ahead. In f32 that gains nothing
 * from memory, and loses a tenth from the cache. */
#define STREAM_FLOATS 1024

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

/* If the rows of a follow one another, each tile prefetches those of the tile after the next. */
static PrefetchRange later_rows(const Product *product, int64_t dwords) {
    if (product->a_pitch != dwords || product->rows <= 2 * TILE_ROWS)
        return (PrefetchRange){0};
    return (PrefetchRange){product->a + 2 * TILE_ROWS * dwords, product->rows * dwords};
}

static void multiply_tiles(const Piece *piece) {
    Product product = piece->product;
    product.depth = ceil_div(product.depth, terms_per_dword(product.products));
    if (product.products == FLOATS && piece->b_type != TYPE_F32) {
        product.products = floats_by(piece->b_type);
        product.b_pitch /= 2;
    }
    product.next_a = later_rows(&product, product.depth);
    multiply_panel(&product);
}

static void (*const micro_kernels[])(const Piece *piece) = {
    [TILE] = multiply_tiles,    [STREAMED] = multiply_streamed, [GROUPED] = multiply_grouped,
    [DOTTED] = multiply_dotted, [SWEPT] = multiply_swept,       [OUTER] = multiply_outer};

/* One task's share of the work, and where its sums go. */
typedef struct {
    const Matmul *matmul;
    Block block;
    int64_t first_term, stop_term;
    float *sums; /* of the block's first row and column; NULL if they need not be kept */
    int64_t sums_pitch;
    bool finishes; /* the sums are complete after `stop_term` */
    int64_t dst_offset;
    int next_panel, thread;
} Share;

static void finish_rows(const Share *share, const Product *product, int64_t row, int64_t column) {
    const Matmul *matmul = share->matmul;
    int64_t offsets[EPILOGUE_ROWS], pitch = matmul->c_row_step;
    for (int r = 0; r < product->rows; r++)
        offsets[r] = share->dst_offset + (row + r) * pitch + column;
    apply_epilogue(&matmul->epilogue,
                   &(SumBlock){product->c, product->c_pitch, offsets, (int)product->rows, column,
                               product->columns,
                               matmul->kernel == TILE ? EPILOGUE_ROWS * pitch : 0});
}

static void multiply_and_finish(const Share *share, Piece piece, int64_t column) {
    _Alignas(64) float sums[EPILOGUE_ROWS][PANEL_FLOATS];
    Product *product = &piece.product;
    int64_t rows = product->rows;
    if (!share->sums)
        product->c = sums[0], product->c_pitch = PANEL_FLOATS;
    product->next_b.count =
        ceil_div(product->next_b.count * EPILOGUE_ROWS, max(rows, EPILOGUE_ROWS));
    for (int64_t row = 0; row < rows; row += EPILOGUE_ROWS) {
        product->rows = min(EPILOGUE_ROWS, rows - row);
        micro_kernels[share->matmul->kernel](&piece);
        finish_rows(share, product, share->block.first_row + row, column);
        product->a += product->rows * product->a_pitch;
        product->c += share->sums ? product->rows * product->c_pitch : 0;
        if (product->row_bias)
            product->row_bias += product->rows;
        if (product->next_b.count)
            product->next_b.first += product->next_b.count;
        if (piece.groups.a_sums) {
            piece.groups.a_sums += product->rows * piece.groups.a_pitch;
            piece.groups.a_scales += product->rows * piece.groups.a_pitch;
        }
    }
}

/* The sums start from minus the product of a's zero point with b. */
static void start_from_zero_point(const Matmul *matmul, Piece *piece, float *correction) {
    Piece alone = *piece;
    alone.product = (Product){.rows = 1,
                              .depth = piece->product.depth,
                              .columns = (int)ceil_div(piece->product.columns, LANES) * LANES,
                              .products = matmul->products,
                              .a = matmul->a_zero_points,
                              .b = piece->product.b,
                              .c = correction,
                              .b_pitch = piece->product.b_pitch};
    multiply_tiles(&alone);
    for (int i = 0; i < alone.product.columns; i += LANES)
        store(correction + i, (Vec)(0 - (Bits)load(correction + i)));
    piece->product.bias = correction;
}

/* The packed chunk that this thread is likely to need after the one at this place. */
static PrefetchRange next_chunk(const Share *share, int64_t part, Slice slice, int64_t column) {
    const Matmul *matmul = share->matmul;
    const Factor *b = &matmul->b;
    int64_t width = matmul->panel_width, chunk = slice.first_term / matmul->depth_chunk;
    int64_t dwords = slice.terms * width * type_bits(b->type) / 32;
    int64_t panel = column / width + 1, first_panel = share->block.first_column / width;
    if (panel * width >= share->block.first_column + share->block.columns) {
        panel = first_panel;
        if (++part == matmul->parts)
            part = 0, chunk++;
        if (chunk * matmul->depth_chunk >= share->stop_term)
            chunk = 0, panel += share->next_panel * matmul->task_panels;
    }
    int64_t at = part * b->part_step + panel * b->panel_step + chunk * b->chunk_step;
    return (PrefetchRange){
        (const float *)((uintptr_t)b->data + (uintptr_t)(at * type_bits(b->type) / 8)), dwords};
}

/* `piece` has the chunk's a. */
static void multiply_strip(const Share *share, Piece piece, int64_t part, Slice slice) {
    const Matmul *matmul = share->matmul;
    _Alignas(64) float correction[PANEL_FLOATS];
    Strip strip = pack_b(matmul, part, slice, share->thread, &piece.groups);
    bool is_last = share->finishes && slice.first_term + slice.terms == share->stop_term;
    bool runs_epilogue = is_last && matmul->epilogue.dst && !matmul->is_flat;
    bool prefetches = matmul->b.is_packed && matmul->kernel == TILE;
    Product *product = &piece.product;
    bool rounds = runs_epilogue && !product->accumulates && matmul->kernel == TILE &&
                  matmul->products == BF16_PAIRS && !matmul->epilogue.has_arithmetic &&
                  stores_from_registers(&matmul->epilogue, BF16_PAIRS);
    piece.b_type = strip.type;
    product->b_pitch = strip.pitch;
    product->converts = is_last && matmul->converts_sums;
    for (int64_t c = 0; c < slice.lines; c += matmul->panel_width, strip.data += strip.panel_step) {
        int64_t column = slice.first_line + c, in_all_parts = part * matmul->columns + column;
        product->columns = (int)min(matmul->panel_width, slice.lines - c);
        product->b = (const float *)strip.data;
        product->bias = matmul->bias && !slice.first_term ? matmul->bias + in_all_parts : NULL;
        if (share->sums)
            product->c = share->sums + in_all_parts - share->block.first_column;
        if (prefetches)
            product->next_b = next_chunk(share, part, slice, column);
        if (prefetches && share->block.rows <= TILE_ROWS && strip.type == matmul->b.type)
            product->next_b = (PrefetchRange){product->b + STREAM_FLOATS,
                                              strip.type == TYPE_F32 ? 0 : product->next_b.count};
        if (matmul->a_zero_points)
            start_from_zero_point(matmul, &piece, correction);
        if (rounds) {
            product->rounded_pitch = matmul->c_row_step;
            product->rounded = (uint16_t *)matmul->epilogue.dst + share->dst_offset +
                               share->block.first_row * matmul->c_row_step + column;
        }
        if (runs_epilogue && !rounds)
            multiply_and_finish(share, piece, column);
        else
            micro_kernels[matmul->kernel](&piece);
        if (piece.groups.b_scales)
            piece.groups.b_scales += matmul->panel_width;
        if (piece.groups.b_zero_points)
            piece.groups.b_zero_points += matmul->panel_width;
    }
}

static void multiply_share(const Share *share) {
    const Matmul *matmul = share->matmul;
    Block block = share->block;
    int64_t k = share->first_term, strip = matmul->strip_panels * matmul->panel_width;
    do { /* A depth of 0 still writes c. */
        int64_t terms = min(matmul->depth_chunk, share->stop_term - k);
        Piece piece = {
            .product = {.rows = block.rows,
                        .depth = terms,
                        .products = matmul->products,
                        .accumulates =
                            k > share->first_term || (matmul->accumulates && share->finishes),
                        .row_bias =
                            matmul->row_bias && !k ? matmul->row_bias + block.first_row : NULL,
                        .c_pitch = share->sums_pitch},
            .scratch = matmul->kernel == SWEPT ? own(matmul->b_converted, share->thread) : NULL};
        pack_a(matmul, (Slice){block.first_row, block.rows, k, terms}, share->thread, &piece);
        for (int64_t part = 0; part < matmul->parts; part++)
            for (int64_t c = 0; c < block.columns; c += strip)
                multiply_strip(
                    share, piece, part,
                    (Slice){block.first_column + c, min(strip, block.columns - c), k, terms});
        k += terms;
    } while (k < share->stop_term);
    int64_t count = block.rows * block.columns;
    if (matmul->is_flat)
        apply_epilogue_strided(&matmul->epilogue, share->sums,
                               share->dst_offset + block.first_row * block.columns, 1, count, 0,
                               count);
}

/* All of a block's depth. */
static Share whole_share(const Matmul *matmul, Block block, int64_t dst_offset, int thread) {
    Share share = {matmul, block, 0, matmul->depth, NULL, 0, true, dst_offset, 1, thread};
    if (matmul->c) {
        share.sums_pitch = matmul->c_row_step;
        share.sums =
            matmul->c + dst_offset + block.first_row * share.sums_pitch + block.first_column;
    } else if (matmul->sums.data) {
        share.sums_pitch = matmul->sums_pitch;
        share.sums = own(matmul->sums, thread);
    }
    return share;
}

void multiply_block(const Matmul *matmul, Block block, int next_panel, int thread) {
    Share share = whole_share(matmul, block, 0, thread);
    share.next_panel = next_panel;
    multiply_share(&share);
}

/* Only the data of b has 4-bit values two to a byte. */
static void advance(Factor *factor, FactorOffsets offsets, bool is_b) {
    factor->data = is_b ? element_at(factor->data, factor->type, offsets.data)
                        : source_at((Source){factor->data, factor->type}, offsets.data).data;
    GroupedValues *scales = &factor->scales, *zero_points = &factor->zero_points;
    if (scales->data)
        scales->data = source_at((Source){scales->data, scales->type}, offsets.scales).data;
    if (zero_points->data)
        zero_points->data =
            source_at((Source){zero_points->data, zero_points->type}, offsets.zero_points).data;
}

/* A row counts through the whole batch. */
static float *partial_row(const Matmul *matmul, int64_t depth_part, int64_t row) {
    int64_t rows = matmul->batch * matmul->rows;
    return matmul->partials + (depth_part * rows + row) * matmul->parts * matmul->columns;
}

static void run_task(const void *job, int64_t task, int thread) {
    const Matmul *matmul = job;
    Matmul advanced;
    int64_t blocks = block_count(matmul), depth_part = task / blocks % matmul->depth_parts;
    int64_t number = task / blocks / matmul->depth_parts, dst_offset = 0;
    Block block = block_at(matmul, task % blocks);
    if (matmul->batch_offsets) {
        const BatchOffsets *offsets = &matmul->batch_offsets[number];
        if (offsets->own_rows)
            block.rows = min(block.rows, offsets->own_rows - block.first_row);
        if (block.rows <= 0)
            return;
        advanced = *matmul;
        advance(&advanced.a, offsets->a, false);
        advance(&advanced.b, offsets->b, true);
        if (advanced.bias)
            advanced.bias += offsets->bias;
        dst_offset = offsets->c;
        matmul = &advanced;
    }
    Share share = whole_share(matmul, block, dst_offset, thread);
    if (matmul->depth_parts > 1) {
        int64_t chunk = matmul->depth_chunk, chunks = ceil_div(matmul->depth, chunk);
        share.first_term = part_start(chunks, matmul->depth_parts, depth_part) * chunk;
        share.stop_term =
            min(part_start(chunks, matmul->depth_parts, depth_part + 1) * chunk, matmul->depth);
        share.sums =
            partial_row(matmul, depth_part, number * matmul->rows + share.block.first_row) +
            share.block.first_column;
        share.sums_pitch = matmul->parts * matmul->columns;
        share.finishes = false;
    }
    multiply_share(&share);
}

/* Adds up the depth parts of one row, always in the same order. */
static void add_up_row(const void *job, int64_t row, int thread) {
    (void)thread;
    const Matmul *matmul = job;
    int64_t columns = matmul->parts * matmul->columns,
            offset = row % matmul->rows * matmul->c_row_step;
    offset += matmul->batch_offsets ? matmul->batch_offsets[row / matmul->rows].c : 0;
    float *sums = partial_row(matmul, 0, row);
    bool are_integers = has_integer_sums(matmul->products) && matmul->kernel != GROUPED;
    for (int64_t part = 1; part < matmul->depth_parts; part++)
        add_part(sums, partial_row(matmul, part, row), columns, are_integers);
    if (matmul->epilogue.dst)
        apply_epilogue_strided(&matmul->epilogue, sums, offset, 1, columns, 0, columns);
    else if (matmul->accumulates)
        add_part(matmul->c + offset, sums, columns, false);
    else
        convert_to_floats((Source){sums, matmul->converts_sums ? TYPE_S32 : TYPE_F32}, columns,
                          matmul->c + offset);
}

void matmul_run(const Matmul *matmul) {
    prepare_epilogue(&matmul->epilogue);
    parallel_for(matmul->threads, matmul->batch * matmul->depth_parts * block_count(matmul),
                 run_task, matmul);
    if (matmul->depth_parts > 1)
        parallel_for(matmul->threads, matmul->batch * matmul->rows, add_up_row, matmul);
}
