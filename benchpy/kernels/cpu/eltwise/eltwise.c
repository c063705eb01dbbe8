/* Element-wise functions and their gradients, over a flat buffer of any layout. */
#include "eltwise.h"

#include "activations.h"
#include "api.h"
#include "common/parallel.h"

#define AHEAD 512

typedef Vec Function(Vec x, Parameters p);

INLINE void apply(Function *function, bool is_derivative, const Eltwise *job, int64_t task) {
    const Eltwise eltwise = *job;
    Parameters parameters = parameters_of(eltwise.alpha, eltwise.beta);
    int64_t i = task * eltwise.task_size, stop = min(i + eltwise.task_size, eltwise.count);
    bool streams = eltwise.streams && is_aligned(eltwise.out + i);
    for (; i + CHAINS * LANES <= stop; i += CHAINS * LANES) {
        Vec results[CHAINS];
        prefetch_run(eltwise.in, i + AHEAD, CHAINS * LANES);
        if (is_derivative)
            prefetch_run(eltwise.diff_dst, i + AHEAD, CHAINS * LANES);
        UNROLLED
        for (int v = 0; v < CHAINS; v++) {
            results[v] = function(load(eltwise.in + i + v * LANES), parameters);
            if (is_derivative)
                results[v] *= load(eltwise.diff_dst + i + v * LANES);
        }
        store_run(eltwise.out + i, results, CHAINS, streams);
    }
    for (; i < stop; i += LANES) {
        int lanes = (int)min(LANES, stop - i);
        Vec result = function(load_some(eltwise.in + i, lanes), parameters);
        if (is_derivative)
            result *= load_some(eltwise.diff_dst + i, lanes);
        store_some(eltwise.out + i, result, lanes);
    }
    if (streams)
        end_streaming();
}

/* clang-format off */
#define EACH_VALUE(X)                                                                              \
    X(relu, relu) X(elu, elu) X(tanh, tanh) X(logistic, logistic) X(exp, exp) X(sqrt, sqrt)        \
    X(clip, clip) X(clip_v2, clip) X(abs, abs) X(square, square) X(linear, linear) X(log, log)     \
    X(pow, pow) X(soft_relu, soft_relu) X(swish, swish) X(mish, mish) X(gelu_erf, gelu_erf)        \
    X(gelu_tanh, gelu_tanh) X(hardsigmoid, hardsigmoid) X(hardswish, hardswish) X(round, round)

#define EACH_SLOPE(X)                                                                              \
    X(relu, relu_slope) X(relu_dst, relu_slope) X(elu, elu_slope) X(elu_dst, elu_dst_slope)        \
    X(tanh, tanh_slope) X(tanh_dst, tanh_dst_slope) X(exp, exp_value) X(exp_dst, exp_dst_slope)    \
    X(logistic, logistic_slope) X(logistic_dst, logistic_dst_slope) X(sqrt, sqrt_slope)            \
    X(sqrt_dst, sqrt_dst_slope) X(clip, clip_slope) X(clip_v2, clip_v2_slope)                      \
    X(clip_v2_dst, clip_v2_slope) X(abs, abs_slope) X(square, square_slope) X(log, log_slope)      \
    X(linear, linear_slope) X(pow, pow_slope) X(soft_relu, soft_relu_slope) X(swish, swish_slope)  \
    X(mish, mish_slope) X(gelu_erf, gelu_erf_slope) X(gelu_tanh, gelu_tanh_slope)                  \
    X(hardsigmoid, hardsigmoid_slope) X(hardswish, hardswish_slope)
/* clang-format on */

#define DEFINE(task_name, function, is_derivative)                                                 \
    static void task_name(const void *job, int64_t task, int thread) {                             \
        (void)thread;                                                                              \
        apply(function, is_derivative, job, task);                                                 \
    }
#define DEFINE_FORWARD(name, function) DEFINE(name##_forward, function##_value, false)
#define DEFINE_BACKWARD(name, function) DEFINE(name##_backward, function, true)
EACH_VALUE(DEFINE_FORWARD)
EACH_SLOPE(DEFINE_BACKWARD)

#define LIST_FORWARD(name, function) {#name, false, name##_forward},
#define LIST_BACKWARD(name, function) {#name, true, name##_backward},
static const struct {
    const char *name;
    bool is_derivative;
    Task *run;
} functions[] = {EACH_VALUE(LIST_FORWARD) EACH_SLOPE(LIST_BACKWARD)};

int eltwise_find(const char *name, int derivative) {
    for (int i = 0; i < (int)(sizeof functions / sizeof *functions); i++)
        if (functions[i].is_derivative == derivative && !strcmp(functions[i].name, name))
            return i;
    return -1;
}

void eltwise_in_place(int function, float alpha, float beta, float *values, int64_t count) {
    Eltwise job = {.alpha = alpha,
                   .beta = beta,
                   .count = count,
                   .task_size = count,
                   .in = values,
                   .out = values};
    functions[function].run(&job, 0, 0);
}

void eltwise_run(const Eltwise *eltwise) {
    /* After another kernel, the end of each thread's share is still in its cache. */
    parallel_for_reversed(eltwise->threads, ceil_div(eltwise->count, eltwise->task_size),
                          functions[eltwise->function].run, eltwise);
}
