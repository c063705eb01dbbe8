/* A matrix product whose b has contiguous columns, for few rows or few columns. */
#pragma once

#include "product.h"

/* `b` replaces the product's own, and its `b_pitch` is the step between columns. The type is f32,
 * bf16 or f16. There may be any number of columns. c is overwritten, and `row_bias` is not read. */
void multiply_dots(const Product *product, Type type, const void *b);
