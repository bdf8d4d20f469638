/* cudaGetDeviceProperties. Its structure differs between CUDA 12 and 13, so this file is compiled with the headers of
 * each. Those of CUDA 12 rename the function to cudaGetDeviceProperties_v2.
 */
#include "sim.h"

static int attribute(enum cudaDeviceAttr name) {
    int value;
    cudaDeviceGetAttribute(&value, name, 0);
    return value;
}

cudaError_t cudaGetDeviceProperties(struct cudaDeviceProp *properties, int device) {
    ENTER();
    if (!is_device(device))
        return fail(cudaErrorInvalidDevice);
    *properties = (struct cudaDeviceProp){
        .major = attribute(cudaDevAttrComputeCapabilityMajor),
        .minor = attribute(cudaDevAttrComputeCapabilityMinor),
        .totalGlobalMem = total_memory(),
        .multiProcessorCount = attribute(cudaDevAttrMultiProcessorCount),
        .warpSize = attribute(cudaDevAttrWarpSize),
        .maxThreadsPerBlock = attribute(cudaDevAttrMaxThreadsPerBlock),
        .maxThreadsPerMultiProcessor = attribute(cudaDevAttrMaxThreadsPerMultiProcessor),
        .maxBlocksPerMultiProcessor = attribute(cudaDevAttrMaxBlocksPerMultiprocessor),
        .sharedMemPerBlock = attribute(cudaDevAttrMaxSharedMemoryPerBlock),
        .sharedMemPerBlockOptin = attribute(cudaDevAttrMaxSharedMemoryPerBlockOptin),
        .sharedMemPerMultiprocessor = attribute(cudaDevAttrMaxSharedMemoryPerMultiprocessor),
        .l2CacheSize = 50 << 20,
        .regsPerBlock = 1 << 16,
        .regsPerMultiprocessor = 1 << 16,
        .unifiedAddressing = true,
        .canMapHostMemory = true,
        .pciBusID = device + 1,
    };
    for (int axis = 0; axis < 3; axis++) {
        properties->maxThreadsDim[axis] = attribute(cudaDevAttrMaxBlockDimX + axis);
        properties->maxGridSize[axis] = attribute(cudaDevAttrMaxGridDimX + axis);
    }
    snprintf(properties->name, sizeof properties->name, "%s", device_name());
    return cudaSuccess;
}
