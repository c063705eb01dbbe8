/* The part of oneDNN 3.x's C interface that benchpy calls, for cffi's ABI mode.
   Enumerations are ints, and handles are opaque pointers. */

typedef int64_t dim;
typedef void *handle;
typedef struct {
    int major, minor, patch;
    const char *hash;
    unsigned cpu, gpu;
} version;
typedef struct {
    int arg;
    handle memory;
} argument;

const version *dnnl_version(void);
const char *dnnl_status2str(int status);
const char *dnnl_fmt_tag2str(int tag);

int dnnl_engine_create(handle *engine, int kind, size_t index);
int dnnl_stream_create(handle *stream, handle engine, unsigned flags);

int dnnl_memory_desc_create_with_tag(handle *desc, int rank, const dim *shape, int type, int tag);
int dnnl_memory_desc_create_with_strides(handle *desc, int rank, const dim *shape, int type,
                                         const dim *strides);
int dnnl_memory_desc_query(handle desc, int what, void *result);
size_t dnnl_memory_desc_get_size(handle desc);
int dnnl_memory_desc_destroy(handle desc);
int dnnl_memory_create(handle *memory, handle desc, handle engine, void *data);
int dnnl_memory_destroy(handle memory);

int dnnl_primitive_attr_create(handle *attributes);
int dnnl_primitive_attr_set_scratchpad_mode(handle attributes, int mode);
int dnnl_primitive_attr_set_deterministic(handle attributes, int value);
int dnnl_primitive_attr_set_accumulation_mode(handle attributes, int mode);
int dnnl_primitive_attr_set_scales_mask(handle attributes, int argument, int mask);
int dnnl_primitive_attr_set_zero_points_mask(handle attributes, int argument, int mask);
int dnnl_primitive_attr_set_scales(handle attributes, int argument, int mask, int rank,
                                   const dim *groups, int type);
int dnnl_primitive_attr_set_zero_points(handle attributes, int argument, int mask, int rank,
                                        const dim *groups, int type);
int dnnl_primitive_attr_set_fpmath_mode_v2(handle attributes, int mode, int applies_to_integers);
int dnnl_primitive_attr_set_post_ops(handle attributes, handle post_ops);
int dnnl_primitive_attr_set_fpmath_mode(handle attributes, int mode);
int dnnl_primitive_attr_set_rnn_data_qparams(handle attributes, float scale, float shift);
int dnnl_primitive_attr_set_rnn_weights_qparams(handle attributes, dim count, int mask,
                                                const float *scales);
int dnnl_primitive_attr_set_rnn_weights_projection_qparams(handle attributes, dim count, int mask,
                                                           const float *scales);
int dnnl_post_ops_create(handle *post_ops);
int dnnl_post_ops_append_sum(handle post_ops, float scale, int32_t zero_point, int type);
int dnnl_post_ops_append_eltwise(handle post_ops, int algorithm, float alpha, float beta);
int dnnl_post_ops_append_binary(handle post_ops, int algorithm, handle operand);
int dnnl_post_ops_append_binary_v2(handle post_ops, int algorithm, handle operand,
                                   handle condition);
int dnnl_post_ops_append_prelu(handle post_ops, int mask);
int dnnl_post_ops_destroy(handle post_ops);
int dnnl_primitive_attr_destroy(handle attributes);

int dnnl_primitive_desc_next_impl(handle desc);
int dnnl_primitive_desc_query(handle desc, int what, int index, void *result);
handle dnnl_primitive_desc_query_md(handle desc, int what, int index);
int dnnl_primitive_desc_destroy(handle desc);
int dnnl_primitive_create(handle *primitive, handle desc);
int dnnl_primitive_execute(handle primitive, handle stream, int count, const argument *arguments);
int dnnl_primitive_destroy(handle primitive);

int dnnl_convolution_forward_primitive_desc_create(handle *desc, handle engine, int pass,
                                                   int algorithm, handle src, handle weights,
                                                   handle bias, handle dst, const dim *strides,
                                                   const dim *dilation, const dim *left,
                                                   const dim *right, handle attributes);
int dnnl_convolution_backward_data_primitive_desc_create(handle *desc, handle engine, int algorithm,
                                                         handle diff_src, handle weights,
                                                         handle diff_dst, const dim *strides,
                                                         const dim *dilation, const dim *left,
                                                         const dim *right, handle forward,
                                                         handle attributes);
int dnnl_convolution_backward_weights_primitive_desc_create(
    handle *desc, handle engine, int algorithm, handle src, handle diff_weights, handle diff_bias,
    handle diff_dst, const dim *strides, const dim *dilation, const dim *left, const dim *right,
    handle forward, handle attributes);

