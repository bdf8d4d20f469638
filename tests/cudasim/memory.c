/* Device memory and pinned host memory.
 *
 * Device memory is one sparse file, mapped twice. The program gets addresses in a mapping with no access, so the host
 * crashes if it touches them. Work goes through `touch`, which checks the range and gives the readable twin.
 * No address is handed out twice, so a use after cudaFree is always seen.
 */
#include "sim.h"
#include <sys/mman.h>
#include <unistd.h>

static const size_t ADDRESS_SPACE = 1ul << 40, PAGE = 4096, MOST_SCRIBBLED = 4 << 20;

typedef struct {
    char *start;
    size_t size;
    int device; /* NO_DEVICE for pinned memory */
    bool is_freed;
} Block;

typedef struct {
    Block *items;
    long count;
} Blocks;

static char *unreadable, *readable;
static size_t space_used;
static Blocks device_blocks; /* by address, with the freed ones */
static Blocks pinned_blocks; /* in no order, and only those in use */
static size_t device_bytes[MAX_DEVICES], pinned_bytes;

size_t sim_device_bytes(int device) {
    return is_device(device) ? device_bytes[device] : 0;
}

size_t sim_pinned_bytes(void) {
    return pinned_bytes;
}

static char *map_file(int file, int protection) {
    char *start = mmap(NULL, ADDRESS_SPACE, protection, MAP_SHARED | MAP_NORESERVE, file, 0);
    if (start == MAP_FAILED) {
        perror("[sim] cannot map the device's memory");
        abort();
    }
    madvise(start, ADDRESS_SPACE, MADV_DONTDUMP);
    return start;
}

void map_device_memory(void) {
    int file = memfd_create("vram", MFD_CLOEXEC);
    if (ftruncate(file, ADDRESS_SPACE) != 0) {
        perror("[sim] cannot make the device's memory");
        abort();
    }
    unreadable = map_file(file, PROT_NONE);
    readable = map_file(file, PROT_READ | PROT_WRITE);
    close(file);
}

/* What this process may allocate on each device. The rest counts as taken by other processes. */
static size_t allowance(void) {
    return (size_t)setting("SIM_MEGABYTES", 4096) << 20;
}

size_t total_memory(void) {
    const size_t usual = 24ul << 30;
    return allowance() > usual ? allowance() : usual;
}

static size_t free_memory(int device) {
    return allowance() > device_bytes[device] ? allowance() - device_bytes[device] : 0;
}

static size_t whole_pages(size_t bytes) {
    return (bytes + PAGE - 1) / PAGE * PAGE;
}

static void append(Blocks *blocks, Block block) {
    const long chunk = 1024;
    if (blocks->count % chunk == 0)
        blocks->items = realloc(blocks->items, (blocks->count + chunk) * sizeof(Block));
    blocks->items[blocks->count++] = block;
}

/* Returns the block of an address, or NULL for pageable memory. The gap after a device block counts as its own. */
static Block *block_of(const char *address) {
    if (address >= unreadable && address < unreadable + space_used) {
        long low = 0, high = device_blocks.count;
        while (high - low > 1) {
            long middle = (low + high) / 2;
            if (device_blocks.items[middle].start <= address)
                low = middle;
            else
                high = middle;
        }
        return &device_blocks.items[low];
    }
    for (long i = 0; i < pinned_blocks.count; i++) {
        Block *block = &pinned_blocks.items[i];
        if (address >= block->start && address < block->start + block->size)
            return block;
    }
    return NULL;
}

MemoryKind kind_of(const void *address) {
    const Block *block = block_of(address);
    if (!block)
        return PAGEABLE;
    return block->device == NO_DEVICE ? PINNED : ON_DEVICE;
}

/* Returns what the running work must not touch in this range, or NULL. */
static const char *forbidden(const Block *block, const char *address, size_t bytes) {
    if (!block)
        return "pageable host memory";
    if (block->is_freed)
        return "freed memory";
    if (bytes > block->size || (size_t)(address - block->start) > block->size - bytes)
        return "memory past an allocation";
    if (block->device != NO_DEVICE && running_device() != NO_DEVICE && block->device != running_device())
        return "another device's memory";
    return NULL;
}

/* Returns where running work finds that range of memory. After a fault it returns NULL, and the work must stop. */
void *touch(const void *address, size_t bytes) {
    if (bytes == 0)
        return readable;
    const Block *block = block_of(address);
    const char *problem = forbidden(block, address, bytes);
    if (problem) {
        const char *who = running_device() == NO_DEVICE ? "a copy" : "a kernel";
        poison(fault(cudaErrorIllegalAddress, "%s touches %s (%p, %zu bytes)", who, problem, address, bytes));
        return NULL;
    }
    return block->device == NO_DEVICE ? (void *)address : readable + ((const char *)address - unreadable);
}

