/* Scores are computed transposed, as keys times queries. Keys and values are then read by rows,
 * and a softmax runs down the lanes without any sums across them. */
#include "scores.h"

void find_rows(const Attention *job, int64_t block, Rows *rows) {
    int64_t blocks = blocks_per_head(job), head = block / blocks;
    rows->image = head / job->key_heads;
    rows->key_head = head % job->key_heads;
    rows->first_row = block % blocks * job->block_rows;
    rows->rows = (int)min(job->block_rows, job->group * job->queries - rows->first_row);
    int64_t query = rows->first_row / job->group, member = rows->first_row % job->group;
    for (int r = 0; r < WIDTH; r++) {
        rows->heads[r] = rows->key_head * job->group + member;
        rows->queries[r] = query;
        rows->last_keys[r] = (int32_t)min(query + job->causal_offset, job->keys - 1);
        if (++member == job->group)
            member = 0, query++;
    }
    rows->stop_key = rows->last_keys[rows->rows - 1] + 1;
}

Matrix rows_in(Heads tensor, const Rows *rows, int64_t offsets[WIDTH]) {
    for (int r = 0; r < rows->rows; r++)
        offsets[r] = rows->heads[r] * tensor.head_step + rows->queries[r] * tensor.row_step;
    Source image = source_at((Source){tensor.data, tensor.type}, rows->image * tensor.image_step);
    return (Matrix){(void *)image.data, -1, offsets, tensor.type};
}

/* Without a factor, the lanes may be any dwords. */
INLINE void finish_lanes(const Rows *rows, int64_t channels, const float *factor, float *to) {
    for (int i = 0; i < rows->rows; i += LANES) {
        Ints is_used = lane_numbers() + i < rows->rows;
        for (float *lanes = to + i; lanes < to + channels * WIDTH; lanes += WIDTH)
            store(lanes, (Vec)(is_used & (Ints)(factor ? load(lanes) * *factor : load(lanes))));
    }
}

void load_transposed(Heads tensor, const Rows *rows, int64_t channels, float factor, float *to) {
    int64_t offsets[WIDTH];
    transpose(rows_in(tensor, rows, offsets), matrix_of(to, WIDTH), rows->rows, channels, false);
    finish_lanes(rows, channels, &factor, to);
}

/* Pairs stay exact, so their scale applies to the scores. */
void load_queries(const Attention *job, const Rows *rows, float *to) {
    if (job->products == FLOATS) {
        load_transposed(job->query, rows, job->depth, job->scale, to);
        return;
    }
    int64_t offsets[WIDTH];
    Matrix pairs = rows_in(job->query, rows, offsets);
    pairs.type = TYPE_F32;
    for (int r = 0; r < rows->rows; r++)
        offsets[r] /= 2;
    transpose(pairs, matrix_of(to, WIDTH), rows->rows, job->depth / 2, false);
    finish_lanes(rows, job->depth / 2, NULL, to);
}

void load_rows(Heads tensor, const Rows *rows, int64_t channels, float factor, float *to,
               int64_t pitch) {
    int64_t offsets[WIDTH];
    Source from = {rows_in(tensor, rows, offsets).data, tensor.type};
    for (int r = 0; r < rows->rows; r++, to += pitch) {
        const float *row = as_floats(from, offsets[r], channels, to);
        FOR_EACH_VECTOR(channels, store(to + i, load_partial(row + i, lanes) * factor));
    }
}

static const float *floats_of_keys(Heads tensor, Source first, int64_t count, int64_t channels,
                                   float *stage, int64_t *pitch) {
    *pitch = tensor.type == TYPE_F32 ? tensor.row_step : channels;
    if (*pitch == tensor.row_step)
        return as_floats(first, 0, count * channels, stage);
    for (int64_t key = 0; key < count; key++)
        convert_to_floats(source_at(first, key * tensor.row_step), channels,
                          stage + key * channels);
    return stage;
}

