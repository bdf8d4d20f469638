/* ONNX Runtime's kernels for sums, Softmax and NonZero. Above each function are the kernel's template arguments and its
 * parameters.
 */
#include "ort.h"
#include <math.h>

/* ---- Kernels over a matrix of floats */

typedef struct {
    const float *input;
    float *output;
    long rows, columns;
    bool is_mean;
} Matrix;

static const float *touch_input(const Matrix *matrix) {
    return touch(matrix->input, matrix->rows * matrix->columns * sizeof(float));
}

static void run_row_sums(const void *arguments) {
    const Matrix *matrix = arguments;
    const float *input = touch_input(matrix);
    float *output = touch(matrix->output, matrix->rows * sizeof(float));
    for (long row = 0; input && output && row < matrix->rows; row++) {
        double sum = 0;
        for (long column = 0; column < matrix->columns; column++)
            sum += *input++;
        output[row] = matrix->is_mean ? sum / matrix->columns : sum;
    }
}

/* <In, Out, Sum, Before, After, is_mean>(rows, columns, input, output, ...) */
static cudaError_t sum_each_row(const Launch *launch) {
    Matrix matrix = {POINTER(launch, 2), POINTER(launch, 3), ARGUMENT(launch, 0, int), ARGUMENT(launch, 1, int),
                     .is_mean = template_flag(launch->name, 5)};
    return queue_kernel(launch->stream, run_row_sums, &matrix, sizeof matrix);
}

/* Adds to the output, which ONNX Runtime has cleared. */
static void run_column_sums(const void *arguments) {
    const Matrix *matrix = arguments;
    const float *input = touch_input(matrix);
    float *output = touch(matrix->output, matrix->columns * sizeof(float));
    for (long i = 0; input && output && i < matrix->rows * matrix->columns; i++)
        output[i % matrix->columns] += input[i];
}

/* <In, Out, Sum>(input, output, rows, columns) */
static cudaError_t sum_each_column(const Launch *launch) {
    Matrix matrix = {POINTER(launch, 0), POINTER(launch, 1), ARGUMENT(launch, 2, int),
                     .columns = ARGUMENT(launch, 3, int)};
    return queue_kernel(launch->stream, run_column_sums, &matrix, sizeof matrix);
}

static void softmax_of_row(float *output, const float *input, long length) {
    float highest = -INFINITY, sum = 0;
    for (long i = 0; i < length; i++)
        highest = fmaxf(highest, input[i]);
    for (long i = 0; i < length; i++) {
        output[i] = expf(input[i] - highest);
        sum += output[i];
    }
    for (long i = 0; i < length; i++)
        output[i] /= sum;
}

static void run_softmax(const void *arguments) {
    const Matrix *matrix = arguments;
    const float *input = touch_input(matrix);
    float *output = touch(matrix->output, matrix->rows * matrix->columns * sizeof(float));
    for (long row = 0; input && output && row < matrix->rows; row++)
        softmax_of_row(output + row * matrix->columns, input + row * matrix->columns, matrix->columns);
}

/* <In, Out, Sum, log2_columns, is_logarithm>(output, input, rows, row_stride, columns) */
static cudaError_t softmax(const Launch *launch) {
    Matrix matrix = {POINTER(launch, 1), POINTER(launch, 0), ARGUMENT(launch, 2, int),
                     .columns = ARGUMENT(launch, 4, int)};
    if (template_flag(launch->name, 4) || ARGUMENT(launch, 3, int) != matrix.columns)
        return unimplemented_kernel(launch);
    return queue_kernel(launch->stream, run_softmax, &matrix, sizeof matrix);
}

/* ---- NonZero counts in each block, has CUB turn the counts into running totals, and then writes the positions.
 *
 * CUB's arguments change with each of its versions. So the first kernel here writes the running totals at once, and the
 * scan that follows it does nothing. Any other scan is unimplemented.
 */

typedef struct {
    Type type;
    const void *input;
    long count;
    void *output;
    long block_size; /* for the totals */
    int rank;        /* this and the rest, for the positions */
    DivMods strides;
    long found;
} NonZero;

static __thread bool is_scan_done;

static void run_totals(const void *arguments) {
    const NonZero *search = arguments;
    size_t size = size_of(search->type), blocks = (search->count + search->block_size - 1) / search->block_size;
    const char *input = touch(search->input, search->count * size);
    int *totals = touch(search->output, blocks * sizeof(int)), total = 0;
    for (long i = 0; input && totals && i < search->count; i++) {
        total += load(search->type, input + i * size) != 0;
        totals[i / search->block_size] = total;
    }
}

static void run_positions(const void *arguments) {
    const NonZero *search = arguments;
    size_t size = size_of(search->type);
    const char *input = touch(search->input, search->count * size);
    long *positions = touch(search->output, search->rank * search->found * sizeof(long)), written = 0;
    for (long i = 0; input && positions && i < search->count && written < search->found; i++) {
        if (load(search->type, input + i * size) == 0)
            continue;
        for (long axis = 0, rest = i; axis < search->rank; axis++) {
            positions[axis * search->found + written] = rest / search->strides.items[axis].divisor;
            rest %= search->strides.items[axis].divisor;
        }
        written++;
    }
}

static NonZero search_of(const Launch *launch, void *output) {
    return (NonZero){template_type(launch->name, 0), POINTER(launch, 0), ARGUMENT(launch, 1, long), .output = output};
}

/* <T, block_size>(input, count, count_in_each_block) */
static cudaError_t count_nonzero(const Launch *launch) {
    NonZero search = search_of(launch, POINTER(launch, 2));
    if (search.type == UNKNOWN_TYPE)
        return unimplemented_kernel(launch);
    search.block_size = atoi(template_argument(launch->name, 1));
    is_scan_done = true;
    return queue_kernel(launch->stream, run_totals, &search, sizeof search);
}

static cudaError_t prepare_scan(const Launch *launch) {
    return is_scan_done ? launch_nothing(launch) : unimplemented_kernel(launch);
}

static cudaError_t scan(const Launch *launch) {
    TRY(prepare_scan(launch));
    is_scan_done = false;
    return cudaSuccess;
}

/* <T, block_size>(input, count, rank, strides, totals, found, positions) */
static cudaError_t locate_nonzero(const Launch *launch) {
    NonZero search = search_of(launch, POINTER(launch, 6));
    search.rank = ARGUMENT(launch, 2, int);
    search.strides = ARGUMENT(launch, 3, DivMods);
    search.found = ARGUMENT(launch, 5, int);
    return queue_kernel(launch->stream, run_positions, &search, sizeof search);
}

const Kernel ort_reduction_kernels[] = {
    {.pattern = "*reduce_matrix_columns_kernel<float, float, float, Identity, Identity, *", .start = sum_each_row},
    {.pattern = "*reduce_matrix_rows_kernel<float, float, float>*", .start = sum_each_column},
    {.pattern = "softmax_warp_forward<float, float, float, *", .start = softmax},
    {.pattern = "NonZeroCountEachBlockKernel<*", .start = count_nonzero},
    {.pattern = "*::DeviceScanInitKernel<*", .start = prepare_scan},
    {.pattern = "*::DeviceScanKernel<*", .start = scan},
    {.pattern = "*NonZeroOutputPositionsKernel<*", .start = locate_nonzero},
    {0},
};
