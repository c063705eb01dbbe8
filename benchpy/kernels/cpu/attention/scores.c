/* Scores are computed transposed, as keys times queries. Keys and values are then read where they
 * lie, and a softmax runs down the lanes without any sums across them. */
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
    return (Matrix){tensor.data + rows->image * tensor.image_step, -1, offsets, TYPE_F32};
}

void load_transposed(Heads tensor, const Rows *rows, int64_t channels, float factor, float *to) {
    int64_t offsets[WIDTH];
    transpose(rows_in(tensor, rows, offsets), matrix_of(to, WIDTH), rows->rows, channels, false);
    for (int i = 0; i < rows->rows; i += LANES) {
        Ints is_used = lane_numbers() + i < rows->rows;
        for (float *lanes = to + i; lanes < to + channels * WIDTH; lanes += WIDTH)
            store(lanes, (Vec)(is_used & (Ints)(load(lanes) * factor)));
    }
}

void load_rows(Heads tensor, const Rows *rows, int64_t channels, float factor, float *to,
               int64_t pitch) {
    int64_t offsets[WIDTH];
    Matrix from = rows_in(tensor, rows, offsets);
    for (int r = 0; r < rows->rows; r++) {
        for (int64_t c = 0; c < channels; c += LANES) {
            Vec values =
                load_partial((float *)from.data + offsets[r] + c, (int)min(LANES, channels - c));
            store(to + r * pitch + c, values * factor);
        }
    }
}

static bool hides_all(const float *mask, int64_t count) {
    for (int64_t i = 0; i < count; i += LANES) {
        Vec values = load_masked(mask, i, lane_numbers() < (int)min(LANES, count - i), -INFINITY);
        if (any_nan((Vec)(values != -INFINITY)))
            return false;
    }
    return true;
}

bool compute_scores(const Attention *job, const Rows *rows, const float *queries, int64_t first_key,
                    int64_t keys, float *scores) {
    Product product = {.rows = keys,
                       .depth = job->depth,
                       .columns = (int)ceil_div(rows->rows, LANES) * LANES,
                       .a = key_row(job->key, rows, first_key),
                       .b = queries,
                       .c = scores,
                       .a_pitch = job->key.row_step,
                       .b_pitch = WIDTH,
                       .c_pitch = WIDTH};
    if (job->value.row_step == job->value_depth)
        product.next_b =
            (PrefetchRange){key_row(job->value, rows, first_key), keys * job->value_depth};
    if (first_key == 0)
        product.next_a = block_ahead(job, job->dst, rows, 0, job->value_depth);
    if (job->mask.data) {
        int64_t offsets[WIDTH];
        Matrix mask = rows_in(job->mask, rows, offsets);
        mask.data = (float *)mask.data + first_key;
        int distinct = job->mask.head_step || job->mask.row_step ? rows->rows : 1, hidden = 0;
        while (hidden < distinct && hides_all((float *)mask.data + offsets[hidden], keys))
            hidden++;
        if (hidden == distinct)
            return false;
        product.accumulates = distinct > 1;
        if (product.accumulates)
            transpose(mask, matrix_of(scores, WIDTH), rows->rows, keys, false);
        else
            product.row_bias = (float *)mask.data + offsets[0];
    }
    multiply_panel(&product);
    for (int64_t key = max(first_key, rows->last_keys[0] + 1); key < first_key + keys; key++) {
        for (int i = 0; i < rows->rows; i += LANES) {
            float *lanes = scores + (key - first_key) * WIDTH + i;
            Ints is_hidden = (Ints)load((const float *)rows->last_keys + i) < (int32_t)key;
            store(lanes, (Vec)blend(is_hidden, (Ints)splat(-INFINITY), (Ints)load(lanes)));
        }
    }
    return true;
}
