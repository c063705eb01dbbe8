/* A small library of kernels. -DSLOWER builds a version that does a tenth of its work twice. */
#include <stdint.h>

static void scale_rows(const float *src, float *dst, int64_t rows, int64_t width, float alpha,
                       float beta) {
    for (int64_t row = 0; row < rows; row++)
        for (int64_t i = row * width; i < (row + 1) * width; i++)
            dst[i] = alpha * src[i] + beta;
}

void linear(const float *src, float *dst, int64_t rows, int64_t width, float alpha, float beta) {
    scale_rows(src, dst, rows, width, alpha, beta);
#ifdef SLOWER
    scale_rows(src, dst, rows / 10, width, alpha, beta);
#endif
}
