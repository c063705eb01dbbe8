/* The element-wise formulas of each recurrent cell, forward and backward, on one vector of
 * channels. They run on a block just after its matrix product, while that is still in cache. */
#include "rnn_cells.h"

#include "common/vector_math.h"

typedef struct {
    int64_t step, row, column;
    int lanes;
} Position;

INLINE float *row_at(Rows rows, Position at) {
    return rows.data + at.step * rows.time_step + at.row * rows.row_step;
}

INLINE Vec get(Rows rows, Position at) {
    return rows.data ? load_partial(row_at(rows, at) + at.column, at.lanes) : splat(0);
}

INLINE void put(Rows rows, Position at, Vec value) {
    if (rows.data)
        store_partial(row_at(rows, at) + at.column, value, at.lanes);
}

/* Stores a state, or any other input of a matrix product. An int8 network quantizes it first. */
INLINE void put_state(const Cell *cell, Rows rows, Position at, Vec value) {
    if (cell->state_scale) {
        Vec quantized =
            clamp(value * cell->state_scale + cell->state_shift, cell->state_min, cell->state_max);
        value = (round_nearest(quantized) - cell->state_shift) / cell->state_scale;
    }
    put(rows, at, value);
}

INLINE Vec gate_input(const Cell *cell, int gate, Position at) {
    return get(cell->input[gate], at) + get(cell->product[gate], at);
}

/* The factor by which attention scales the update gate of an AUGRU. */
INLINE float attention_factor(const Cell *cell, Position at) {
    return cell->attention.data ? 1 - *row_at(cell->attention, at) : 1;
}

INLINE Vec total_dh(const Cell *cell, Position at) {
    return get(cell->diff_output, at) + get(cell->dh, at);
}

#define CELL(name) INLINE void name(const Cell *cell, Position at)

/* ---- Vanilla ---- */

CELL(relu_forward) {
    Vec z = gate_input(cell, 0, at);
    put_state(cell, cell->new_h, at, if_greater(z, splat(0), z, z * cell->relu_slope));
}
CELL(tanh_forward) {
    put_state(cell, cell->new_h, at, hyperbolic_tangent(gate_input(cell, 0, at)));
}
CELL(logistic_forward) { put_state(cell, cell->new_h, at, logistic(gate_input(cell, 0, at))); }

CELL(relu_backward) {
    Vec dh = total_dh(cell, at);
    put(cell->delta[0], at, if_greater(get(cell->new_h, at), splat(0), dh, dh * cell->relu_slope));
}
CELL(tanh_backward) {
    Vec h = get(cell->new_h, at);
    put(cell->delta[0], at, total_dh(cell, at) * (1 - h * h));
}
CELL(logistic_backward) {
    Vec h = get(cell->new_h, at);
    put(cell->delta[0], at, total_dh(cell, at) * h * (1 - h));
}

/* ---- LSTM. With a projection, new_h and dh here are those before it. ---- */

CELL(lstm_forward) {
    Vec c = get(cell->c, at);
    Vec i = logistic(gate_input(cell, 0, at) + get(cell->peephole[0], at) * c);
    Vec f = logistic(gate_input(cell, 1, at) + get(cell->peephole[1], at) * c);
    Vec g = hyperbolic_tangent(gate_input(cell, 2, at)), new_c = f * c + i * g;
    Vec o = logistic(gate_input(cell, 3, at) + get(cell->peephole[2], at) * new_c);
    put(cell->gate[0], at, i);
    put(cell->gate[1], at, f);
    put(cell->gate[2], at, g);
    put(cell->gate[3], at, o);
    put(cell->new_c, at, new_c);
    put_state(cell, cell->new_h, at, o * hyperbolic_tangent(new_c));
}

CELL(lstm_backward) {
    Vec i = get(cell->gate[0], at), f = get(cell->gate[1], at), g = get(cell->gate[2], at);
    Vec o = get(cell->gate[3], at), c = get(cell->c, at), new_c = get(cell->new_c, at);
    Vec dh = total_dh(cell, at), tanh_c = hyperbolic_tangent(new_c);
    Vec delta_o = dh * tanh_c * o * (1 - o);
    Vec e =
        get(cell->dc, at) + dh * o * (1 - tanh_c * tanh_c) + delta_o * get(cell->peephole[2], at);
    Vec delta_i = e * g * i * (1 - i), delta_f = e * c * f * (1 - f);
    put(cell->delta[0], at, delta_i);
    put(cell->delta[1], at, delta_f);
    put(cell->delta[2], at, e * i * (1 - g * g));
    put(cell->delta[3], at, delta_o);
    put(cell->dc, at,
        e * f + delta_i * get(cell->peephole[0], at) + delta_f * get(cell->peephole[1], at));
    put(cell->peephole_terms[0], at, delta_i * c);
    put(cell->peephole_terms[1], at, delta_f * c);
    put(cell->peephole_terms[2], at, delta_o * new_c);
}

