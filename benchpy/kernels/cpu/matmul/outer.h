/* A matrix product of very little depth, whose b is row-major. */
#pragma once

#include "product.h"

/* The depth is from 1 to MAX_OUTER_DEPTH. There may be any number of columns. */
void multiply_outer(const Product *product);
