/* From a launch to the simulator's stand-in for the kernel: names, the tables of kernels, and the runtime's ABI. */
#include "kernels.h"
#include <dlfcn.h>
#include <fnmatch.h>

static const Kernel *const tables[] = {
    ort_elementwise_kernels, ort_layout_kernels, ort_reduction_kernels, torch_kernels, cupy_kernels,
};

/* Returns the row of that number in all the tables together, or NULL. */
static const Kernel *row(int number) {
    for (size_t i = 0; i < sizeof tables / sizeof *tables; i++)
        for (const Kernel *kernel = tables[i]; kernel->pattern; kernel++)
            if (number-- == 0)
                return kernel;
    return NULL;
}

/* Lists the patterns, so that a test can check in the trace that it has run each. */
const char *sim_kernel_pattern(int number) {
    return row(number) ? row(number)->pattern : NULL;
}

const Kernel *find_kernel(const char *name) {
    const Kernel *kernel;
    for (int number = 0; (kernel = row(number)); number++)
        if (fnmatch(kernel->pattern, name, 0) == 0)
            break;
    return kernel;
}

/* ---- For the kernels */

/* Returns the text from that argument of the first template in `name` onward, or an empty one. */
const char *template_argument(const char *name, int index) {
    int depth = 0;
    for (const char *at = name; *at; at++) {
        depth += (*at == '<') - (*at == '>');
        if (depth == 1 && (*at == '<' || *at == ',') && index-- == 0)
            return at + 1 + (at[1] == ' ');
    }
    return "";
}

Type template_type(const char *name, int index) {
    return type_named(template_argument(name, index));
}

bool template_flag(const char *name, int index) {
    return strncmp(template_argument(name, index), "true", 4) == 0;
}

cudaError_t unimplemented_kernel(const Launch *launch) {
    return fault(cudaErrorNotSupported, "unimplemented kernel %s", launch->name);
}

cudaError_t queue_kernel(cudaStream_t handle, void (*run)(const void *), const void *arguments, size_t size) {
    Stream *stream;
    TRY(find_stream(handle, &stream));
    if (stream->device != current_device())
        return fault(cudaErrorInvalidResourceHandle, "a kernel is launched on a stream of device %d from device %d",
                     stream->device, current_device());
    count(KERNELS);
    return queue_work(stream, (Work){run, arguments, size, stream->device});
}

static bool is_typed(const Operand *operand) {
    return operand->is_constant || operand->type != UNKNOWN_TYPE;
}

cudaError_t launch_map(const Launch *launch, const Map *map) {
    if (!is_typed(&map->out) || !is_typed(&map->a) || !is_typed(&map->b))
        return unimplemented_kernel(launch);
    return queue_map(launch->stream, map);
}

/* For a kernel that only takes a place in its stream. */
cudaError_t launch_nothing(const Launch *launch) {
    return queue_kernel(launch->stream, NULL, NULL, 0);
}

cudaError_t start_kernel(const Kernel *kernel, Launch launch) {
    trace("%.300s on %p", launch.name, (void *)launch.stream);
    if (!kernel)
        return unimplemented_kernel(&launch);
    trace("matches %s", kernel->pattern);
    launch.operation = kernel->operation;
    return kernel->start(&launch);
}

/* ---- The kernels that nvcc's code registers as a library loads. A launch names one by the address of a host stub. */

typedef struct {
    const void *stub;
    const char *mangled_name;
    char *name; /* this and `kernel` are found at the first launch */
    const Kernel *kernel;
} Registration;

enum { SLOTS = 1 << 19 }; /* several times the kernels of ONNX Runtime and PyTorch together */
static Registration registrations[SLOTS];

static Registration *slot_of(const void *stub) {
    size_t slot = ((uintptr_t)stub >> 3) * 2654435761u % SLOTS;
    while (registrations[slot].stub && registrations[slot].stub != stub)
        slot = (slot + 1) % SLOTS;
    return &registrations[slot];
}

static void remove_all(char *text, const char *part) {
    for (char *found; (found = strstr(text, part));)
        memmove(found, found + strlen(part), strlen(found + strlen(part)) + 1);
}

