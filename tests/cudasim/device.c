/* Devices, their primary contexts, and each thread's stack of current contexts. No other context can be made. */
#include "sim.h"
#include <dlfcn.h>
#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

enum { DRIVER_VERSION = 13020, MAX_STACK = 64 };

static struct CUctx_st {
    bool is_active;
} contexts[MAX_DEVICES];

static pid_t started_by;

static __thread CUcontext stack[MAX_STACK];
static __thread int stack_size;

static int device_count(void) {
    const char *visible = getenv("CUDA_VISIBLE_DEVICES");
    if (visible && (*visible == '\0' || *visible == '-'))
        return 0;
    int wanted = setting("SIM_DEVICES", 1);
    return wanted < MAX_DEVICES ? wanted : MAX_DEVICES;
}

static int capability(void) {
    return setting("SIM_CAPABILITY", 89);
}

bool is_device(int device) {
    return device >= 0 && device < device_count();
}

const char *device_name(void) {
    return capability() / 10 == 9 ? "NVIDIA H100 (simulated)" : "NVIDIA GeForce RTX 4090 (simulated)";
}

/* The device of the thread's context. With no context, the one that the runtime would choose. */
int current_device(void) {
    return stack_size ? stack[stack_size - 1] - contexts : 0;
}

/* Like NVIDIA's driver, this one is lost to a child that is forked after it has started. */
cudaError_t start_driver(void) {
    if (started_by)
        return fail(started_by == getpid() ? cudaSuccess : cudaErrorInitializationError);
    if (device_count() == 0)
        return fail(cudaErrorNoDevice);
    map_device_memory();
    started_by = getpid();
    return cudaSuccess;
}

/* In exclusive-process mode, the first process to make a context holds a lock on a file until it ends. */
static cudaError_t claim_devices(void) {
    static bool is_claimed;
    const char *path = getenv("SIM_EXCLUSIVE");
    if (!path || is_claimed)
        return cudaSuccess;
    int file = open(path, O_CREAT | O_RDWR | O_CLOEXEC, 0600);
    if (flock(file, LOCK_EX | LOCK_NB) != 0) {
        close(file);
        return fail(cudaErrorDevicesUnavailable);
    }
    is_claimed = true;
    return cudaSuccess;
}

static cudaError_t activate(int device) {
    if (!is_device(device))
        return fail(cudaErrorInvalidDevice);
    TRY(claim_devices());
    contexts[device].is_active = true;
    return cudaSuccess;
}

/* The runtime starts the driver and makes a context whenever a call needs one. */
cudaError_t use_context(void) {
    TRY(start_driver());
    return stack_size ? cudaSuccess : cudaSetDevice(0);
}

/* The driver API leaves both to its caller. */
CUresult require_driver(void) {
    return started_by == getpid() ? CUDA_SUCCESS : CUDA_ERROR_NOT_INITIALIZED;
}

CUresult require_context(void) {
    TRY(require_driver());
    return stack_size ? CUDA_SUCCESS : CUDA_ERROR_INVALID_CONTEXT;
}

static bool is_context(CUcontext context) {
    return context >= contexts && context < contexts + MAX_DEVICES;
}

/* ---- The runtime API */

cudaError_t cudaGetDeviceCount(int *devices) {
    ENTER();
    *devices = 0;
    TRY(start_driver());
    *devices = device_count();
    return cudaSuccess;
}

cudaError_t cudaGetDevice(int *device) {
    ENTER();
    TRY(start_driver());
    *device = current_device();
    return cudaSuccess;
}

cudaError_t cudaSetDevice(int device) {
    ENTER();
    TRY(start_driver());
    TRY(activate(device));
    return (cudaError_t)cuCtxSetCurrent(&contexts[device]);
}

cudaError_t cudaDeviceCanAccessPeer(int *can_access, UNUSED int device, UNUSED int peer) {
    *can_access = false;
    return cudaSuccess;
}

