/* PyTorch's elementwise kernels, from ATen/native/cuda/CUDALoops.cuh. Each is one of three loops around a functor:
 *
 *   vectorized_elementwise_kernel(count, functor, pointers)             for contiguous tensors
 *   unrolled_elementwise_kernel(count, functor, pointers, , , in, out)  the same, unaligned or with conversions
 *   elementwise_kernel(count, closure of offsets, pointers and functor) for strided tensors
 *
 * The first pointer is the output's.
 */
#include "kernels.h"

enum { MAX_DIMS = 25 };

typedef struct {
    int rank;
    struct {
        unsigned size, multiplier, shift;
    } axes[MAX_DIMS];
    unsigned strides[]; /* [MAX_DIMS][tensors], in bytes */
} OffsetCalculator;

/* The values of c10::ScalarType. */
static Type scalar_type(int8_t code) {
    static const Type types[INT8_MAX + 1] = {
        [0] = UINT8,
        [1] = INT8,
        [2] = INT16,
        [3] = INT32,
        [4] = INT64,
        [5] = FLOAT16,
        [6] = FLOAT32,
        [7] = FLOAT64,
        [11] = BOOL,
        [15] = BFLOAT16,
        [23] = FLOAT8_E5M2,
        [24] = FLOAT8_E4M3FN,
        [25] = FLOAT8_E5M2FNUZ,
        [26] = FLOAT8_E4M3FNUZ,
    };
    return types[code & INT8_MAX];
}

/* The type in which PyTorch computes with a type, and so passes scalars. */
static Type math_type(Type type) {
    return type == FLOAT16 || type == BFLOAT16 ? FLOAT32 : type;
}

/* Returns the first template argument of a functor. */
static Type functor_type(const Launch *launch, const char *functor) {
    const char *found = strstr(launch->name, functor);
    return found ? template_type(found, 0) : UNKNOWN_TYPE;
}

/* Returns the type of the parameter of the first lambda that has one. */
static Type lambda_type(const Launch *launch) {
    const char *opening = "{lambda(", *at = launch->name;
    while ((at = strstr(at, opening))) {
        at += strlen(opening);
        if (*at != ')')
            return type_named(at);
    }
    return UNKNOWN_TYPE;
}

/* A launch, whichever loop it is. */
typedef struct {
    Map map;
    const char *functor;
    bool is_known;
} Loop;

static void apply_offsets(Map *map, const OffsetCalculator *offsets, int tensors) {
    Operand *operands[] = {&map->out, &map->a, &map->b};
    map->rank = offsets->rank;
    for (int axis = 0; axis < map->rank; axis++) {
        map->shape[axis] = offsets->axes[axis].size;
        for (int i = 0; i < tensors; i++)
            operands[i]->strides[axis] = offsets->strides[axis * tensors + i] / size_of(operands[i]->type);
    }
}

static Loop read_loop(const Launch *launch, Type out, Type in, int inputs) {
    bool is_strided = strncmp(launch->name, "elementwise_kernel<", strlen("elementwise_kernel<")) == 0;
    const OffsetCalculator *offsets = launch->arguments[1];
    Loop loop = {.functor = launch->arguments[1], .is_known = in != UNKNOWN_TYPE};
    void *const *pointers;
    if (is_strided) {
        size_t size = sizeof *offsets + MAX_DIMS * (1 + inputs) * sizeof *offsets->strides;
        pointers = (void *const *)offsets + (size + sizeof(void *) - 1) / sizeof(void *);
        loop.functor = (const char *)(pointers + 1 + inputs);
        loop.is_known &= strstr(launch->name, "gpu_kernel_impl_nocast") && offsets->rank <= MAX_RANK;
    } else {
        pointers = launch->arguments[2];
    }
    if (strstr(launch->name, "LoadWithCast")) {
        loop.is_known &= launch->operation == COPY && inputs == 1;
        in = scalar_type(ARGUMENT(launch, 5, int8_t));
        out = scalar_type(ARGUMENT(launch, 6, int8_t));
    }
    loop.map =
        flat_map(launch->operation, ARGUMENT(launch, 0, int), vector(out, pointers[0]),
                 inputs > 0 ? vector(in, pointers[1]) : NO_OPERAND, inputs > 1 ? vector(in, pointers[2]) : NO_OPERAND);
    if (is_strided && loop.is_known)
        apply_offsets(&loop.map, offsets, 1 + inputs);
    return loop;
}

