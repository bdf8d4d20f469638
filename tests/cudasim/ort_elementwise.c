/* ONNX Runtime's elementwise kernels. Above each function are the kernel's template arguments and its parameters.
 *
 * A count of elements is an int in some releases and a long in others. Reading its low half serves both.
 */
#include "ort.h"

/* <In, Out, Functor>(input, output, functor, count) */
static cudaError_t unary(const Launch *launch) {
    Operand in = vector(template_type(launch->name, 0), POINTER(launch, 0));
    Operand out = vector(template_type(launch->name, 1), POINTER(launch, 1));
    Operand divisor = launch->operation == DIVIDE ? constant(load(in.type, launch->arguments[2])) : NO_OPERAND;
    Map map = flat_map(launch->operation, ARGUMENT(launch, 3, int), out, in, divisor);
    return launch_map(launch, &map);
}

/* The binary kernels list the types of the output and of the two inputs, from the template argument `first_type`. */
static Map binary_map(const Launch *launch, int first_type, int out, int a, int b, int count) {
    return flat_map(launch->operation, ARGUMENT(launch, count, int),
                    vector(template_type(launch->name, first_type), POINTER(launch, out)),
                    vector(template_type(launch->name, first_type + 1), POINTER(launch, a)),
                    vector(template_type(launch->name, first_type + 2), POINTER(launch, b)));
}

/* <a_advances, b_advances, Out, A, B, Functor>(a, b, output, functor, count) */
static cudaError_t binary_flat(const Launch *launch) {
    Map map = binary_map(launch, 2, 2, 0, 1, 4);
    map.a.strides[0] = template_flag(launch->name, 0);
    map.b.strides[0] = template_flag(launch->name, 1);
    return launch_map(launch, &map);
}

/* <Out, A, B, Functor, a_broadcasts, b_broadcasts>(rank, a_strides, a, b_strides, b, strides, output, functor, count)
 */
static cudaError_t binary_broadcast(const Launch *launch) {
    Map map = binary_map(launch, 0, 6, 2, 4, 8);
    unflatten(&map, ARGUMENT(launch, 0, int), launch->arguments[5]);
    set_strides(&map.a, template_flag(launch->name, 4) ? ARGUMENT(launch, 1, Longs).items : map.out.strides);
    set_strides(&map.b, template_flag(launch->name, 5) ? ARGUMENT(launch, 3, Longs).items : map.out.strides);
    return launch_map(launch, &map);
}

/* Reshapes a flat map to [batch, channels, height], where `b` has one element for each channel. */
static cudaError_t launch_per_channel(const Launch *launch, Map map, long channels, long height) {
    map.rank = 3;
    map.shape[0] /= channels * height;
    map.shape[1] = channels;
    map.shape[2] = height;
    set_strides(&map.out, (long[MAX_RANK]){channels * height, height, 1});
    set_strides(&map.a, map.out.strides);
    set_strides(&map.b, (long[MAX_RANK]){0, 1, 0});
    return launch_map(launch, &map);
}

/* <Out, A, B, Functor>(a, b, height, output, functor, count) */
static cudaError_t binary_per_channel(const Launch *launch) {
    Map map = binary_map(launch, 0, 3, 0, 1, 5);
    return launch_per_channel(launch, map, map.shape[0] / DIVISOR(launch, 2), DIVISOR(launch, 2));
}

/* <Out, A, B, Functor>(a, b, height, channels, output, functor, count) */
static cudaError_t binary_per_channel_batched(const Launch *launch) {
    return launch_per_channel(launch, binary_map(launch, 0, 4, 0, 1, 6), DIVISOR(launch, 3), DIVISOR(launch, 2));
}

/* <T>(output, value, count) */
static cudaError_t fill(const Launch *launch) {
    Operand out = vector(template_type(launch->name, 0), POINTER(launch, 0));
    Map map = flat_map(COPY, ARGUMENT(launch, 2, int), out, constant(load(out.type, launch->arguments[1])), NO_OPERAND);
    return launch_map(launch, &map);
}

/* <T, Index, is_scaled>(bias, output, count, columns, row_stride, column_stride, scale), for Gemm */
static cudaError_t broadcast_bias(const Launch *launch) {
    long columns = DIVISOR(launch, 3);
    Map map = {
        .operation = MULTIPLY,
        .rank = 2,
        .shape = {ARGUMENT(launch, 2, long) / columns, columns},
        .out = {.type = FLOAT32, .data = POINTER(launch, 1), .strides = {columns, 1}},
        .a = {.type = FLOAT32, .data = POINTER(launch, 0)},
        .b = constant(template_flag(launch->name, 2) ? ARGUMENT(launch, 6, float) : 1),
    };
    set_strides(&map.a, (long[MAX_RANK]){ARGUMENT(launch, 4, int), ARGUMENT(launch, 5, int)});
    return launch_map(launch, &map);
}

// clang-format off
#define UNARY(functor, operation) {"_UnaryElementWise<*" functor "<*", unary, operation}
#define BINARY(functor, operation)                                                                                     \
    {"_BinaryElementWiseSimple<*" functor "<*", binary_flat, operation},                                               \
    {"_BinaryElementWise<*" functor "<*", binary_broadcast, operation},                                                \
    {"_BinaryElementWiseRhsPerChannelBatch1<*" functor "<*", binary_per_channel, operation},                           \
    {"_BinaryElementWiseRhsPerChannelBatchN<*" functor "<*", binary_per_channel_batched, operation}
// clang-format on

const Kernel ort_elementwise_kernels[] = {
    UNARY("OP_Cast", COPY),
    UNARY("OP_CastSat", COPY),
    UNARY("OP_Neg", NEGATE),
    UNARY("OP_Abs", ABSOLUTE),
    UNARY("OP_Relu", RELU),
    UNARY("OP_Sqrt", SQUARE_ROOT),
    UNARY("OP_Exp", EXPONENTIAL),
    UNARY("OP_Tanh", TANH),
    UNARY("OP_Sigmoid", SIGMOID),
    UNARY("OP_Div", DIVIDE), /* by a constant, for a mean */
    BINARY("OP_Add", ADD),
    BINARY("OP_Sub", SUBTRACT),
    BINARY("OP_Mul", MULTIPLY),
    BINARY("OP_Div", DIVIDE),
    BINARY("OP_Equal", EQUAL),
    BINARY("OP_Greater", GREATER),
    BINARY("OP_Less", LESS),
    {.pattern = "_Fill<*", .start = fill},
    {.pattern = "BroadcastBiasKernel<float, int, *", .start = broadcast_bias},
    {0},
};