cudaError_t cudaMalloc(void **address, size_t size) {
    ENTER();
    TRY(use_context());
    count(ALLOCATIONS);
    TRY(check_unsafe_call("cudaMalloc"));
    *address = NULL;
    if (size == 0)
        return cudaSuccess;
    int device = current_device();
    if (size > free_memory(device) || space_used + size + 2 * PAGE > ADDRESS_SPACE)
        return fail(cudaErrorMemoryAllocation);

    *address = unreadable + space_used;
    append(&device_blocks, (Block){.start = *address, .size = size, .device = device});
    memset(readable + space_used, 0xff, size < MOST_SCRIBBLED ? size : MOST_SCRIBBLED); /* NaN, as a float */
    space_used += whole_pages(size) + PAGE;
    device_bytes[device] += size;
    trace("%zu bytes at %p", size, *address);
    return cudaSuccess;
}

/* Waits for the memory's device first. That wait is counted only as a free. */
cudaError_t cudaFree(void *address) {
    ENTER();
    TRY(use_context());
    if (!address)
        return cudaSuccess;
    count(FREES);
    Block *block = block_of(address);
    if (kind_of(address) != ON_DEVICE || block->start != address || block->is_freed)
        return fault(cudaErrorInvalidValue, "cudaFree of %p, which is not an allocation", address);
    TRY(check_unsafe_call("cudaFree"));
    finish_device(block->device);

    block = block_of(address); /* a host function that allocates moves the blocks */
    block->is_freed = true;
    device_bytes[block->device] -= block->size;
    madvise(readable + (block->start - unreadable), whole_pages(block->size), MADV_REMOVE);
    return cudaSuccess;
}

cudaError_t cudaMemGetInfo(size_t *available, size_t *total) {
    ENTER();
    TRY(use_context());
    *available = free_memory(current_device());
    *total = total_memory();
    return cudaSuccess;
}

/* ---- Pinned memory */

cudaError_t cudaHostRegister(void *address, size_t size, UNUSED unsigned flags) {
    ENTER();
    TRY(use_context());
    if (block_of(address))
        return fail(cudaErrorHostMemoryAlreadyRegistered);
    count(PINNED_ALLOCATIONS);
    append(&pinned_blocks, (Block){.start = address, .size = size, .device = NO_DEVICE});
    pinned_bytes += size;
    return cudaSuccess;
}

cudaError_t cudaHostUnregister(void *address) {
    ENTER();
    TRY(use_context());
    if (kind_of(address) != PINNED || block_of(address)->start != address)
        return fail(cudaErrorHostMemoryNotRegistered);
    finish_device(current_device());
    Block *block = block_of(address);
    pinned_bytes -= block->size;
    *block = pinned_blocks.items[--pinned_blocks.count];
    return cudaSuccess;
}

cudaError_t cudaHostAlloc(void **address, size_t size, unsigned flags) {
    ENTER();
    TRY(use_context());
    TRY(check_unsafe_call("cudaHostAlloc"));
    *address = NULL;
    if (size == 0)
        return cudaSuccess;
    *address = aligned_alloc(PAGE, whole_pages(size));
    return *address ? cudaHostRegister(*address, size, flags) : fail(cudaErrorMemoryAllocation);
}

cudaError_t cudaMallocHost(void **address, size_t size) {
    return cudaHostAlloc(address, size, cudaHostAllocDefault);
}

cudaError_t cudaFreeHost(void *address) {
    ENTER();
    if (!address)
        return cudaSuccess;
    TRY(check_unsafe_call("cudaFreeHost"));
    TRY(cudaHostUnregister(address));
    free(address);
    return cudaSuccess;
}

cudaError_t cudaHostGetDevicePointer(void **on_device, void *on_host, UNUSED unsigned flags) {
    *on_device = on_host;
    return cudaSuccess;
}

/* ---- Questions about an address */

cudaError_t cudaPointerGetAttributes(struct cudaPointerAttributes *attributes, const void *address) {
    ENTER();
    TRY(start_driver());
    const Block *block = block_of(address);
    bool is_known = block && !block->is_freed, is_on_device = is_known && block->device != NO_DEVICE;
    /* Field by field, as the structure is shorter in CUDA 12. */
    attributes->type = is_on_device ? cudaMemoryTypeDevice : is_known ? cudaMemoryTypeHost : cudaMemoryTypeUnregistered;
    attributes->device = is_on_device ? block->device : is_known ? 0 : cudaInvalidDeviceId;
    attributes->devicePointer = is_known ? (void *)address : NULL;
    attributes->hostPointer = is_on_device ? NULL : (void *)address;
    return cudaSuccess;
}

CUresult cuPointerGetAttribute(void *value, CUpointer_attribute attribute, CUdeviceptr address) {
    ENTER();
    TRY(require_driver());
    struct cudaPointerAttributes known;
    TRY(cudaPointerGetAttributes(&known, (void *)address));
    if (known.type == cudaMemoryTypeUnregistered)
        return CUDA_ERROR_INVALID_VALUE;
    if (attribute == CU_POINTER_ATTRIBUTE_MEMORY_TYPE)
        *(unsigned *)value = known.type == cudaMemoryTypeHost ? CU_MEMORYTYPE_HOST : CU_MEMORYTYPE_DEVICE;
    else if (attribute == CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL)
        *(int *)value = known.device;
    else
        return (CUresult)fault(cudaErrorNotSupported, "unimplemented pointer attribute %d", attribute);
    return CUDA_SUCCESS;
}