static cudaError_t launch_loop(const Launch *launch, const Loop *loop) {
    return loop->is_known ? launch_map(launch, &loop->map) : unimplemented_kernel(launch);
}

/* ---- The functors. Above each function are the functor's members. */

/* none */
static cudaError_t unary_lambda(const Launch *launch) {
    Loop loop = read_loop(launch, lambda_type(launch), lambda_type(launch), 1);
    return launch_loop(launch, &loop);
}

/* none */
static cudaError_t absolute(const Launch *launch) {
    Type type = functor_type(launch, "AbsFunctor<");
    Loop loop = read_loop(launch, type, type, 1);
    return launch_loop(launch, &loop);
}

/* {value} */
static cudaError_t fill(const Launch *launch) {
    Type type = functor_type(launch, "FillFunctor<");
    Loop loop = read_loop(launch, type, type, 0);
    loop.map.a = constant(load(type, loop.functor));
    return launch_loop(launch, &loop);
}

/* {alpha} */
static cudaError_t add(const Launch *launch) {
    Type type = functor_type(launch, "CUDAFunctor_add<");
    Loop loop = read_loop(launch, type, type, 2);
    loop.map.alpha = load(math_type(type), loop.functor);
    return launch_loop(launch, &loop);
}

/* {scalar, alpha} */
static cudaError_t add_scalar(const Launch *launch) {
    Type type = functor_type(launch, "CUDAFunctorOnSelf_add<"), math = math_type(type);
    Loop loop = read_loop(launch, type, type, 1);
    loop.map.b = constant(load(math, loop.functor));
    loop.map.alpha = load(math, loop.functor + size_of(math));
    return launch_loop(launch, &loop);
}

/* A symmetric operation is wrapped in a BinaryFunctor {inner} or, with a scalar, in a UnaryFunctor {inner, scalar}. */
static Loop read_symmetric(const Launch *launch, const char *inner, size_t inner_size) {
    const char *unary = strstr(launch->name, "UnaryFunctor<"), *binary = strstr(launch->name, "BinaryFunctor<");
    if (!unary && !binary)
        return (Loop){.is_known = false};
    const char *wrapper = unary ? unary : binary; /* <A, B, Out, Inner> */
    Loop loop = read_loop(launch, template_type(wrapper, 2), template_type(wrapper, 0), unary ? 1 : 2);
    if (unary) {
        Type scalar = functor_type(launch, inner);
        size_t aligned_offset = size_of(scalar) > inner_size ? size_of(scalar) : inner_size;
        loop.map.b = constant(load(scalar, loop.functor + aligned_offset));
    }
    return loop;
}

/* none, which in C++ takes a byte */
static cudaError_t multiply(const Launch *launch) {
    Loop loop = read_symmetric(launch, "MulFunctor<", 1);
    return launch_loop(launch, &loop);
}

/* {is_negated} */
static cudaError_t compare(const Launch *launch) {
    Loop loop = read_symmetric(launch, "CompareEqFunctor<", sizeof(int));
    if (loop.is_known && *(const int *)loop.functor)
        loop.map.operation = NOT_EQUAL;
    return launch_loop(launch, &loop);
}

const Kernel torch_kernels[] = {
    {"*elementwise_kernel<*direct_copy_kernel_cuda*", unary_lambda, COPY},
    {"*elementwise_kernel<*neg_kernel_cuda*", unary_lambda, NEGATE},
    {"*elementwise_kernel<*AbsFunctor<*", absolute, ABSOLUTE},
    {"*elementwise_kernel<*FillFunctor<*", fill, COPY},
    {"*elementwise_kernel<*CUDAFunctor_add<*", add, ADD},
    {"*elementwise_kernel<*CUDAFunctorOnSelf_add<*", add_scalar, ADD},
    {"*elementwise_kernel<*MulFunctor<*", multiply, MULTIPLY},
    {"*elementwise_kernel<*CompareEqFunctor<*", compare, EQUAL},
    {.pattern = "at::cuda::spin_kernel(*", .start = launch_nothing}, /* torch.cuda._sleep */
    {0},
};
