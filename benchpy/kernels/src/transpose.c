#include "transpose.h"

void transpose(const float *in, int64_t in_step, float *out, int64_t out_step, int64_t rows,
               int64_t columns) {
    for (int64_t c = 0; c < columns; c += LANES) {
        for (int64_t r = 0; r < rows; r += LANES) {
            const float *from = in + r * in_step + c;
            float *to = out + c * out_step + r;
            if (r + LANES <= rows && c + LANES <= columns)
                transpose_whole(from, in_step, to, out_step);
            else
                transpose_corner(from, in_step, to, out_step, (int)min(LANES, rows - r),
                                 (int)min(LANES, columns - c));
        }
    }
}