static char *readable_name(const char *mangled_name) {
    char *(*demangle)(const char *, char *, size_t *, int *);
    demangle = dlsym(dlopen("libstdc++.so.6", RTLD_LAZY), "__cxa_demangle");
    char *name = demangle(mangled_name, NULL, NULL, NULL);
    if (!name)
        return strdup(mangled_name);
    remove_all(name, "onnxruntime::cuda::");
    remove_all(name, "onnxruntime::");
    remove_all(name, "at::native::");
    remove_all(name, "(anonymous namespace)::");
    return strncmp(name, "void ", 5) == 0 ? name + 5 : name;
}

/* nvcc passes more arguments to these than are declared here. Loading is serial, so they take no lock. */
void **__cudaRegisterFatBinary(void) {
    static void *handle;
    return &handle;
}

void __cudaRegisterFunction(UNUSED void **binary, const void *stub, UNUSED char *symbol, const char *mangled_name) {
    *slot_of(stub) = (Registration){.stub = stub, .mangled_name = mangled_name};
}

void __cudaRegisterVar(void) {
}

void __cudaRegisterFatBinaryEnd(void) {
}

void __cudaUnregisterFatBinary(void) {
}

/* ---- Launches through the runtime */

cudaError_t cudaLaunchKernel(const void *stub, dim3 grid, dim3 block, void **arguments, UNUSED size_t shared_bytes,
                             cudaStream_t stream) {
    ENTER();
    if (!grid.x || !grid.y || !grid.z || !block.x || !block.y || !block.z)
        return fail(cudaErrorInvalidConfiguration);
    if (getenv("SIM_KERNEL_ERROR")) /* as for a build with no code for the GPU, where cuBLAS and cuDNN still work */
        return fail(setting("SIM_KERNEL_ERROR", 0));
    Registration *known = slot_of(stub);
    if (!known->stub)
        return fault(cudaErrorInvalidDeviceFunction, "launch of the unregistered kernel %p", stub);
    if (!known->name) {
        known->name = readable_name(known->mangled_name);
        known->kernel = find_kernel(known->name);
    }
    return start_kernel(known->kernel,
                        (Launch){.name = known->name, .grid = grid, .arguments = arguments, .stream = stream});
}

cudaError_t cudaLaunchKernelExC(const cudaLaunchConfig_t *how, const void *stub, void **arguments) {
    return cudaLaunchKernel(stub, how->gridDim, how->blockDim, arguments, how->dynamicSmemBytes, how->stream);
}

/* nvcc turns `kernel<<<...>>>(...)` into a push, and a call of the stub, which pops and launches. */
static __thread cudaLaunchConfig_t pushed;

unsigned __cudaPushCallConfiguration(dim3 grid, dim3 block, size_t shared_bytes, cudaStream_t stream) {
    pushed =
        (cudaLaunchConfig_t){.gridDim = grid, .blockDim = block, .dynamicSmemBytes = shared_bytes, .stream = stream};
    return 0;
}

cudaError_t __cudaPopCallConfiguration(dim3 *grid, dim3 *block, size_t *shared_bytes, cudaStream_t *stream) {
    *grid = pushed.gridDim;
    *block = pushed.blockDim;
    *shared_bytes = pushed.dynamicSmemBytes;
    *stream = pushed.stream;
    return cudaSuccess;
}

/* CUDA 13's stubs launch through these two. */
cudaError_t __cudaGetKernel(const void **kernel, const void *stub) {
    *kernel = stub;
    return cudaSuccess;
}

cudaError_t __cudaLaunchKernel(const void *kernel, dim3 grid, dim3 block, void **arguments, size_t shared_bytes,
                               cudaStream_t stream) {
    return cudaLaunchKernel(kernel, grid, block, arguments, shared_bytes, stream);
}

/* ---- Questions that libraries ask before a launch */

cudaError_t cudaFuncGetAttributes(struct cudaFuncAttributes *attributes, UNUSED const void *stub) {
    /* Only the start of the structure, which is the same in CUDA 12 and 13. */
    attributes->sharedSizeBytes = attributes->constSizeBytes = attributes->localSizeBytes = 0;
    attributes->maxThreadsPerBlock = 1024;
    attributes->numRegs = 32;
    attributes->ptxVersion = attributes->binaryVersion = 89;
    return cudaSuccess;
}

cudaError_t cudaFuncSetAttribute(UNUSED const void *stub, UNUSED enum cudaFuncAttribute attribute, UNUSED int value) {
    return cudaSuccess;
}

cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(int *blocks, UNUSED const void *stub,
                                                                   UNUSED int block_size, UNUSED size_t shared_bytes,
                                                                   UNUSED unsigned flags) {
    *blocks = 4;
    return cudaSuccess;
}
