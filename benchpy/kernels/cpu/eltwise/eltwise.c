/* Element-wise functions and their gradients, over flat buffers that share any one layout.
 * `out` may be one of the inputs.
 *
 * A task is a contiguous range. A step takes CHAINS vectors, which hides the latency of the
 * math. */
#include "eltwise.h"

#include "activations.h"
#include "api.h"
#include "common/parallel.h"
#include "common/staging.h"

#define PREFETCH_FLOATS 512
/* Another type is converted in runs this short, so that its loads overlap the arithmetic. */
#define RUN_FLOATS 1024

typedef Vec Function(Vec x, Parameters p);

/* Some floats, in the tensors or in a stage. */
typedef struct {
    const float *in, *diff_dst;
    float *out;
    int64_t count;
    bool streams;
} Run;

typedef void Instance(const Run *run, const Parameters *parameters);

INLINE void apply(Function *function, bool is_derivative, const Run run,
                  const Parameters parameters) {
    int64_t i = 0, stop = run.count;
    bool streams = run.streams && is_aligned(run.out);
    for (; i + CHAINS * LANES <= stop; i += CHAINS * LANES) {
        Vec results[CHAINS];
        prefetch_range(run.in, i + PREFETCH_FLOATS, CHAINS * LANES);
        if (is_derivative)
            prefetch_range(run.diff_dst, i + PREFETCH_FLOATS, CHAINS * LANES);
        UNROLLED
        for (int v = 0; v < CHAINS; v++) {
            results[v] = function(load(run.in + i + v * LANES), parameters);
            if (is_derivative)
                results[v] *= load(run.diff_dst + i + v * LANES);
        }
        store_vectors(run.out + i, results, CHAINS, streams);
    }
    for (; i < stop; i += LANES) {
        int lanes = (int)min(LANES, stop - i);
        Vec result = function(load_partial(run.in + i, lanes), parameters);
        if (is_derivative)
            result *= load_partial(run.diff_dst + i, lanes);
        store_partial(run.out + i, result, lanes);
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

#define EACH_DERIV(X)                                                                              \
    X(relu, relu_deriv) X(relu_dst, relu_deriv) X(elu, elu_deriv) X(elu_dst, elu_dst_deriv)        \
    X(tanh, tanh_deriv) X(tanh_dst, tanh_dst_deriv) X(exp, exp_value) X(exp_dst, exp_dst_deriv)    \
    X(logistic, logistic_deriv) X(logistic_dst, logistic_dst_deriv) X(sqrt, sqrt_deriv)            \
    X(sqrt_dst, sqrt_dst_deriv) X(clip, clip_deriv) X(clip_v2, clip_v2_deriv)                      \
    X(clip_v2_dst, clip_v2_deriv) X(abs, abs_deriv) X(square, square_deriv) X(log, log_deriv)      \
    X(linear, linear_deriv) X(pow, pow_deriv) X(soft_relu, soft_relu_deriv) X(swish, swish_deriv)  \
    X(mish, mish_deriv) X(gelu_erf, gelu_erf_deriv) X(gelu_tanh, gelu_tanh_deriv)                  \
    X(hardsigmoid, hardsigmoid_deriv) X(hardswish, hardswish_deriv)
/* clang-format on */

#define DEFINE(name, function, is_derivative)                                                      \
    static void name(const Run *run, const Parameters *parameters) {                               \
        apply(function, is_derivative, *run, *parameters);                                         \
    }
#define DEFINE_FORWARD(name, function) DEFINE(name##_forward, function##_value, false)
#define DEFINE_BACKWARD(name, function) DEFINE(name##_backward, function, true)
EACH_VALUE(DEFINE_FORWARD)
EACH_DERIV(DEFINE_BACKWARD)

#define LIST_FORWARD(name, function) {#name, false, name##_forward},
#define LIST_BACKWARD(name, function) {#name, true, name##_backward},
static const struct {
    const char *name;
    bool is_derivative;
    Instance *run;
} functions[] = {EACH_VALUE(LIST_FORWARD) EACH_DERIV(LIST_BACKWARD)};

int eltwise_find(const char *name, int derivative) {
    for (int i = 0; i < (int)(sizeof functions / sizeof *functions); i++)
        if (functions[i].is_derivative == derivative && !strcmp(functions[i].name, name))
            return i;
    return -1;
}

void eltwise_in_place(int function, float alpha, float beta, float *values, int64_t count) {
    Parameters parameters = parameters_of(alpha, beta);
    functions[function].run(&(Run){values, NULL, values, count, false}, &parameters);
}

static void run_task(const void *data, int64_t task, int thread) {
    (void)thread;
    const Eltwise *job = data;
    _Alignas(64) float stages[2][RUN_FLOATS];
    Parameters parameters = parameters_of(job->alpha, job->beta);
    int64_t at = task * job->task_size, stop = min(at + job->task_size, job->count);
    int64_t step =
        job->in.type == TYPE_F32 && job->out.type == TYPE_F32 ? job->task_size : RUN_FLOATS;
    for (; at < stop; at += step) {
        Run run = {.count = min(step, stop - at), .streams = job->out.streams};
        run.in = read_run(job->in, at, run.count, stages[0]);
        if (job->diff_dst.data)
            run.diff_dst = read_run(job->diff_dst, at, run.count, stages[1]);
        run.out = begin_run(job->out, at, stages[0]);
        functions[job->function].run(&run, &parameters);
        finish_run(job->out, at, run.count, stages[0]);
    }
}

void eltwise_run(const Eltwise *eltwise) {
    /* In reverse order, because the previous kernel has left the end of each thread's range in its
     * cache. */
    parallel_for_reversed(eltwise->threads, ceil_div(eltwise->count, eltwise->task_size), run_task,
                          eltwise);
}