KeyBlock load_keys(const Attention *job, const Rows *rows, int64_t first, int64_t count,
                   int thread) {
    Source keys = key_row(job->key, rows, first), values = key_row(job->value, rows, first);
    float *key_stage = own(job->stages, thread);
    float *value_stage = key_stage + job->block_keys * padded(job->depth);
    KeyBlock block = {
        first, count, keys.data, value_stage, job->key.row_step / 2, padded(job->value_depth)};
    if (job->products == BF16_PAIRS) {
        arrange_in_dwords(
            (Plain){values.data, values.type, count, job->value_depth, job->value.row_step, 1},
            block.value_pitch, 0, value_stage);
    } else {
        block.keys = floats_of_keys(job->key, keys, count, job->depth, key_stage, &block.key_pitch);
        block.values = floats_of_keys(job->value, values, count, job->value_depth, value_stage,
                                      &block.value_pitch);
    }
    return block;
}

static bool hides_all(Source mask, int64_t count) {
    FOR_EACH_VECTOR(count, {
        if (any_nan((Vec)(first_lanes(read_vector(mask, i, lanes), lanes, -INFINITY) != -INFINITY)))
            return false;
    });
    return true;
}

/* `addends` has a value for each score, and `row_bias` one for each key. Either may be NULL. */
static void scale_scores(const Product *product, float scale, const float *addends,
                         const float *row_bias) {
    for (int64_t key = 0; key < product->rows; key++) {
        Vec bias = splat(row_bias ? row_bias[key] : 0);
        for (int64_t at = key * WIDTH; at < key * WIDTH + product->columns; at += LANES)
            store(product->c + at,
                  load(product->c + at) * scale + (addends ? load(addends + at) : bias));
    }
}

bool compute_scores(const Attention *job, const Rows *rows, const float *queries, KeyBlock keys,
                    float *scores) {
    bool are_scaled = job->products == FLOATS;
    Product product = {.rows = keys.count,
                       .depth = job->depth / terms_per_dword(job->products),
                       .columns = (int)padded(rows->rows),
                       .products = job->products,
                       .a = keys.keys,
                       .b = queries,
                       .c = scores,
                       .a_pitch = keys.key_pitch,
                       .b_pitch = WIDTH,
                       .c_pitch = WIDTH};
    /* Values that are converted have already been read. */
    int64_t first_value = keys.first + (job->value.type == TYPE_F32 ? 0 : keys.count);
    product.next_b = rows_ahead(job->value, rows, first_value, keys.count, job->value_depth);
    if (keys.first == 0)
        product.next_a = block_ahead(job, job->dst, rows, 0, job->value_depth);
    float *addends = NULL, shared_row[MAX_BLOCK_KEYS];
    const float *row_bias = NULL;
    if (job->mask.data) {
        int64_t offsets[WIDTH];
        Matrix mask = rows_in(job->mask, rows, offsets);
        Source corner = source_at((Source){mask.data, mask.type}, keys.first);
        mask.data = (void *)corner.data;
        int distinct = job->mask.head_step || job->mask.row_step ? rows->rows : 1, hidden = 0;
        while (hidden < distinct && hides_all(source_at(corner, offsets[hidden]), keys.count))
            hidden++;
        if (hidden == distinct)
            return false;
        if (distinct > 1) {
            addends = are_scaled ? scores : scores + job->block_keys * WIDTH;
            transpose(mask, matrix_of(addends, WIDTH), rows->rows, keys.count, false);
        } else {
            row_bias = as_floats(corner, offsets[0], keys.count, shared_row);
        }
    }
    product.accumulates = are_scaled && addends;
    product.row_bias = are_scaled ? row_bias : NULL;
    multiply_panel(&product);
    if (!are_scaled)
        scale_scores(&product, job->scale, addends, row_bias);
    for (int64_t key = max(keys.first, rows->last_keys[0] + 1); key < keys.first + keys.count;
         key++) {
        for (int i = 0; i < rows->rows; i += LANES) {
            float *lanes = scores + (key - keys.first) * WIDTH + i;
            Ints is_hidden = (Ints)load((const float *)rows->last_keys + i) < (int32_t)key;
            store(lanes, (Vec)blend(is_hidden, (Ints)splat(-INFINITY), (Ints)load(lanes)));
        }
    }
    return true;
}
