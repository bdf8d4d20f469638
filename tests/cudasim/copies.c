/* Copies and memsets. Which of them hold up the host follows "API synchronization behavior" in the runtime's manual. */
#include "sim.h"

typedef struct {
    char *target;
    const char *source;
    size_t target_pitch, source_pitch, width, rows;
    MemoryKind target_kind, source_kind;
    bool is_staged; /* the source is a private copy, to be freed */
} Copy;

static size_t extent(const Copy *copy, size_t pitch) {
    return pitch * (copy->rows - 1) + copy->width;
}

static void run_copy(const void *arguments) {
    const Copy *copy = arguments;
    char *target = copy->target;
    const char *source = copy->source;
    if (copy->target_kind != PAGEABLE)
        target = touch(target, extent(copy, copy->target_pitch));
    if (copy->source_kind != PAGEABLE)
        source = touch(source, extent(copy, copy->source_pitch));
    for (size_t row = 0; target && source && row < copy->rows; row++)
        memmove(target + row * copy->target_pitch, source + row * copy->source_pitch, copy->width);
    if (copy->is_staged)
        free((void *)copy->source);
}

/* Pinned memory can stand on either side. */
static bool fits_direction(const Copy *copy, enum cudaMemcpyKind direction) {
    if (direction == cudaMemcpyDefault)
        return true;
    bool to_device = direction == cudaMemcpyHostToDevice || direction == cudaMemcpyDeviceToDevice;
    bool from_device = direction == cudaMemcpyDeviceToHost || direction == cudaMemcpyDeviceToDevice;
    return copy->target_kind != (to_device ? PAGEABLE : ON_DEVICE) &&
           copy->source_kind != (from_device ? PAGEABLE : ON_DEVICE);
}

static cudaError_t block_on(Stream *stream) {
    count(BLOCKING_COPIES);
    return finish_stream(stream);
}

static cudaError_t start_copy(Copy copy, enum cudaMemcpyKind direction, cudaStream_t handle, bool is_async) {
    Stream *stream;
    TRY(find_stream(handle, &stream));
    if (copy.width == 0 || copy.rows == 0)
        return cudaSuccess;
    copy.target_kind = kind_of(copy.target);
    copy.source_kind = kind_of(copy.source);
    if (!fits_direction(&copy, direction))
        return fault(cudaErrorInvalidValue, "a copy of kind %d from %p to %p", direction, copy.source, copy.target);

    bool to_device = copy.target_kind == ON_DEVICE, from_device = copy.source_kind == ON_DEVICE;
    if (to_device || from_device)
        count(to_device && from_device ? DEVICE_COPIES : to_device ? UPLOADS : DOWNLOADS);
    trace("%c2%c %zu bytes %p -> %p on %p", from_device ? 'D' : 'H', to_device ? 'D' : 'H', copy.width * copy.rows,
          copy.source, copy.target, (void *)stream);

    Work work = {run_copy, &copy, sizeof copy, NO_DEVICE};
    if (stream->capture)
        return queue_work(stream, work); /* each replay reads the source anew */
    if (to_device && copy.source_kind == PAGEABLE) {
        /* The source is staged before the call returns. The transfer may still be under way, even for cudaMemcpy. */
        TRY(is_async ? order_with_legacy(stream) : block_on(stream));
        size_t size = extent(&copy, copy.source_pitch);
        copy.source = memcpy(malloc(size), copy.source, size);
        copy.is_staged = true;
        return queue_work(stream, work);
    }
    TRY(queue_work(stream, work));
    bool has_pageable_side = copy.target_kind == PAGEABLE || copy.source_kind == PAGEABLE;
    bool is_blocking = !(to_device && from_device) && (!is_async || has_pageable_side);
    return is_blocking ? block_on(stream) : cudaSuccess;
}

static Copy one_row(void *target, const void *source, size_t size) {
    return (Copy){.target = target, .source = source, .width = size, .rows = 1};
}

cudaError_t cudaMemcpy(void *target, const void *source, size_t size, enum cudaMemcpyKind direction) {
    ENTER();
    return start_copy(one_row(target, source, size), direction, cudaStreamLegacy, false);
}

cudaError_t cudaMemcpyAsync(void *target, const void *source, size_t size, enum cudaMemcpyKind direction,
                            cudaStream_t stream) {
    ENTER();
    return start_copy(one_row(target, source, size), direction, stream, true);
}

cudaError_t cudaMemcpyPeerAsync(void *target, UNUSED int target_device, const void *source, UNUSED int source_device,
                                size_t size, cudaStream_t stream) {
    ENTER();
    return start_copy(one_row(target, source, size), cudaMemcpyDeviceToDevice, stream, true);
}

cudaError_t cudaMemcpy2DAsync(void *target, size_t target_pitch, const void *source, size_t source_pitch, size_t width,
                              size_t rows, enum cudaMemcpyKind direction, cudaStream_t stream) {
    ENTER();
    Copy copy = one_row(target, source, width);
    copy.target_pitch = target_pitch;
    copy.source_pitch = source_pitch;
    copy.rows = rows;
    return start_copy(copy, direction, stream, true);
}

typedef struct {
    void *target;
    int byte;
    size_t size;
} Memset;

static void run_memset(const void *arguments) {
    const Memset *set = arguments;
    void *target = touch(set->target, set->size);
    if (target)
        memset(target, set->byte, set->size);
}

cudaError_t cudaMemsetAsync(void *target, int byte, size_t size, cudaStream_t handle) {
    ENTER();
    Stream *stream;
    TRY(find_stream(handle, &stream));
    Memset set = {target, byte, size};
    return queue_work(stream, (Work){run_memset, &set, sizeof set, stream->device});
}

/* Despite its name, it does not wait for device memory to be set. */
cudaError_t cudaMemset(void *target, int byte, size_t size) {
    ENTER();
    return cudaMemsetAsync(target, byte, size, cudaStreamLegacy);
}
