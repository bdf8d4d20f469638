/* ONNX Runtime's kernels for Slice, Transpose and Concat, which only move elements. Above each function are the
 * kernel's template arguments and its parameters.
 */
#include "ort.h"

/* <is_gradient, rank, T>(starts, steps, input_strides, output_strides, input, output, count) */
static cudaError_t slice(const Launch *launch) {
    Type type = template_type(launch->name, 2);
    const long *starts = ARGUMENT(launch, 0, Longs).items, *steps = ARGUMENT(launch, 1, Longs).items;
    const long *strides = ARGUMENT(launch, 2, Longs).items;
    Map map = flat_map(COPY, ARGUMENT(launch, 6, int), vector(type, POINTER(launch, 5)),
                       vector(type, POINTER(launch, 4)), NO_OPERAND);
    unflatten(&map, atoi(template_argument(launch->name, 1)), launch->arguments[3]);
    for (int axis = 0; axis < map.rank; axis++) {
        map.a.data = (const char *)map.a.data + starts[axis] * strides[axis] * size_of(type);
        map.a.strides[axis] = steps[axis] * strides[axis];
    }
    return launch_map(launch, &map);
}

/* <T>(rank, permuted_input_strides, input, output_strides, output, count) */
static cudaError_t transpose(const Launch *launch) {
    Type type = template_type(launch->name, 0);
    Map map = flat_map(COPY, ARGUMENT(launch, 5, int), vector(type, POINTER(launch, 4)),
                       vector(type, POINTER(launch, 2)), NO_OPERAND);
    unflatten(&map, ARGUMENT(launch, 0, int), launch->arguments[3]);
    set_strides(&map.a, ARGUMENT(launch, 1, Longs).items);
    return launch_map(launch, &map);
}

/* <T>(rows, columns, matrix_stride, input, output), with one matrix for each layer of the grid */
static cudaError_t transpose_matrices(const Launch *launch) {
    Map map = transposition(template_type(launch->name, 0), POINTER(launch, 4), POINTER(launch, 3),
                            ARGUMENT(launch, 0, long), ARGUMENT(launch, 1, long));
    map.rank = 3;
    map.shape[2] = launch->grid.z;
    map.out.strides[2] = map.a.strides[2] = ARGUMENT(launch, 2, long);
    return launch_map(launch, &map);
}

/* (output, input, columns, rows) */
static cudaError_t transpose_halves(const Launch *launch) {
    Map map = transposition(FLOAT16, POINTER(launch, 0), POINTER(launch, 1), ARGUMENT(launch, 3, int),
                            ARGUMENT(launch, 2, int));
    return launch_map(launch, &map);
}

/* ---- Concat. The output is a matrix, of which each input fills the next few columns. */

enum { MAX_PASSED = 32 };
typedef TARRAY(const void *, MAX_PASSED) PassedInputs;
typedef TARRAY(long, MAX_PASSED) PassedLongs;
typedef TARRAY(DivMod, MAX_PASSED) PassedDivMods;

/* A table in device memory is read only as the kernel runs, so that a stale one gives a wrong result. */
typedef struct {
    long element_size, rows, columns;
    long slice; /* the columns for each step along the axis */
    void *output;
    const void *const *input_table; /* in device memory; if NULL, `inputs` holds them */
    const void *inputs[MAX_PASSED];
    const long *length_table; /* each input's length along the axis; if NULL, `same_length` or else `lengths` */
    long same_length, lengths[MAX_PASSED];
} Concat;

static void run_concat(const void *arguments) {
    const Concat *concat = arguments;
    long pitch = concat->columns * concat->element_size;
    char *output = touch(concat->output, concat->rows * pitch);
    for (long i = 0, filled = 0; output && filled < pitch; i++) {
        const long *length = concat->same_length ? &concat->same_length : concat->lengths + i;
        if (concat->length_table)
            length = touch(concat->length_table + i, sizeof(long));
        const void *const *address = concat->inputs + i;
        if (concat->input_table)
            address = touch(concat->input_table + i, sizeof(void *));
        if (!length || !address)
            return;

        long width = *length * concat->slice * concat->element_size;
        if (width < 0 || width > pitch - filled) {
            poison(fault(cudaErrorIllegalAddress, "the inputs of a Concat are longer than its output"));
            return;
        }
        const char *input = touch(*address, concat->rows * width);
        if (!input)
            return;
        for (long row = 0; row < concat->rows; row++)
            memcpy(output + row * pitch + filled, input + row * width, width);
        filled += width;
    }
}