CELL(projection_forward) { put_state(cell, cell->new_h, at, get(cell->new_h, at)); }
CELL(projection_backward) { put(cell->total_dh, at, total_dh(cell, at)); }

/* ---- GRU. Unless it is linear before reset, the candidate needs a phase of its own. ---- */

INLINE void gru_output(const Cell *cell, Position at, Vec update, Vec candidate) {
    Vec kept = attention_factor(cell, at) * update;
    put(cell->gate[2], at, candidate);
    put_state(cell, cell->new_h, at, kept * get(cell->h, at) + (1 - kept) * candidate);
}

CELL(gru_gates_forward) {
    Vec r = logistic(gate_input(cell, 1, at));
    put(cell->gate[0], at, logistic(gate_input(cell, 0, at)));
    put(cell->gate[1], at, r);
    put_state(cell, cell->inner, at, r * get(cell->h, at));
}

CELL(gru_candidate_forward) {
    gru_output(cell, at, get(cell->gate[0], at), hyperbolic_tangent(gate_input(cell, 2, at)));
}

CELL(lbr_forward) {
    Vec u = logistic(gate_input(cell, 0, at)), r = logistic(gate_input(cell, 1, at));
    Vec inner = get(cell->product[2], at) + get(cell->reset_bias, at);
    Vec candidate = hyperbolic_tangent(get(cell->input[2], at) + r * inner);
    put(cell->gate[0], at, u);
    put(cell->gate[1], at, r);
    put(cell->inner, at, inner);
    gru_output(cell, at, u, candidate);
}

/* Leaves in dh the part of the previous state's gradient that does not go through the weights. */
CELL(gru_candidate_backward) {
    Vec u = get(cell->gate[0], at), n = get(cell->gate[2], at),
        kept = attention_factor(cell, at) * u;
    Vec dh = total_dh(cell, at), delta_kept = dh * (get(cell->h, at) - n);
    put(cell->delta[0], at, delta_kept * kept * (1 - u));
    put(cell->delta[2], at, dh * (1 - kept) * (1 - n * n));
    put(cell->dh, at, dh * kept);
    put(cell->attention_terms, at, -delta_kept * u);
}

CELL(gru_gates_backward) {
    Vec r = get(cell->gate[1], at), delta_inner = get(cell->product[0], at);
    put(cell->delta[1], at, delta_inner * get(cell->h, at) * r * (1 - r));
    put(cell->dh, at, get(cell->dh, at) + delta_inner * r);
}

CELL(lbr_backward) {
    gru_candidate_backward(cell, at);
    Vec r = get(cell->gate[1], at), delta_inner = get(cell->delta[2], at) * r;
    Vec delta_r = delta_inner * get(cell->inner, at) * (1 - r);
    put(cell->delta[1], at, delta_r);
    put(cell->iter_delta[0], at, get(cell->delta[0], at));
    put(cell->iter_delta[1], at, delta_r);
    put(cell->iter_delta[2], at, delta_inner);
}

typedef void Function(const Cell *cell, Position at);

INLINE void apply(Function *function, const Cell *restrict cell, int64_t step, Block block) {
    int64_t stop = block.first_column + block.columns;
    for (int64_t row = block.first_row; row < block.first_row + block.rows; row++) {
        int64_t column = block.first_column;
        for (; column + LANES <= stop; column += LANES)
            function(cell, (Position){step, row, column, LANES});
        if (column < stop)
            function(cell, (Position){step, row, column, (int)(stop - column)});
    }
}

/* clang-format off */
#define EACH_FUNCTION(X)                                                                           \
    X(relu_forward) X(tanh_forward) X(logistic_forward) X(lstm_forward) X(gru_gates_forward)       \
    X(gru_candidate_forward) X(lbr_forward) X(relu_backward) X(tanh_backward)                      \
    X(logistic_backward) X(lstm_backward) X(projection_backward) X(gru_candidate_backward)         \
    X(gru_gates_backward) X(lbr_backward) X(projection_forward)
/* clang-format on */

#define DEFINE(name)                                                                               \
    static void name##_block(const Cell *cell, int64_t step, Block block) {                        \
        apply(name, cell, step, block);                                                            \
    }
EACH_FUNCTION(DEFINE)

#define LIST(name) {#name, name##_block},
static const struct {
    const char *name;
    void (*run)(const Cell *cell, int64_t step, Block block);
} functions[] = {EACH_FUNCTION(LIST)};

int rnn_find(const char *name) {
    for (int i = 0; i < (int)(sizeof functions / sizeof *functions); i++)
        if (!strcmp(functions[i].name, name))
            return i;
    return -1;
}

void run_cell(int function, const Cell *cell, int64_t step, Block block) {
    functions[function].run(cell, step, block);
}
