/* The Python interface of scaled dot-product attention. */
#pragma once

#include <stdint.h>

#include "common/api.h"
#include "matmul/api.h"

/* A tensor with a row for each query or key of each head. The rows are contiguous. */
typedef struct {
    void *data;
    Type type;
    int64_t image_step, head_step, row_step;
} Heads;

/* dst = softmax(scale * query * key^T + mask) * value
 *
 * The `group` query heads that share a key head are stacked, query by query, into the rows of one
 * problem. So a key is read once for all of them. A task takes `task_blocks` blocks of `block_rows`
 * such rows, and goes through one of `key_parts` ranges of the keys, `block_keys` at a time. */
typedef struct {
    int threads;
    int64_t images, key_heads, group, queries, keys, depth, value_depth;
    float scale;
    Heads query, key, value, dst;
    Heads mask; /* `data` is NULL if there is none; a step is 0 where it broadcasts */
    /* Query i sees the keys up to i + `causal_offset`. Without a causal mask it is `keys`. */
    int64_t causal_offset;
    /* The logarithm of each row's sum of exponentials, as [image][key head][row], or NULL. */
    float *log_sums;
    /* FLOATS, or for the forward pass BF16_PAIRS if query, key and value are bf16 with even steps.
     */
    ProductKind products;
    int64_t block_rows, block_keys, task_blocks, key_parts;
    PerThread scratch;
    PerThread stages; /* [block_keys][depth] and [block_keys][value_depth], in whole vectors */
    float *partials;  /* [block][key part][block_rows][value_depth + 2], for several key parts */
} Attention;

enum { MAX_TASK_BLOCKS = 8, MAX_BLOCK_KEYS = 256 };

/* Scratch: task_blocks * (depth + value_depth) + 2 * block_keys rows as wide as the register tile.
 */
void attention_run(const Attention *attention);

/* For a block of at most MAX_DECODED_ROWS rows, as when text is generated. `value_depth` and
 * `block_keys` must be multiples of the vector width. A task is one block, and needs no stages. The
 * scratch is as above. */
enum { MAX_DECODED_ROWS = 8 };
void decoding_run(const Attention *attention);

/* `forward` has the dst and the log_sums of a forward pass. The gradients of the keys and of the
 * values are the weights and the bias of `totals`, each as [image][key head][key][channel]. Each of
 * its parts takes every `parts`-th block of rows. If there is one part and they are not f32,
 * `totals` instead has one key head for each thread, which is then converted to `diff_key` and
 * `diff_value`.
 *
 * Scratch: (3 * depth + 2 * value_depth + 2 * block_keys) rows as wide as the register tile, with
 * both depths rounded up to whole vectors. */
typedef struct {
    Attention forward;
    Heads diff_dst, diff_query;
    Totals totals;
    Target diff_key, diff_value;
} AttentionGradients;

void attention_gradients_run(const AttentionGradients *job);