static Concat concat_of(const Launch *launch, void *output, long count, long columns, long slice) {
    long element_size = size_of(template_type(launch->name, 0));
    return (Concat){element_size, count / columns, columns, slice, .output = output};
}

static void pass_inputs(Concat *concat, const PassedInputs *inputs) {
    memcpy(concat->inputs, inputs->items, sizeof concat->inputs);
}

static cudaError_t launch_concat(const Launch *launch, const Concat *concat) {
    if (concat->element_size == 0)
        return unimplemented_kernel(launch);
    return queue_kernel(launch->stream, run_concat, concat, sizeof *concat);
}

/* <T, Inputs>(columns, slice, length, output, inputs, count) */
static cudaError_t concat_same_lengths(const Launch *launch) {
    Concat concat =
        concat_of(launch, POINTER(launch, 3), ARGUMENT(launch, 5, int), DIVISOR(launch, 0), DIVISOR(launch, 1));
    concat.same_length = DIVISOR(launch, 2);
    if (strstr(launch->name, "TArray"))
        pass_inputs(&concat, launch->arguments[4]);
    else
        concat.input_table = POINTER(launch, 4);
    return launch_concat(launch, &concat);
}

/* <T>(columns, slice, lengths, ends, input_of_each_step, output, inputs, count) */
static cudaError_t concat_by_tables(const Launch *launch) {
    Concat concat =
        concat_of(launch, POINTER(launch, 5), ARGUMENT(launch, 7, int), DIVISOR(launch, 0), DIVISOR(launch, 1));
    concat.length_table = POINTER(launch, 2);
    concat.input_table = POINTER(launch, 6);
    return launch_concat(launch, &concat);
}

/* <T>(columns, slice, ends, output, inputs, count) */
static cudaError_t concat_output_major(const Launch *launch) {
    Concat concat =
        concat_of(launch, POINTER(launch, 3), ARGUMENT(launch, 5, int), DIVISOR(launch, 0), DIVISOR(launch, 1));
    const PassedLongs *ends = launch->arguments[2];
    for (int i = 0; i < ends->count; i++)
        concat.lengths[i] = ends->items[i] - (i ? ends->items[i - 1] : 0);
    pass_inputs(&concat, launch->arguments[4]);
    return launch_concat(launch, &concat);
}

/* <T>(inputs, last_blocks, first_columns, widths, rows, columns, output) */
static cudaError_t concat_input_major(const Launch *launch) {
    long rows = ARGUMENT(launch, 4, int), columns = ARGUMENT(launch, 5, int);
    Concat concat = concat_of(launch, POINTER(launch, 6), rows * columns, columns, 1);
    const PassedDivMods *widths = launch->arguments[3];
    for (int i = 0; i < widths->count; i++)
        concat.lengths[i] = widths->items[i].divisor;
    pass_inputs(&concat, launch->arguments[0]);
    return launch_concat(launch, &concat);
}

const Kernel ort_layout_kernels[] = {
    {.pattern = "_SliceKernel<false, *", .start = slice},
    {.pattern = "TransposeKernel<*", .start = transpose},
    {.pattern = "Transpose3DKernel<*", .start = transpose_matrices},
    {.pattern = "transposeNoOverlap(__half*", .start = transpose_halves},
    {.pattern = "_ConcatKernelSameConcatDim<*", .start = concat_same_lengths},
    {.pattern = "_ConcatKernel<*", .start = concat_by_tables},
    {.pattern = "_ConcatKernelOutputMajor<*", .start = concat_output_major},
    {.pattern = "_ConcatKernelInputMajor<*", .start = concat_input_major},
    {0},
};