int dnnl_deconvolution_forward_primitive_desc_create(handle *desc, handle engine, int pass,
                                                     int algorithm, handle src, handle weights,
                                                     handle bias, handle dst, const dim *strides,
                                                     const dim *dilation, const dim *left,
                                                     const dim *right, handle attributes);
int dnnl_deconvolution_backward_data_primitive_desc_create(handle *desc, handle engine,
                                                           int algorithm, handle diff_src,
                                                           handle weights, handle diff_dst,
                                                           const dim *strides, const dim *dilation,
                                                           const dim *left, const dim *right,
                                                           handle forward, handle attributes);
int dnnl_deconvolution_backward_weights_primitive_desc_create(
    handle *desc, handle engine, int algorithm, handle src, handle diff_weights, handle diff_bias,
    handle diff_dst, const dim *strides, const dim *dilation, const dim *left, const dim *right,
    handle forward, handle attributes);

int dnnl_inner_product_forward_primitive_desc_create(handle *desc, handle engine, int pass,
                                                     handle src, handle weights, handle bias,
                                                     handle dst, handle attributes);
int dnnl_inner_product_backward_data_primitive_desc_create(handle *desc, handle engine,
                                                           handle diff_src, handle weights,
                                                           handle diff_dst, handle forward,
                                                           handle attributes);
int dnnl_inner_product_backward_weights_primitive_desc_create(handle *desc, handle engine,
                                                              handle src, handle diff_weights,
                                                              handle diff_bias, handle diff_dst,
                                                              handle forward, handle attributes);

int dnnl_matmul_primitive_desc_create(handle *desc, handle engine, handle src, handle weights,
                                      handle bias, handle dst, handle attributes);

int dnnl_pooling_forward_primitive_desc_create(handle *desc, handle engine, int pass, int algorithm,
                                               handle src, handle dst, const dim *strides,
                                               const dim *kernel, const dim *dilation,
                                               const dim *left, const dim *right,
                                               handle attributes);
int dnnl_pooling_backward_primitive_desc_create(handle *desc, handle engine, int algorithm,
                                                handle diff_src, handle diff_dst,
                                                const dim *strides, const dim *kernel,
                                                const dim *dilation, const dim *left,
                                                const dim *right, handle forward,
                                                handle attributes);

int dnnl_lrn_forward_primitive_desc_create(handle *desc, handle engine, int pass, int algorithm,
                                           handle src, handle dst, dim size, float alpha,
                                           float beta, float k, handle attributes);
int dnnl_lrn_backward_primitive_desc_create(handle *desc, handle engine, int algorithm,
                                            handle diff_src, handle diff_dst, handle src, dim size,
                                            float alpha, float beta, float k, handle forward,
                                            handle attributes);

int dnnl_batch_normalization_forward_primitive_desc_create(handle *desc, handle engine, int pass,
                                                           handle src, handle dst, float eps,
                                                           unsigned flags, handle attributes);
int dnnl_batch_normalization_backward_primitive_desc_create(handle *desc, handle engine, int pass,
                                                            handle diff_src, handle diff_dst,
                                                            handle src, float eps, unsigned flags,
                                                            handle forward, handle attributes);

int dnnl_eltwise_forward_primitive_desc_create(handle *desc, handle engine, int pass, int algorithm,
                                               handle src, handle dst, float alpha, float beta,
                                               handle attributes);
int dnnl_eltwise_backward_primitive_desc_create(handle *desc, handle engine, int algorithm,
                                                handle diff_src, handle diff_dst, handle data,
                                                float alpha, float beta, handle forward,
                                                handle attributes);

int dnnl_softmax_forward_primitive_desc_create(handle *desc, handle engine, int pass, int algorithm,
                                               handle src, handle dst, int axis, handle attributes);
int dnnl_softmax_backward_primitive_desc_create(handle *desc, handle engine, int algorithm,
                                                handle diff_src, handle diff_dst, handle dst,
                                                int axis, handle forward, handle attributes);

int dnnl_shuffle_forward_primitive_desc_create(handle *desc, handle engine, int pass, handle src,
                                               handle dst, int axis, dim group, handle attributes);
int dnnl_shuffle_backward_primitive_desc_create(handle *desc, handle engine, handle diff_src,
                                                handle diff_dst, int axis, dim group,
                                                handle forward, handle attributes);

int dnnl_concat_primitive_desc_create(handle *desc, handle engine, handle dst, int count, int axis,
                                      const handle *sources, handle attributes);
int dnnl_sum_primitive_desc_create(handle *desc, handle engine, handle dst, int count,
                                   const float *scales, const handle *sources, handle attributes);
int dnnl_reorder_primitive_desc_create(handle *desc, handle src, handle src_engine, handle dst,
                                       handle dst_engine, handle attributes);

