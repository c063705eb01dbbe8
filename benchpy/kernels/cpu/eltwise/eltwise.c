/* Element-wise functions and their gradients, over flat buffers that share any one layout.
 * `out` may be one of the inputs.
 *
 * A task is a contiguous range. A step takes CHAINS vectors, which hides the latency of the
 * math. */
#include "eltwise.h"

#include "activations.h"
#include "api.h"
#include "common/parallel.h"
#include "common/tensors.h"

#define STEP_ELEMENTS (CHAINS * LANES)

typedef Vec Function(Vec x, Parameters p);

/* A range of the tensors. */
typedef struct {
    Source in, diff_dst;
    Target out;
    int64_t count;
} Run;

typedef void Instance(const Run *run, const Parameters *parameters);

/* The run must be whole steps. */
INLINE void apply(Function *function, bool is_derivative, Type type, Run run,
                  const Parameters parameters) {
    fix_types(type, &run.in, &run.diff_dst, &run.out);
    for (int64_t i = 0; i < run.count; i += STEP_ELEMENTS) {
        Vec values[CHAINS], gradients[CHAINS];
        prefetch_source(run.in, i + STREAM_AHEAD, CHAINS);
        read_unordered(type, run.in, i, CHAINS, LANES, values);
        if (is_derivative) {
            prefetch_source(run.diff_dst, i + STREAM_AHEAD, CHAINS);
            read_unordered(type, run.diff_dst, i, CHAINS, LANES, gradients);
        }
        UNROLLED
        for (int v = 0; v < CHAINS; v++) {
            values[v] = function(values[v], parameters);
            if (is_derivative)
                values[v] *= gradients[v];
        }
        write_unordered(type, run.out, i, CHAINS, LANES, values);
    }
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

#define DEFINE_ONE(type, name, function, is_derivative)                                            \
    static void name##_##type(const Run *run, const Parameters *parameters) {                      \
        apply(function, is_derivative, type, *run, *parameters);                                   \
    }
#define DEFINE(...) EACH_INSTANCE_TYPE(DEFINE_ONE, __VA_ARGS__)
#define DEFINE_FORWARD(name, function) DEFINE(name##_forward, function##_value, false)
#define DEFINE_BACKWARD(name, function) DEFINE(name##_backward, function, true)
EACH_VALUE(DEFINE_FORWARD)
EACH_DERIV(DEFINE_BACKWARD)

#define LIST(type, name) name##_##type,
#define LIST_FORWARD(name, function) {#name, false, {EACH_INSTANCE_TYPE(LIST, name##_forward)}},
#define LIST_BACKWARD(name, function) {#name, true, {EACH_INSTANCE_TYPE(LIST, name##_backward)}},
static const struct {
    const char *name;
    bool is_derivative;
    Instance *instances[INSTANCE_TYPES];
} functions[] = {EACH_VALUE(LIST_FORWARD) EACH_DERIV(LIST_BACKWARD)};

int eltwise_find(const char *name, int derivative) {
    for (int i = 0; i < (int)(sizeof functions / sizeof *functions); i++)
        if (functions[i].is_derivative == derivative && !strcmp(functions[i].name, name))
            return i;
    return -1;
}

/* What is left after the whole steps is padded to one. */
static void apply_to_run(int function, Parameters parameters, Run run) {
    int64_t rest = run.count % STEP_ELEMENTS;
    run.count -= rest;
    functions[function].instances[instance_type(run.in, run.diff_dst, run.out)](&run, &parameters);
    if (!rest)
        return;
    _Alignas(64) float values[STEP_ELEMENTS] = {0}, gradients[STEP_ELEMENTS] = {0};
    convert_to_floats(source_at(run.in, run.count), rest, values);
    if (run.diff_dst.data)
        convert_to_floats(source_at(run.diff_dst, run.count), rest, gradients);
    functions[function].instances[TYPE_F32](
        &(Run){source_of(values), source_of(gradients), target_of(values), STEP_ELEMENTS},
        &parameters);
    convert_from_floats(values, rest, target_at(run.out, run.count));
}

void eltwise_in_place(int function, float alpha, float beta, float *values, int64_t count) {
    apply_to_run(function, parameters_of(alpha, beta),
                 (Run){.in = source_of(values), .out = target_of(values), .count = count});
}

static void run_task(const void *data, int64_t task, int thread) {
    (void)thread;
    const Eltwise *job = data;
    int64_t at = task * job->task_size;
    Run run = {source_at(job->in, at), source_at(job->diff_dst, job->diff_dst.data ? at : 0),
               target_at(job->out, at), chunk_length(job->count, job->task_size, task)};
    apply_to_run(job->function, parameters_of(job->alpha, job->beta), run);
    if (job->out.streams)
        end_streaming();
}

void eltwise_run(const Eltwise *eltwise) {
    /* In reverse order, because the previous kernel has left the end of each thread's range in its
     * cache. */
    parallel_for_reversed(eltwise->threads, ceil_div(eltwise->count, eltwise->task_size), run_task,
                          eltwise);
}
