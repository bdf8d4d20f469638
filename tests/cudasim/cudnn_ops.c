/* cuDNN's handles, and of its older API: reductions, the global average and the addition of a bias, all on floats.
 *
 * That API's descriptors need no GPU, so NVIDIA's library makes them, and is asked here what they hold.
 */
#include "cudnn_common.h"
#include <math.h>

#define NVIDIA(function) ((typeof(function) *)nvidia_function("libcudnn.so.9", #function))

cudnnStatus_t cudnnCreate(cudnnHandle_t *handle) {
    ENTER();
    *handle = calloc(1, sizeof **handle);
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnDestroy(cudnnHandle_t handle) {
    free(handle);
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnSetStream(cudnnHandle_t handle, cudaStream_t stream) {
    handle->stream = stream;
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnGetStream(cudnnHandle_t handle, cudaStream_t *stream) {
    *stream = handle->stream;
    return CUDNN_STATUS_SUCCESS;
}

/* Returns whether the tensor is one of floats. */
static bool read_tensor(Tensor *tensor, cudnnTensorDescriptor_t descriptor, const void *data) {
    cudnnDataType_t type;
    int shape[MAX_RANK], strides[MAX_RANK];
    *tensor = (Tensor){.data = data};
    if (NVIDIA(cudnnGetTensorNdDescriptor)(descriptor, MAX_RANK, &type, &tensor->rank, shape, strides))
        return false;
    for (int axis = 0; axis < tensor->rank; axis++) {
        tensor->shape[axis] = shape[axis];
        tensor->strides[axis] = strides[axis];
    }
    return type == CUDNN_DATA_FLOAT;
}

static bool is_float(const void *scale, float value) {
    return *(const float *)scale == value;
}

/* ---- Reductions, over the axes on which the output has one element */

typedef struct {
    cudnnReduceTensorOp_t operation;
    Tensor in, out;
} Reduction;

static long element_count(const Tensor *tensor) {
    long elements = 1;
    for (int axis = 0; axis < tensor->rank; axis++)
        elements *= tensor->shape[axis];
    return elements;
}

/* Returns where `tensor` keeps the element of that number in `whole`, to whose shape it broadcasts. */
static long offset_of(const Tensor *tensor, const Tensor *whole, long number) {
    long offset = 0;
    for (int axis = whole->rank - 1; axis >= 0; axis--) {
        if (tensor->shape[axis] > 1)
            offset += number % whole->shape[axis] * tensor->strides[axis];
        number /= whole->shape[axis];
    }
    return offset;
}

static void run_reduction(const void *arguments) {
    const Reduction *reduction = arguments;
    const Tensor *in = &reduction->in, *out = &reduction->out;
    const float *input = touch_tensor(in);
    float *output = touch_tensor(out);
    if (!input || !output)
        return;
    bool is_min = reduction->operation == CUDNN_REDUCE_TENSOR_MIN;
    bool is_max = reduction->operation == CUDNN_REDUCE_TENSOR_MAX;
    long inputs = element_count(in), outputs = element_count(out);
    long divisor = reduction->operation == CUDNN_REDUCE_TENSOR_AVG ? inputs / outputs : 1;
    for (long i = 0; i < outputs; i++)
        output[offset_of(out, out, i)] = is_min ? INFINITY : is_max ? -INFINITY : 0;
    for (long i = 0; i < inputs; i++) {
        float value = input[offset_of(in, in, i)], *result = output + offset_of(out, in, i);
        if (is_min)
            *result = fminf(*result, value);
        else if (is_max)
            *result = fmaxf(*result, value);
        else
            *result += value / divisor;
    }
}

/* Neither buffer is used, but ONNX Runtime allocates them as it would on a GPU. */
cudnnStatus_t cudnnGetReductionWorkspaceSize(UNUSED cudnnHandle_t handle, UNUSED cudnnReduceTensorDescriptor_t how,
                                             UNUSED cudnnTensorDescriptor_t in, UNUSED cudnnTensorDescriptor_t out,
                                             size_t *size) {
    *size = 16;
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnGetReductionIndicesSize(cudnnHandle_t handle, cudnnReduceTensorDescriptor_t how,
                                           cudnnTensorDescriptor_t in, cudnnTensorDescriptor_t out, size_t *size) {
    return cudnnGetReductionWorkspaceSize(handle, how, in, out, size);
}

cudnnStatus_t cudnnReduceTensor(cudnnHandle_t handle, cudnnReduceTensorDescriptor_t how, UNUSED void *indices,
                                UNUSED size_t indices_size, UNUSED void *workspace, UNUSED size_t workspace_size,
                                const void *alpha, cudnnTensorDescriptor_t in, const void *input, const void *beta,
                                cudnnTensorDescriptor_t out, void *output) {
    ENTER();
    cudnnReduceTensorOp_t operation;
    cudnnDataType_t type;
    cudnnNanPropagation_t nans;
    cudnnReduceTensorIndices_t wanted_indices;
    cudnnIndicesType_t index_type;
    TRY(NVIDIA(cudnnGetReduceTensorDescriptor)(how, &operation, &type, &nans, &wanted_indices, &index_type));
    bool is_known = operation == CUDNN_REDUCE_TENSOR_ADD || operation == CUDNN_REDUCE_TENSOR_AVG ||
                    operation == CUDNN_REDUCE_TENSOR_MIN || operation == CUDNN_REDUCE_TENSOR_MAX;
    Reduction reduction = {.operation = operation};
    if (!is_known || wanted_indices != CUDNN_REDUCE_TENSOR_NO_INDICES || !read_tensor(&reduction.in, in, input) ||
        !read_tensor(&reduction.out, out, output) || !is_float(alpha, 1) || !is_float(beta, 0))
        return status_of(unimplemented("kind of cudnnReduceTensor"));
    return status_of(queue_kernel(handle->stream, run_reduction, &reduction, sizeof reduction));
}

/* Only an average over the whole of each image. */
cudnnStatus_t cudnnPoolingForward(cudnnHandle_t handle, cudnnPoolingDescriptor_t how, const void *alpha,
                                  cudnnTensorDescriptor_t in, const void *input, const void *beta,
                                  cudnnTensorDescriptor_t out, void *output) {
    ENTER();
    cudnnPoolingMode_t mode;
    cudnnNanPropagation_t nans;
    int rank, window[MAX_RANK], padding[MAX_RANK], strides[MAX_RANK];
    TRY(NVIDIA(cudnnGetPoolingNdDescriptor)(how, 2, &mode, &nans, &rank, window, padding, strides));
    Reduction mean = {.operation = CUDNN_REDUCE_TENSOR_AVG};
    bool is_known = read_tensor(&mean.in, in, input) && read_tensor(&mean.out, out, output) && rank == 2 &&
                    is_float(alpha, 1) && is_float(beta, 0);
    bool is_average =
        mode == CUDNN_POOLING_AVERAGE_COUNT_INCLUDE_PADDING || mode == CUDNN_POOLING_AVERAGE_COUNT_EXCLUDE_PADDING;
    for (int axis = 0; is_known && axis < 2; axis++)
        is_known = window[axis] == mean.in.shape[2 + axis] && padding[axis] == 0;
    if (!is_known || !is_average)
        return status_of(unimplemented("kind of cudnnPoolingForward"));
    return status_of(queue_kernel(handle->stream, run_reduction, &mean, sizeof mean));
}

/* ---- output += bias */

static Operand broadcast(const Tensor *tensor) {
    Operand operand = {.type = FLOAT32, .data = tensor->data};
    for (int axis = 0; axis < tensor->rank; axis++)
        operand.strides[axis] = tensor->shape[axis] > 1 ? tensor->strides[axis] : 0;
    return operand;
}

cudnnStatus_t cudnnAddTensor(cudnnHandle_t handle, const void *alpha, cudnnTensorDescriptor_t in, const void *input,
                             const void *beta, cudnnTensorDescriptor_t out, void *output) {
    ENTER();
    Tensor bias, sum;
    if (!read_tensor(&bias, in, input) || !read_tensor(&sum, out, output) || !is_float(alpha, 1) || !is_float(beta, 1))
        return status_of(unimplemented("kind of cudnnAddTensor"));
    Map map = flat_map(ADD, 0, broadcast(&sum), broadcast(&sum), broadcast(&bias));
    map.rank = sum.rank;
    memcpy(map.shape, sum.shape, sizeof map.shape);
    return status_of(queue_map(handle->stream, &map));
}
