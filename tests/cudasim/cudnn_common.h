/* What the two halves of cuDNN share. */
#pragma once

#include "kernels.h"
#include <cudnn.h>

struct cudnnContext {
    cudaStream_t stream;
};

/* A strided tensor of floats in device memory. */
typedef struct {
    const float *data;
    int rank;
    long shape[MAX_RANK], strides[MAX_RANK];
} Tensor;

static inline float *touch_tensor(const Tensor *tensor) {
    long last = 0;
    for (int axis = 0; axis < tensor->rank; axis++)
        last += (tensor->shape[axis] - 1) * tensor->strides[axis];
    return touch(tensor->data, (last + 1) * sizeof(float));
}

static inline cudnnStatus_t status_of(cudaError_t error) {
    if (error == cudaErrorNotSupported)
        return CUDNN_STATUS_NOT_SUPPORTED;
    return error ? CUDNN_STATUS_EXECUTION_FAILED : CUDNN_STATUS_SUCCESS;
}
