/* cuDNN's backend API, as far as one two-dimensional convolution of floats.
 *
 * A descriptor only stores its attributes. When a plan is executed, the convolution is read back through them:
 * plan, engine configuration, operation graph, operation, and then its tensors.
 */
#include "cudnn_common.h"

typedef struct Attribute {
    struct Attribute *next;
    cudnnBackendAttributeName_t name;
    int64_t count;
    int64_t values[]; /* packed, if they are narrower */
} Attribute;

typedef struct {
    Attribute *attributes; /* the newest first */
} Descriptor;

static size_t value_size(cudnnBackendAttributeType_t type) {
    switch (type) {
    case CUDNN_TYPE_BOOLEAN:
    case CUDNN_TYPE_CHAR: return 1;
    case CUDNN_TYPE_HANDLE:
    case CUDNN_TYPE_INT64:
    case CUDNN_TYPE_DOUBLE:
    case CUDNN_TYPE_VOID_PTR:
    case CUDNN_TYPE_BACKEND_DESCRIPTOR: return 8;
    default: return 4;
    }
}

static const Attribute *find(const Descriptor *descriptor, cudnnBackendAttributeName_t name) {
    const Attribute *attribute = descriptor ? descriptor->attributes : NULL;
    while (attribute && attribute->name != name)
        attribute = attribute->next;
    return attribute;
}

/* Returns the descriptor that is an attribute's only value, or NULL. */
static const Descriptor *child(const Descriptor *descriptor, cudnnBackendAttributeName_t name) {
    const Attribute *attribute = find(descriptor, name);
    return attribute && attribute->count == 1 ? (const Descriptor *)attribute->values[0] : NULL;
}

cudnnStatus_t cudnnBackendCreateDescriptor(UNUSED cudnnBackendDescriptorType_t type,
                                           cudnnBackendDescriptor_t *descriptor) {
    *descriptor = calloc(1, sizeof(Descriptor));
    return CUDNN_STATUS_SUCCESS;
}