int dnnl_layer_normalization_forward_primitive_desc_create_v2(handle *desc, handle engine, int pass,
                                                              handle src, handle dst,
                                                              handle statistics, int parameter_type,
                                                              float eps, unsigned flags,
                                                              handle attributes);
int dnnl_layer_normalization_backward_primitive_desc_create_v2(
    handle *desc, handle engine, int pass, handle diff_src, handle diff_dst, handle src,
    handle statistics, int diff_parameter_type, int parameter_type, float eps, unsigned flags,
    handle forward, handle attributes);
int dnnl_group_normalization_forward_primitive_desc_create(handle *desc, handle engine, int pass,
                                                           handle src, handle dst, dim groups,
                                                           float eps, unsigned flags,
                                                           handle attributes);
int dnnl_group_normalization_backward_primitive_desc_create(handle *desc, handle engine, int pass,
                                                            handle diff_src, handle diff_dst,
                                                            handle src, dim groups, float eps,
                                                            unsigned flags, handle forward,
                                                            handle attributes);

int dnnl_binary_primitive_desc_create_v2(handle *desc, handle engine, int algorithm, handle src0,
                                         handle src1, handle condition, handle dst,
                                         handle attributes);
int dnnl_reduction_primitive_desc_create(handle *desc, handle engine, int algorithm, handle src,
                                         handle dst, float p, float eps, handle attributes);

int dnnl_prelu_forward_primitive_desc_create(handle *desc, handle engine, int pass, handle src,
                                             handle weights, handle dst, handle attributes);
int dnnl_prelu_backward_primitive_desc_create(handle *desc, handle engine, handle src,
                                              handle weights, handle diff_src, handle diff_weights,
                                              handle diff_dst, handle forward, handle attributes);

int dnnl_resampling_forward_primitive_desc_create(handle *desc, handle engine, int pass,
                                                  int algorithm, const float *factors, handle src,
                                                  handle dst, handle attributes);
int dnnl_resampling_backward_primitive_desc_create(handle *desc, handle engine, int algorithm,
                                                   const float *factors, handle diff_src,
                                                   handle diff_dst, handle forward,
                                                   handle attributes);

/* The Graph API. */
typedef struct {
    size_t id;
    int rank;
    dim shape[12];
    int type, property, layout_type;
    dim strides[12];
} logical_tensor;

int dnnl_graph_logical_tensor_init_with_strides(logical_tensor *tensor, size_t id, int type,
                                                int32_t rank, const dim *shape, const dim *strides,
                                                int property);
int dnnl_graph_op_create(handle *op, size_t id, int kind, const char *name);
int dnnl_graph_op_add_input(handle op, const logical_tensor *tensor);
int dnnl_graph_op_add_output(handle op, const logical_tensor *tensor);
int dnnl_graph_op_set_attr_s64(handle op, int name, const int64_t *value, size_t count);
int dnnl_graph_op_set_attr_bool(handle op, int name, const uint8_t *value, size_t count);
int dnnl_graph_op_set_attr_str(handle op, int name, const char *value, size_t length);
int dnnl_graph_op_destroy(handle op);
int dnnl_graph_graph_create(handle *graph, int engine_kind);
int dnnl_graph_add_op(handle graph, handle op);
int dnnl_graph_graph_finalize(handle graph);
int dnnl_graph_graph_filter(handle graph, int policy);
int dnnl_graph_graph_get_partition_num(handle graph, size_t *count);
int dnnl_graph_graph_get_partitions(handle graph, size_t count, handle *partitions);
int dnnl_graph_graph_destroy(handle graph);
int dnnl_graph_partition_is_supported(handle partition, uint8_t *is_supported);
int dnnl_graph_partition_get_input_ports_num(handle partition, size_t *count);
int dnnl_graph_partition_get_input_ports(handle partition, size_t count, logical_tensor *inputs);
int dnnl_graph_partition_compile(handle partition, handle compiled, size_t input_count,
                                 logical_tensor **inputs, size_t output_count,
                                 logical_tensor **outputs, handle engine);
int dnnl_graph_partition_destroy(handle partition);
int dnnl_graph_compiled_partition_create(handle *compiled, handle partition);
int dnnl_graph_compiled_partition_execute(handle compiled, handle stream, size_t input_count,
                                          handle *inputs, size_t output_count, handle *outputs);
int dnnl_graph_compiled_partition_destroy(handle compiled);
int dnnl_graph_tensor_create(handle *tensor, const logical_tensor *logical, handle engine,
                             void *data);
int dnnl_graph_tensor_destroy(handle tensor);

/* The recurrent cells are declared in rnn.py, from the tensors that each takes. */
