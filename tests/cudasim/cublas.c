/* cuBLAS: handles, products of float matrices, copies and transposition. Matrices are stored column by column. */
#include "kernels.h"
#include <cublasLt.h>
#include <cublas_v2.h>

typedef struct cublasContext {
    cudaStream_t stream;
    cublasMath_t math_mode;
} Handle;

static cublasStatus_t status_of(cudaError_t error) {
    if (error == cudaErrorNotSupported)
        return CUBLAS_STATUS_NOT_SUPPORTED;
    return error ? CUBLAS_STATUS_EXECUTION_FAILED : CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasCreate(cublasHandle_t *handle) {
    ENTER();
    *handle = calloc(1, sizeof(Handle));
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasDestroy(cublasHandle_t handle) {
    free(handle);
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtCreate(cublasLtHandle_t *handle) {
    *handle = calloc(1, sizeof(Handle));
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtDestroy(cublasLtHandle_t handle) {
    free(handle);
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetStream(cublasHandle_t handle, cudaStream_t stream) {
    handle->stream = stream;
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetMathMode(cublasHandle_t handle, cublasMath_t mode) {
    handle->math_mode = mode;
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasGetMathMode(cublasHandle_t handle, cublasMath_t *mode) {
    *mode = handle->math_mode;
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetWorkspace(UNUSED cublasHandle_t handle, UNUSED void *workspace, UNUSED size_t size) {
    return CUBLAS_STATUS_SUCCESS;
}

/* With a step of 0, Gemm spreads a scalar bias with it. */
cublasStatus_t cublasScopy(cublasHandle_t handle, int length, const float *x, int x_step, float *y, int y_step) {
    ENTER();
    if (x_step < 0 || y_step < 0)
        return status_of(unimplemented("cublasScopy with a negative step"));
    Map map = flat_map(COPY, length, vector(FLOAT32, y), vector(FLOAT32, x), NO_OPERAND);
    map.out.strides[0] = y_step;
    map.a.strides[0] = x_step;
    return status_of(queue_map(handle->stream, &map));
}

/* ---- Products */

/* A batch of matrices, as they are after any transposition. */
typedef struct {
    const float *data;
    long rows, columns;
    long row_stride, column_stride, batch_stride;
} Matrices;

/* c = alpha * a * b + beta * c */
typedef struct {
    Matrices a, b, c;
    float alpha, beta;
    int batch;
} Product;

static Matrices matrices(const float *data, cublasOperation_t operation, long rows, long columns, long leading,
                         long batch_stride) {
    bool is_plain = operation == CUBLAS_OP_N;
    return (Matrices){data, rows, columns, is_plain ? 1 : leading, is_plain ? leading : 1, batch_stride};
}

static float *touch_matrix(const Matrices *matrices, int index) {
    long last = (matrices->rows - 1) * matrices->row_stride + (matrices->columns - 1) * matrices->column_stride;
    long span = matrices->rows && matrices->columns ? last + 1 : 0;
    return touch(matrices->data + index * matrices->batch_stride, span * sizeof(float));
}

/* The benchmarks spend their time here. With a stride of 1 the compiler vectorises it. */
__attribute__((optimize("O3"), target_clones("arch=haswell", "default"))) static void
add_scaled(float *restrict sums, const float *restrict terms, long stride, float factor, long length) {
    for (long i = 0; i < length; i++)
        sums[i] += factor * terms[i * stride];
}

static void multiply(const Product *product, float *c, const float *a, const float *b) {
    const long rows = product->c.rows, columns = product->c.columns, depth = product->a.columns;
    for (long j = 0; j < columns; j++) {
        float *column = c + j * product->c.column_stride;
        for (long i = 0; i < rows; i++)
            column[i] = product->beta ? product->beta * column[i] : 0; /* with no beta, c may hold NaN */
    }
    const long block = 32; /* so many columns of `a` stay in the cache */
    for (long first = 0; first < depth; first += block) {
        for (long j = 0; j < columns; j++) {
            for (long k = first; k < depth && k < first + block; k++) {
                float factor = product->alpha * b[k * product->b.row_stride + j * product->b.column_stride];
                add_scaled(c + j * product->c.column_stride, a + k * product->a.column_stride, product->a.row_stride,
                           factor, rows);
            }
        }
    }
}

static void run_product(const void *arguments) {
    const Product *product = arguments;
    for (int index = 0; index < product->batch; index++) {
        const float *a = touch_matrix(&product->a, index), *b = touch_matrix(&product->b, index);
        float *c = touch_matrix(&product->c, index);
        if (!a || !b || !c)
            return;
        multiply(product, c, a, b);
    }
}

cublasStatus_t cublasSgemmStridedBatched(cublasHandle_t handle, cublasOperation_t on_a, cublasOperation_t on_b, int m,
                                         int n, int k, const float *alpha, const float *a, int lda, long long a_stride,
                                         const float *b, int ldb, long long b_stride, const float *beta, float *c,
                                         int ldc, long long c_stride, int batch) {
    ENTER();
    if (m == 0 || n == 0)
        return CUBLAS_STATUS_SUCCESS;
    Product product = {
        .a = matrices(a, on_a, m, k, lda, a_stride),
        .b = matrices(b, on_b, k, n, ldb, b_stride),
        .c = matrices(c, CUBLAS_OP_N, m, n, ldc, c_stride),
        .alpha = *alpha,
        .beta = *beta,
        .batch = batch,
    };
    return status_of(queue_kernel(handle->stream, run_product, &product, sizeof product));
}

cublasStatus_t cublasSgemm(cublasHandle_t handle, cublasOperation_t on_a, cublasOperation_t on_b, int m, int n, int k,
                           const float *alpha, const float *a, int lda, const float *b, int ldb, const float *beta,
                           float *c, int ldc) {
    ENTER();
    return cublasSgemmStridedBatched(handle, on_a, on_b, m, n, k, alpha, a, lda, 0, b, ldb, 0, beta, c, ldc, 0, 1);
}

/* ---- geam is c = alpha * a + beta * b. Only ONNX Runtime's use of it is here, as a transposition. */

static cublasStatus_t transpose(cublasHandle_t handle, bool is_transposition, Map map, int lda, int ldc) {
    if (!is_transposition)
        return status_of(unimplemented("geam that is not a transposition"));
    map.a.strides[0] = lda;
    map.out.strides[1] = ldc;
    return status_of(queue_map(handle->stream, &map));
}

cublasStatus_t cublasSgeam(cublasHandle_t handle, cublasOperation_t on_a, UNUSED cublasOperation_t on_b, int m, int n,
                           const float *alpha, const float *a, int lda, const float *beta, UNUSED const float *b,
                           UNUSED int ldb, float *c, int ldc) {
    ENTER();
    bool is_transposition = on_a == CUBLAS_OP_T && *alpha == 1 && *beta == 0;
    return transpose(handle, is_transposition, transposition(FLOAT32, c, a, m, n), lda, ldc);
}

cublasStatus_t cublasDgeam(cublasHandle_t handle, cublasOperation_t on_a, UNUSED cublasOperation_t on_b, int m, int n,
                           const double *alpha, const double *a, int lda, const double *beta, UNUSED const double *b,
                           UNUSED int ldb, double *c, int ldc) {
    ENTER();
    bool is_transposition = on_a == CUBLAS_OP_T && *alpha == 1 && *beta == 0;
    return transpose(handle, is_transposition, transposition(FLOAT64, c, a, m, n), lda, ldc);
}
