/* CuPy's kernels that fill and copy arrays. Each takes (input, output, indexer), where the input may be a scalar. */
#include "kernels.h"

/* CArray<T, rank>, from cupy/carray.cuh */
typedef struct {
    void *data;
    long count;
    long axes[]; /* the shape, and then the strides in bytes */
} CArray;

static int rank_of(const Launch *launch, int index) {
    return (launch->argument_sizes[index] - sizeof(CArray)) / (2 * sizeof(long));
}

static Operand array_operand(const Launch *launch, int index, Type type) {
    const CArray *array = launch->arguments[index];
    Operand operand = {.type = type, .data = array->data};
    int rank = rank_of(launch, index);
    for (int axis = 0; axis < rank; axis++)
        operand.strides[axis] = array->axes[rank + axis] / (long)size_of(type);
    return operand;
}

static bool takes_scalar(const Launch *launch) {
    return launch->argument_sizes[0] < sizeof(CArray);
}

static cudaError_t assign(const Launch *launch, Type out, Type in) {
    Map map = {.operation = COPY, .rank = rank_of(launch, 1), .b = NO_OPERAND};
    if (out == UNKNOWN_TYPE || in == UNKNOWN_TYPE || map.rank > MAX_RANK)
        return unimplemented_kernel(launch);
    memcpy(map.shape, ((const CArray *)launch->arguments[1])->axes, map.rank * sizeof(long));
    map.out = array_operand(launch, 1, out);
    map.a = takes_scalar(launch) ? constant(load(in, launch->arguments[0])) : array_operand(launch, 0, in);
    return launch_map(launch, &map);
}

/* The name does not tell the type, but the value has the array's, so any type of that size will do. */
static cudaError_t fill(const Launch *launch) {
    static const Type by_size[] = {[1] = UINT8, [2] = UINT16, [4] = UINT32, [8] = UINT64};
    size_t size = launch->argument_sizes[0];
    Type type = size <= sizeof(uint64_t) ? by_size[size] : UNKNOWN_TYPE;
    return assign(launch, type, type);
}

static Type dtype_named(const char *name) {
    static const struct {
        const char *name;
        Type type;
    } dtypes[] = {
        {"bool", BOOL},   {"int8", INT8},       {"uint8", UINT8},     {"int32", INT32},
        {"int64", INT64}, {"float16", FLOAT16}, {"float32", FLOAT32}, {"float64", FLOAT64},
    };
    for (size_t i = 0; i < sizeof dtypes / sizeof *dtypes; i++)
        if (strcmp(name, dtypes[i].name) == 0)
            return dtypes[i].type;
    return UNKNOWN_TYPE;
}

/* The name has both dtypes, but for a scalar only its kind, such as "float". */
static cudaError_t copy(const Launch *launch) {
    char in[40] = "", out[16] = "";
    sscanf(launch->name, "cupy_copy__%15[^_]_%15s", in, out);
    if (takes_scalar(launch) && strcmp(in, "bool") != 0)
        sprintf(in + strlen(in), "%zu", 8 * launch->argument_sizes[0]);
    return assign(launch, dtype_named(out), dtype_named(in));
}

const Kernel cupy_kernels[] = {
    {.pattern = "cupy_fill", .start = fill},
    {.pattern = "cupy_copy__*", .start = copy},
    {.pattern = "busy", .start = launch_nothing}, /* the tests' own, which keeps a real GPU's stream occupied */
    {0},
};
