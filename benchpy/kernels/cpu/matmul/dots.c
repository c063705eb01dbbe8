/* Each result is a dot product along the lanes, so both factors are read as they lie. A tile is
 * four columns by four rows, or by two if there are 16 registers. */
#include "common/transpose.h"
#include "micro_kernels.h"

#define DOT_COLUMNS 4
/* The least distance at which b is prefetched. */
#define PREFETCH_BYTES 4096
#define DOT_ROWS (REGISTERS / 8)

typedef Vec DotSums[DOT_ROWS][DOT_COLUMNS];

/* The compile-time parameters of one instance. */
typedef struct {
    ProductKind products;
    Type b_type;
} Variant;

INLINE int terms_per_vector(Variant variant) { return LANES * terms_per_dword(variant.products); }

/* A vector of a column, with zeros after its first `terms`. */
INLINE Vec load_terms(Variant variant, const char *from, int terms) {
    if (variant.products == FLOATS)
        return load_as(variant.b_type, from, terms);
    Vec staged;
    if (terms < terms_per_vector(variant)) {
        staged = load_partial_bytes(from, terms * type_bytes(variant.b_type));
        from = (const char *)&staged;
    }
    if (variant.products != WORDS)
        return load((const float *)from);
    return (Vec)(((Words)load_widened((const float *)from) ^ 0x80) - 0x80);
}

INLINE void add_dots(Variant variant, int rows, DotSums sums, const float *a, int64_t a_pitch,
                     const char *const *b, int64_t k, int terms) {
    int per_dword = terms_per_dword(variant.products);
    Vec columns[DOT_COLUMNS];
    UNROLLED
    for (int j = 0; j < DOT_COLUMNS; j++)
        columns[j] = load_terms(variant, b[j] + k * type_bytes(variant.b_type), terms);
    UNROLLED
    for (int r = 0; r < rows; r++) {
        Vec factor = load_partial(a + r * a_pitch + (uint64_t)k / (unsigned)per_dword,
                                  (terms + per_dword - 1) / per_dword);
        UNROLLED
        for (int j = 0; j < DOT_COLUMNS; j++)
            sums[r][j] = add_product(variant.products, sums[r][j], factor, columns[j]);
    }
}

INLINE void multiply(Variant variant, int rows, const Product *product, int64_t row, int column) {
    int columns = (int)min(DOT_COLUMNS, product->columns - column),
        size = type_bytes(variant.b_type);
    int64_t pitch = product->b_pitch * size, a_pitch = product->a_pitch, k = 0;
    const float *a = product->a + row * a_pitch;
    const char *b[DOT_COLUMNS];
    UNROLLED
    for (int j = 0; j < DOT_COLUMNS; j++) /* Missing columns repeat the last one. */
        b[j] = (const char *)product->b + (column + min(j, columns - 1)) * pitch;
    int terms = terms_per_vector(variant);
    int64_t ahead = max(DOT_COLUMNS * pitch, PREFETCH_BYTES);
    bool is_dense = product->depth == product->b_pitch;
    DotSums sums = {0};
    for (int64_t depth = product->depth; k + terms <= depth; k += terms) {
        /* Memory is fastest when it is read in order, so the next columns come in that order. */
        UNROLLED
        for (int i = 0; i < DOT_COLUMNS * terms * size; i += CACHE_LINE_BYTES)
            if (is_dense)
                prefetch_bytes_l2(b[0], ahead + k * DOT_COLUMNS * size + i);
        add_dots(variant, rows, sums, a, a_pitch, b, k, terms);
    }
    if (k < product->depth)
        add_dots(variant, rows, sums, a, a_pitch, b, k, (int)(product->depth - k));
    bool are_integers = has_integer_sums(variant.products);
    UNROLLED
    for (int r = 0; r < rows; r++) {
        float *c = product->c + (row + r) * product->c_pitch + column;
        Vec total = add_across_as(are_integers, sums[r], DOT_COLUMNS);
        if (product->bias)
            total += load_partial(product->bias + column, columns);
        if (product->accumulates)
            total = add_as(are_integers, total, load_partial(c, columns));
        if (columns == DOT_COLUMNS)
            memcpy(c, &total, DOT_COLUMNS * sizeof(float));
        else
            store_partial(c, total, columns);
    }
}

/* With one column, a tile is four rows instead. */
INLINE void multiply_column(Variant variant, const Product *product, int64_t row) {
    int per_dword = terms_per_dword(variant.products), step = terms_per_vector(variant);
    int rows = (int)min(DOT_COLUMNS, product->rows - row);
    Vec sums[DOT_COLUMNS] = {0};
    const float *a[DOT_COLUMNS];
    UNROLLED
    for (int r = 0; r < DOT_COLUMNS; r++)
        a[r] = product->a + (row + min(r, rows - 1)) * product->a_pitch;
    FOR_EACH_VECTOR(ceil_div(product->depth, per_dword), {
        int terms = per_dword == 1 ? lanes : (int)min(step, product->depth - i * per_dword);
        Vec column = load_terms(
            variant, (const char *)product->b + i * per_dword * type_bytes(variant.b_type), terms);
        UNROLLED
        for (int r = 0; r < DOT_COLUMNS; r++)
            sums[r] = add_product(variant.products, sums[r], load_partial(a[r] + i, lanes), column);
    });
    bool are_integers = has_integer_sums(variant.products);
    Vec total = add_across_as(are_integers, sums, DOT_COLUMNS);
    if (product->bias)
        total += *product->bias;
    if (rows == DOT_COLUMNS && product->c_pitch == 1 && !product->accumulates) {
        memcpy(product->c + row, &total, DOT_COLUMNS * sizeof(float));
        return;
    }
    for (int r = 0; r < rows; r++) {
        float *c = product->c + (row + r) * product->c_pitch;
        Vec one = permute(total, splat_int(r));
        if (product->accumulates)
            one = add_as(are_integers, one, load_partial(c, 1));
        memcpy(c, &one, sizeof *c);
    }
}

INLINE void multiply_all(Variant variant, const Product *product) {
    if (product->columns == 1) {
        const Product copy = *product; /* No store can alias it. */
        for (int64_t row = 0; row < copy.rows; row += DOT_COLUMNS)
            multiply_column(variant, &copy, row);
        return;
    }
    for (int column = 0; column < product->columns; column += DOT_COLUMNS) {
        int64_t row = 0;
        for (; row + DOT_ROWS <= product->rows; row += DOT_ROWS)
            multiply(variant, DOT_ROWS, product, row, column);
        if (DOT_ROWS > 2 && row + 2 <= product->rows) {
            multiply(variant, 2, product, row, column);
            row += 2;
        }
        if (row < product->rows)
            multiply(variant, 1, product, row, column);
    }
}

#define EACH_VARIANT(X)                                                                            \
    X(FLOATS, TYPE_F32)                                                                            \
    X(FLOATS, TYPE_BF16)                                                                           \
    X(FLOATS, TYPE_F16) X(BF16_PAIRS, TYPE_BF16) X(WORDS, TYPE_S8) X(BYTE_DOTS, TYPE_S8)
#define DEFINE(products, type)                                                                     \
    static void products##_##type(const Product *product) {                                        \
        multiply_all((Variant){products, type}, product);                                          \
    }
#define LIST(products, type) [products][type] = products##_##type,
EACH_VARIANT(DEFINE)
static void (*const instances[][TYPE_S8 + 1])(const Product *) = {EACH_VARIANT(LIST)};

void multiply_dotted(const Piece *piece) {
    instances[piece->product.products][piece->b_type](&piece->product);
}
