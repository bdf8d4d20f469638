/* What the simulated kernels share.
 *
 * No GPU code is run. A kernel is recognised by its name, its arguments are read as its source declares them, and a
 * function of the simulator computes the same result on the host.
 */
#pragma once

#include "sim.h"

#pragma GCC visibility push(hidden)

/* ---- elements.c */

typedef enum {
    UNKNOWN_TYPE,
    BOOL,
    INT8,
    INT16,
    INT32,
    INT64,
    UINT8,
    UINT16,
    UINT32,
    UINT64,
    FLOAT32,
    FLOAT64,
    FLOAT16,
    BFLOAT16,
    FLOAT8_E4M3FN,
    FLOAT8_E4M3FNUZ,
    FLOAT8_E5M2,
    FLOAT8_E5M2FNUZ,
    TYPES
} Type;

/* Holds any value of any type exactly. */
typedef long double Number;

Type type_named(const char *text);
size_t size_of(Type type);
Number load(Type type, const void *element);
void store(Type type, void *element, Number value);

/* ---- map.c */

typedef enum {
    COPY, /* which converts, if the types differ */
    NEGATE,
    ABSOLUTE,
    RELU,
    SQUARE_ROOT,
    EXPONENTIAL,
    TANH,
    SIGMOID,
    ADD,
    SUBTRACT,
    MULTIPLY,
    DIVIDE,
    EQUAL,
    NOT_EQUAL,
    GREATER,
    LESS,
} Operation;

enum { MAX_RANK = 8 };

/* A strided tensor in device memory or, if `is_constant`, the same number everywhere. */
typedef struct {
    Type type;
    const void *data;
    long strides[MAX_RANK]; /* in elements */
    bool is_constant;
    Number constant;
} Operand;

/* out = operation(a, b) at each position of a shape. Most kernels are one of these. */
typedef struct {
    Operation operation;
    int rank;
    long shape[MAX_RANK];
    Operand out, a, b;
    Number alpha; /* ADD is a + alpha * b */
} Map;

Operand vector(Type type, const void *data);
Operand constant(Number value);
Map flat_map(Operation operation, long length, Operand out, Operand a, Operand b);
Map transposition(Type type, void *out, const void *in, long rows, long columns);
cudaError_t queue_map(cudaStream_t stream, const Map *map);

#define NO_OPERAND constant(0)

/* ---- launch.c */

typedef struct {
    const char *name; /* demangled, and without the commonest namespaces */
    Operation operation;
    dim3 grid;
    void **arguments;
    const size_t *argument_sizes; /* known only for a kernel that was loaded from a module */
    cudaStream_t stream;
} Launch;

/* A row of a table of kernels. A table ends with an empty row, and the first pattern that matches wins. */
typedef struct {
    const char *pattern; /* for fnmatch */
    cudaError_t (*start)(const Launch *launch);
    Operation operation; /* tells apart the rows that share `start` */
} Kernel;

extern const Kernel ort_elementwise_kernels[], ort_layout_kernels[], ort_reduction_kernels[];
extern const Kernel torch_kernels[], cupy_kernels[];

#define ARGUMENT(launch, index, type) (*(type *)(launch)->arguments[index])
#define POINTER(launch, index) ARGUMENT(launch, index, void *)

const char *template_argument(const char *name, int index);
Type template_type(const char *name, int index);
bool template_flag(const char *name, int index);
cudaError_t unimplemented_kernel(const Launch *launch);
cudaError_t launch_map(const Launch *launch, const Map *map);
cudaError_t launch_nothing(const Launch *launch);
const Kernel *find_kernel(const char *name);
cudaError_t start_kernel(const Kernel *kernel, Launch launch);

#pragma GCC visibility pop
