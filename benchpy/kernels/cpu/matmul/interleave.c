/* Packs b for the integer products: a dword gets the values of one column in two or four adjacent
 * rows. A task takes a band of rows through all panels, so that it reads memory in order. */
#include "api.h"
#include "common/convert.h"
#include "common/parallel.h"

#define BAND_DWORDS 8

static int64_t band_count(const Interleaving *job) {
    return ceil_div(job->rows, BAND_DWORDS * 4 / job->element_bytes);
}

INLINE void pack_band(const Interleaving job, int size, int64_t task) {
    int64_t per_dword = 4 / size, dwords = ceil_div(job.rows, per_dword), width = job.panel_width;
    int64_t matrix = task / band_count(&job), first = task % band_count(&job) * BAND_DWORDS;
    int64_t panels = ceil_div(job.columns, width), pitch = job.columns * size;
    for (int64_t dword = first; dword < min(first + BAND_DWORDS, dwords); dword++) {
        const char *from = (const char *)job.in + (matrix * job.rows + dword * per_dword) * pitch;
        int64_t rows = min(per_dword, job.rows - dword * per_dword);
        float *to = job.out + (matrix * panels * dwords + dword) * width;
        for (int64_t start = 0; start < job.columns; start += width, to += dwords * width) {
            for (int64_t i = 0; i < width; i += LANES) {
                int lanes = (int)min(LANES, job.columns - start - i);
                Bits packed = {0};
                UNROLLED
                for (int r = 0; r < per_dword; r++)
                    if (r < rows && lanes > 0)
                        packed |= load_bits(from + r * pitch + (start + i) * size, size, lanes)
                                  << 8 * size * r;
                store(to + i, (Vec)packed);
            }
        }
    }
}

static void run_task(const void *data, int64_t task, int thread) {
    (void)thread;
    const Interleaving *job = data;
    if (job->element_bytes == 1)
        pack_band(*job, 1, task);
    else
        pack_band(*job, 2, task);
}

void interleave_run(const Interleaving *job) {
    parallel_for(job->threads, job->matrices * band_count(job), run_task, job);
}
