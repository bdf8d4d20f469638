/* What every call goes through: the lock, the trace, the counters, errors and faults. */
#include "sim.h"
#include <pthread.h>
#include <stdarg.h>

long sim_counters[COUNTERS];

static pthread_mutex_t lock = PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;
static int trace_level = -1;
static cudaError_t poisoned_by;

static __thread int depth; /* exported functions call each other, and only the outermost is the program's call */
static __thread bool is_runtime_call;
static __thread cudaError_t last_error;

int setting(const char *variable, int otherwise) {
    const char *value = getenv(variable);
    return value ? atoi(value) : otherwise;
}

void count(Counter counter) {
    sim_counters[counter]++;
}

static bool is_bookkeeping(const char *name) {
    return strstr(name, "Get") || strstr(name, "Descriptor") || strstr(name, "Attribute") || strstr(name, "Current");
}

const char *enter_call(const char *name) {
    pthread_mutex_lock(&lock);
    if (trace_level < 0)
        trace_level = setting("SIM_TRACE", 0);
    if (depth++ == 0) {
        is_runtime_call = strncmp(name, "cuda", 4) == 0;
        if (trace_level > 1 || (trace_level == 1 && !is_bookkeeping(name)))
            fprintf(stderr, "[sim] dev%d %s\n", current_device(), name);
    }
    return name;
}

void leave_call(UNUSED const char **name) {
    depth--;
    pthread_mutex_unlock(&lock);
}

/* Adds a line of detail under the traced call. */
void trace(const char *format, ...) {
    if (trace_level <= 0)
        return;
    va_list values;
    va_start(values, format);
    fputs("[sim]      ", stderr);
    vfprintf(stderr, format, values);
    fputc('\n', stderr);
    va_end(values);
}

/* Returns an error that a correct program may meet. Only the runtime API remembers it for cudaGetLastError. */
cudaError_t fail(cudaError_t error) {
    if (error && is_runtime_call)
        last_error = error;
    return error;
}

/* Returns an error that shows a mistake in the program or a gap in the simulator, and counts and reports it. */
cudaError_t fault(cudaError_t error, const char *format, ...) {
    char message[4000];
    va_list values;
    va_start(values, format);
    vsnprintf(message, sizeof message, format, values);
    va_end(values);

    count(FAULTS);
    fprintf(stderr, "[sim] FAULT %d: %s\n", error, message);
    const char *path = getenv("SIM_LOG");
    FILE *log = path ? fopen(path, "a") : NULL;
    if (log) {
        fprintf(log, "%d %s\n", error, message);
        fclose(log);
    }
    return fail(error);
}

cudaError_t unimplemented(const char *what) {
    return fault(cudaErrorNotSupported, "unimplemented %s", what);
}

/* The body of each function that the simulator lacks. support/cudasim.py writes those. */
cudaError_t call_stub(const char *name) {
    __attribute__((cleanup(leave_call))) const char *call = enter_call(name);
    return unimplemented(name);
}

/* Makes every later wait of the process fail, as an illegal access does on a GPU. */
void poison(cudaError_t error) {
    poisoned_by = error;
}

cudaError_t sticky_error(void) {
    return fail(poisoned_by);
}

/* Lets a test go on after a deliberate illegal access, which no GPU would. */
void sim_recover(void) {
    poisoned_by = last_error = cudaSuccess;
}

cudaError_t cudaPeekAtLastError(void) {
    return poisoned_by ? poisoned_by : last_error;
}

cudaError_t cudaGetLastError(void) {
    cudaError_t error = cudaPeekAtLastError();
    last_error = cudaSuccess;
    return error;
}

/* The runtime's own texts come from NVIDIA's library. The driver's have no such source. */
CUresult cuGetErrorString(UNUSED CUresult error, const char **text) {
    *text = "simulated driver error";
    return CUDA_SUCCESS;
}

CUresult cuGetErrorName(UNUSED CUresult error, const char **name) {
    *name = "CUDA_ERROR_SIMULATED";
    return CUDA_SUCCESS;
}

/* PyTorch asks for the driver's log, which stays empty. */
CUresult cuLogsRegisterCallback(UNUSED CUlogsCallback callback, UNUSED void *data,
                                UNUSED CUlogsCallbackHandle *handle) {
    return CUDA_SUCCESS;
}

CUresult cuLogsUnregisterCallback(UNUSED CUlogsCallbackHandle handle) {
    return CUDA_SUCCESS;
}

CUresult cuLogsCurrent(CUlogIterator *iterator, UNUSED unsigned flags) {
    *iterator = 0;
    return CUDA_SUCCESS;
}