/* The limits are an RTX 4090's. An attribute that is not listed is 0. */
static int attribute_value(enum cudaDeviceAttr attribute) {
    switch (attribute) {
    case cudaDevAttrComputeCapabilityMajor: return capability() / 10;
    case cudaDevAttrComputeCapabilityMinor: return capability() % 10;
    case cudaDevAttrMaxThreadsPerBlock:
    case cudaDevAttrMaxBlockDimX:
    case cudaDevAttrMaxBlockDimY: return 1024;
    case cudaDevAttrMaxBlockDimZ: return 64;
    case cudaDevAttrMaxGridDimX: return INT32_MAX;
    case cudaDevAttrMaxGridDimY:
    case cudaDevAttrMaxGridDimZ: return UINT16_MAX;
    case cudaDevAttrMaxSharedMemoryPerBlock: return 48 << 10;
    case cudaDevAttrMaxSharedMemoryPerBlockOptin: return 99 << 10;
    case cudaDevAttrMaxSharedMemoryPerMultiprocessor: return 100 << 10;
    case cudaDevAttrWarpSize: return 32;
    case cudaDevAttrClockRate: return 2000000;
    case cudaDevAttrMultiProcessorCount: return 128;
    case cudaDevAttrMaxThreadsPerMultiProcessor: return 1536;
    case cudaDevAttrMaxBlocksPerMultiprocessor: return 24;
    case cudaDevAttrUnifiedAddressing: return true;
    default: return 0;
    }
}

cudaError_t cudaDeviceGetAttribute(int *value, enum cudaDeviceAttr attribute, UNUSED int device) {
    *value = attribute_value(attribute);
    return cudaSuccess;
}

cudaError_t cudaDriverGetVersion(int *version) {
    *version = DRIVER_VERSION;
    return cudaSuccess;
}

/* One function stands in for both runtimes, so it answers for the newer one that is loaded. */
cudaError_t cudaRuntimeGetVersion(int *version) {
    *version = dlopen("libcudart.so.13", RTLD_NOLOAD | RTLD_LAZY) ? 13000 : 12090;
    return cudaSuccess;
}

/* ---- The driver API */

CUresult cuInit(UNUSED unsigned flags) {
    ENTER();
    return (CUresult)start_driver();
}

CUresult cuDriverGetVersion(int *version) {
    return (CUresult)cudaDriverGetVersion(version);
}

CUresult cuDeviceGetCount(int *devices) {
    TRY(require_driver());
    *devices = device_count();
    return CUDA_SUCCESS;
}

CUresult cuDeviceGet(CUdevice *device, int ordinal) {
    TRY(require_driver());
    *device = ordinal;
    return is_device(ordinal) ? CUDA_SUCCESS : CUDA_ERROR_INVALID_DEVICE;
}

CUresult cuDeviceGetName(char *name, int size, UNUSED CUdevice device) {
    snprintf(name, size, "%s", device_name());
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute attribute, CUdevice device) {
    return (CUresult)cudaDeviceGetAttribute(value, (enum cudaDeviceAttr)attribute, device);
}

CUresult cuDeviceTotalMem(size_t *bytes, UNUSED CUdevice device) {
    *bytes = total_memory();
    return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device) {
    ENTER();
    TRY(require_driver());
    TRY(activate(device));
    *context = &contexts[device];
    return CUDA_SUCCESS;
}

/* A context lasts as long as the process. */
CUresult cuDevicePrimaryCtxRelease(UNUSED CUdevice device) {
    return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxGetState(CUdevice device, unsigned *flags, int *is_active) {
    TRY(require_driver());
    if (!is_device(device))
        return CUDA_ERROR_INVALID_DEVICE;
    *flags = 0;
    *is_active = contexts[device].is_active;
    return CUDA_SUCCESS;
}

CUresult cuCtxGetCurrent(CUcontext *context) {
    TRY(require_driver());
    *context = stack_size ? stack[stack_size - 1] : NULL;
    return CUDA_SUCCESS;
}

CUresult cuCtxGetDevice(CUdevice *device) {
    TRY(require_context());
    *device = current_device();
    return CUDA_SUCCESS;
}

CUresult cuCtxPushCurrent(CUcontext context) {
    ENTER();
    TRY(require_driver());
    if (!is_context(context))
        return CUDA_ERROR_INVALID_CONTEXT;
    if (stack_size == MAX_STACK)
        return (CUresult)fault(cudaErrorMemoryAllocation, "%d contexts were pushed and not popped", MAX_STACK);
    stack[stack_size++] = context;
    return CUDA_SUCCESS;
}

CUresult cuCtxPopCurrent(CUcontext *context) {
    ENTER();
    TRY(require_context());
    stack_size--;
    if (context)
        *context = stack[stack_size];
    return CUDA_SUCCESS;
}

/* Replaces the top of the stack. A null context only removes it. */
CUresult cuCtxSetCurrent(CUcontext context) {
    ENTER();
    TRY(require_driver());
    if (context && !is_context(context))
        return CUDA_ERROR_INVALID_CONTEXT;
    if (stack_size)
        stack_size--;
    return context ? cuCtxPushCurrent(context) : CUDA_SUCCESS;
}
