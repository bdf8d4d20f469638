/* Functions that are found by name while the program runs, where LD_PRELOAD does not reach. */
#include "sim.h"
#include <dlfcn.h>

typedef void *Dlsym(void *library, const char *name);

static Dlsym *libc_dlsym(void) {
    static Dlsym *function;
    if (!function)
        function = dlvsym(RTLD_NEXT, "dlsym", "GLIBC_2.2.5");
    return function;
}

static void *own_function(const char *name) {
    return libc_dlsym()(dlopen("libcuda.so.1", RTLD_NOLOAD | RTLD_LAZY), name);
}

/* Returns a function of one of NVIDIA's libraries, even if the simulator has one of that name. */
void *nvidia_function(const char *library, const char *name) {
    return libc_dlsym()(dlopen(library, RTLD_LAZY), name);
}

/* From 1.28, ONNX Runtime opens cuDNN itself and asks it for each function. */
void *dlsym(void *restrict library, const char *restrict name) {
    if (strncmp(name, "cudnn", 5) == 0 && libc_dlsym()(library, name)) {
        void *own = own_function(name);
        if (own)
            return own;
    }
    /* This must compile to a jump, as it does with -O2: glibc finds what RTLD_NEXT means from the return address. */
    return libc_dlsym()(library, name);
}

cudaError_t cudaGetDriverEntryPointByVersion(const char *name, void **function, UNUSED unsigned version,
                                             UNUSED unsigned long long flags,
                                             enum cudaDriverEntryPointQueryResult *result) {
    char newer_name[200];
    snprintf(newer_name, sizeof newer_name, "%s_v2", name);
    *function = own_function(newer_name);
    if (!*function)
        *function = own_function(name);
    if (result)
        *result = *function ? cudaDriverEntryPointSuccess : cudaDriverEntryPointSymbolNotFound;
    return cudaSuccess;
}

/* NVRTC calls this without checking that it exists, and copes with a refusal. */
CUresult cuGetExportTable(const void **table, UNUSED const CUuuid *id) {
    *table = NULL;
    return CUDA_ERROR_NOT_SUPPORTED;
}
