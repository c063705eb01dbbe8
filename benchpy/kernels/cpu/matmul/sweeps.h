/* A matrix product for very few rows, whose b is row-major. */
#pragma once

#include "product.h"

/* `b` replaces the product's own, and its type is f32, bf16 or f16. There may be any number of
 * columns. */
void multiply_sweeping(const Product *product, Type type, const void *b, float *sums);
