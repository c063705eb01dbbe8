/* The column sums of a row-major matrix: a bias gradient, or a reorder's compensation.
 *
 * Each task sums one range of rows, and the partial sums are added in a fixed order. */
#include "api.h"
#include "parallel.h"
#include "partials.h"
#include "tensors.h"

/* Rows that are added in registers before their sum goes to memory. */
#define ROWS 8

/* With few columns, LANES rows together are that many whole vectors. Returns the first row that it
 * has not added. */
INLINE int64_t add_narrow_rows(const ColumnSums *job, Source in, int64_t row, int64_t stop,
                               float *sums) {
    int64_t columns = job->totals.weights_size;
    Vec vectors[LANES] = {0};
    for (; row + ROWS * LANES <= stop; row += ROWS * LANES) {
        for (int64_t v = 0; v < columns; v++) {
            Vec sum = splat(0);
            UNROLLED
            for (int r = 0; r < ROWS; r++)
                sum += read_vector(in, (row + r * LANES) * columns + v * LANES, LANES);
            vectors[v] += sum;
        }
    }
    for (int64_t i = 0; i < columns * LANES; i++)
        sums[i % columns] += vectors[i / LANES][i % LANES];
    return row;
}

INLINE void sum_part(Type type, const ColumnSums *job, int64_t part) {
    Source in = {job->in.data, fixed_type(type, job->in.type)};
    int64_t columns = job->totals.weights_size;
    float *sums = part_weights(&job->totals, part);
    memset(sums, 0, (size_t)columns * sizeof(float));
    int64_t stop = part_start(job->rows, job->totals.parts, part + 1);
    int64_t row = part_start(job->rows, job->totals.parts, part);
    if (columns < LANES && stop - row >= ROWS * LANES)
        row = add_narrow_rows(job, in, row, stop, sums);
    for (; row < stop; row += ROWS) {
        for (int64_t c = 0; c < columns; c += LANES) {
            int lanes = (int)min(LANES, columns - c);
            Vec sum = splat(0);
            for (int64_t r = row; r < min(row + ROWS, stop); r++)
                sum += read_vector(in, r * columns + c, lanes);
            store_partial(sums + c, load_partial(sums + c, lanes) + sum, lanes);
        }
    }
}

static void run_task(const void *data, int64_t part, int thread) {
    (void)thread;
    const ColumnSums *job = data;
    WITH_CONSTANT_TYPE(min(job->in.type, ANY_TYPE), sum_part, job, part);
}

void column_sums_run(const ColumnSums *job) {
    parallel_for(job->threads, job->totals.parts, run_task, job);
    add_parts(job->threads, &job->totals);
}
