/* The driver API's functions for streams, events and memory, each as its twin in the runtime API.
 *
 * The two APIs number their errors and flags alike, and share their handles. The driver's functions need a current
 * context, and leave the runtime's last error alone. cuda.h adds the suffix `_v2` where a name has one.
 */
#include "sim.h"

#define FORWARD(call)                                                                                                  \
    ENTER();                                                                                                           \
    TRY(require_context());                                                                                            \
    return (CUresult)(call)

CUresult cuCtxSynchronize(void) {
    FORWARD(cudaDeviceSynchronize());
}

/* ---- Streams */

CUresult cuStreamCreate(CUstream *stream, unsigned flags) {
    FORWARD(cudaStreamCreateWithFlags(stream, flags));
}

CUresult cuStreamCreateWithPriority(CUstream *stream, unsigned flags, int priority) {
    FORWARD(cudaStreamCreateWithPriority(stream, flags, priority));
}

CUresult cuStreamDestroy(CUstream stream) {
    FORWARD(cudaStreamDestroy(stream));
}

CUresult cuStreamSynchronize(CUstream stream) {
    FORWARD(cudaStreamSynchronize(stream));
}

CUresult cuStreamQuery(CUstream stream) {
    FORWARD(cudaStreamQuery(stream));
}

CUresult cuStreamWaitEvent(CUstream stream, CUevent event, unsigned flags) {
    FORWARD(cudaStreamWaitEvent(stream, event, flags));
}

CUresult cuStreamIsCapturing(CUstream stream, CUstreamCaptureStatus *status) {
    FORWARD(cudaStreamIsCapturing(stream, (enum cudaStreamCaptureStatus *)status));
}

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode *mode) {
    return (CUresult)cudaThreadExchangeStreamCaptureMode((enum cudaStreamCaptureMode *)mode);
}

CUresult cuLaunchHostFunc(CUstream stream, CUhostFn function, void *data) {
    FORWARD(cudaLaunchHostFunc(stream, function, data));
}

/* ---- Events */

CUresult cuEventCreate(CUevent *event, unsigned flags) {
    FORWARD(cudaEventCreateWithFlags(event, flags));
}

CUresult cuEventDestroy(CUevent event) {
    FORWARD(cudaEventDestroy(event));
}

CUresult cuEventRecord(CUevent event, CUstream stream) {
    FORWARD(cudaEventRecord(event, stream));
}

CUresult cuEventQuery(CUevent event) {
    FORWARD(cudaEventQuery(event));
}

CUresult cuEventSynchronize(CUevent event) {
    FORWARD(cudaEventSynchronize(event));
}

/* ---- Memory */

CUresult cuMemGetInfo(size_t *available, size_t *total) {
    FORWARD(cudaMemGetInfo(available, total));
}

CUresult cuMemAlloc(CUdeviceptr *address, size_t size) {
    FORWARD(cudaMalloc((void **)address, size));
}

CUresult cuMemFree(CUdeviceptr address) {
    FORWARD(cudaFree((void *)address));
}

CUresult cuMemHostAlloc(void **address, size_t size, unsigned flags) {
    FORWARD(cudaHostAlloc(address, size, flags));
}

CUresult cuMemFreeHost(void *address) {
    FORWARD(cudaFreeHost(address));
}

CUresult cuMemcpy(CUdeviceptr target, CUdeviceptr source, size_t size) {
    FORWARD(cudaMemcpy((void *)target, (void *)source, size, cudaMemcpyDefault));
}

CUresult cuMemcpyAsync(CUdeviceptr target, CUdeviceptr source, size_t size, CUstream stream) {
    FORWARD(cudaMemcpyAsync((void *)target, (void *)source, size, cudaMemcpyDefault, stream));
}

CUresult cuMemcpyHtoDAsync(CUdeviceptr target, const void *source, size_t size, CUstream stream) {
    FORWARD(cudaMemcpyAsync((void *)target, source, size, cudaMemcpyHostToDevice, stream));
}

CUresult cuMemcpyDtoHAsync(void *target, CUdeviceptr source, size_t size, CUstream stream) {
    FORWARD(cudaMemcpyAsync(target, (void *)source, size, cudaMemcpyDeviceToHost, stream));
}

CUresult cuMemcpyDtoDAsync(CUdeviceptr target, CUdeviceptr source, size_t size, CUstream stream) {
    FORWARD(cudaMemcpyAsync((void *)target, (void *)source, size, cudaMemcpyDeviceToDevice, stream));
}

CUresult cuMemsetD8Async(CUdeviceptr target, unsigned char byte, size_t size, CUstream stream) {
    FORWARD(cudaMemsetAsync((void *)target, byte, size, stream));
}