/* A plan may outlive the descriptors that it was made from, so none is freed. */
cudnnStatus_t cudnnBackendDestroyDescriptor(UNUSED cudnnBackendDescriptor_t descriptor) {
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendFinalize(UNUSED cudnnBackendDescriptor_t descriptor) {
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendSetAttribute(cudnnBackendDescriptor_t handle, cudnnBackendAttributeName_t name,
                                       cudnnBackendAttributeType_t type, int64_t value_count, const void *values) {
    Descriptor *descriptor = handle;
    Attribute *attribute = calloc(1, sizeof *attribute + value_count * sizeof *attribute->values);
    *attribute = (Attribute){descriptor->attributes, name, value_count};
    memcpy(attribute->values, values, value_count * value_size(type));
    descriptor->attributes = attribute;
    return CUDNN_STATUS_SUCCESS;
}

/* There is one engine, which suits every graph. A number that was never set, such as a workspace's size, is 0. */
cudnnStatus_t cudnnBackendGetAttribute(cudnnBackendDescriptor_t descriptor, cudnnBackendAttributeName_t name,
                                       cudnnBackendAttributeType_t type, int64_t room, int64_t *value_count,
                                       void *values) {
    const Attribute *attribute = find(descriptor, name);
    int64_t found = attribute ? attribute->count : 0;
    if (name == CUDNN_ATTR_ENGINEHEUR_RESULTS) {
        found = 1;
        const Descriptor *graph = child(descriptor, CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH);
        if (room)
            cudnnBackendSetAttribute(*(Descriptor **)values, CUDNN_ATTR_ENGINE_OPERATION_GRAPH, type, 1, &graph);
    } else if (attribute && room && type != CUDNN_TYPE_BACKEND_DESCRIPTOR) {
        memcpy(values, attribute->values, (found < room ? found : room) * value_size(type));
    } else if (!attribute && room == 1 && (type == CUDNN_TYPE_INT32 || type == CUDNN_TYPE_INT64)) {
        found = 1;
        store(type == CUDNN_TYPE_INT32 ? INT32 : INT64, values, name == CUDNN_ATTR_OPERATIONGRAPH_ENGINE_GLOBAL_COUNT);
    }
    if (value_count)
        *value_count = found;
    return CUDNN_STATUS_SUCCESS;
}

/* ---- The convolution */

enum { BATCH, CHANNELS, HEIGHT, WIDTH, CONVOLUTION_RANK };

typedef struct {
    Tensor x, w, y;
    long padding[2], steps[2], dilations[2];
} Convolution;

static long offset(const Tensor *tensor, long image, long channel, long row, long column) {
    const long *strides = tensor->strides;
    return image * strides[BATCH] + channel * strides[CHANNELS] + row * strides[HEIGHT] + column * strides[WIDTH];
}

static float convolve_at(const Convolution *convolution, const float *input, const float *weights, long image,
                         long filter, long row, long column) {
    const Tensor *x = &convolution->x, *w = &convolution->w;
    long groups = x->shape[CHANNELS] / w->shape[CHANNELS], filters_in_group = convolution->y.shape[CHANNELS] / groups;
    long first_channel = filter / filters_in_group * w->shape[CHANNELS];
    float sum = 0;
    for (long i = 0; i < w->shape[HEIGHT]; i++) {
        for (long j = 0; j < w->shape[WIDTH]; j++) {
            long x_row = row * convolution->steps[0] - convolution->padding[0] + i * convolution->dilations[0];
            long x_column = column * convolution->steps[1] - convolution->padding[1] + j * convolution->dilations[1];
            if (x_row < 0 || x_row >= x->shape[HEIGHT] || x_column < 0 || x_column >= x->shape[WIDTH])
                continue;
            for (long channel = 0; channel < w->shape[CHANNELS]; channel++)
                sum += input[offset(x, image, first_channel + channel, x_row, x_column)] *
                       weights[offset(w, filter, channel, i, j)];
        }
    }
    return sum;
}

static void run_convolution(const void *arguments) {
    const Convolution *convolution = arguments;
    const Tensor *y = &convolution->y;
    const float *input = touch_tensor(&convolution->x), *weights = touch_tensor(&convolution->w);
    float *output = touch_tensor(y);
    if (!input || !weights || !output)
        return;
    for (long image = 0; image < y->shape[BATCH]; image++)
        for (long filter = 0; filter < y->shape[CHANNELS]; filter++)
            for (long row = 0; row < y->shape[HEIGHT]; row++)
                for (long column = 0; column < y->shape[WIDTH]; column++)
                    output[offset(y, image, filter, row, column)] =
                        convolve_at(convolution, input, weights, image, filter, row, column);
}

/* Returns whether the attribute has exactly that many values. */
static bool read_longs(long *values, int value_count, const Descriptor *descriptor, cudnnBackendAttributeName_t name) {
    const Attribute *attribute = find(descriptor, name);
    if (!attribute || attribute->count != value_count)
        return false;
    memcpy(values, attribute->values, value_count * sizeof(long));
    return true;
}

/* The variant pack has the addresses, by each tensor's id. Returns whether the tensor is one that is implemented. */
static bool read_tensor(Tensor *tensor, const Descriptor *descriptor, const Descriptor *pack) {
    long id, type;
    *tensor = (Tensor){.rank = CONVOLUTION_RANK};
    if (!read_longs(&id, 1, descriptor, CUDNN_ATTR_TENSOR_UNIQUE_ID) ||
        !read_longs(&type, 1, descriptor, CUDNN_ATTR_TENSOR_DATA_TYPE) ||
        !read_longs(tensor->shape, tensor->rank, descriptor, CUDNN_ATTR_TENSOR_DIMENSIONS) ||
        !read_longs(tensor->strides, tensor->rank, descriptor, CUDNN_ATTR_TENSOR_STRIDES))
        return false;
    const Attribute *ids = find(pack, CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS);
    for (int64_t i = 0; i < ids->count; i++)
        if (ids->values[i] == id)
            tensor->data = (const float *)find(pack, CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS)->values[i];
    return type == CUDNN_DATA_FLOAT;
}

cudnnStatus_t cudnnBackendExecute(cudnnHandle_t handle, cudnnBackendDescriptor_t plan, cudnnBackendDescriptor_t pack) {
    ENTER();
    const Descriptor *engine = child(plan, CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG);
    const Descriptor *graph = child(engine, CUDNN_ATTR_ENGINE_OPERATION_GRAPH);
    const Descriptor *operation = child(graph, CUDNN_ATTR_OPERATIONGRAPH_OPS);
    const Descriptor *how = child(operation, CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_CONV_DESC);
    Convolution convolution;
    if (!read_tensor(&convolution.x, child(operation, CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_X), pack) ||
        !read_tensor(&convolution.w, child(operation, CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_W), pack) ||
        !read_tensor(&convolution.y, child(operation, CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_Y), pack) ||
        !read_longs(convolution.padding, 2, how, CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS) ||
        !read_longs(convolution.steps, 2, how, CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES) ||
        !read_longs(convolution.dilations, 2, how, CUDNN_ATTR_CONVOLUTION_DILATIONS))
        return status_of(unimplemented("cuDNN graph that is not one 2-D convolution of floats"));
    return status_of(queue_kernel(handle->stream, run_convolution, &convolution, sizeof convolution));
}
