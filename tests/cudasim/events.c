/* Events. One belongs to the device on which it was made, and holds the point at which it was last recorded. */
#include "sim.h"

typedef struct CUevent_st {
    int device;
    bool has_timing, is_destroyed;
    Point point;
    CapturedPoint *captured; /* in place of `point`, if it was last recorded in a capture */
} Event;

/* Events are never freed, so that a use of a destroyed one is seen. */
static cudaError_t check_event(const Event *event) {
    if (!event || event->is_destroyed)
        return fault(cudaErrorInvalidResourceHandle, "use of the destroyed or null event %p", (void *)event);
    return cudaSuccess;
}

static void forget_recording(Event *event) {
    free(event->captured);
    event->captured = NULL;
    event->point = (Point){0};
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t *event, unsigned flags) {
    ENTER();
    TRY(use_context());
    *event = malloc(sizeof(Event));
    **event = (Event){.device = current_device(), .has_timing = !(flags & cudaEventDisableTiming)};
    return cudaSuccess;
}

cudaError_t cudaEventCreate(cudaEvent_t *event) {
    return cudaEventCreateWithFlags(event, cudaEventDefault);
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
    ENTER();
    TRY(check_event(event));
    forget_recording(event);
    event->is_destroyed = true;
    return cudaSuccess;
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t handle) {
    ENTER();
    Stream *stream;
    TRY(find_stream(handle, &stream));
    TRY(check_event(event));
    if (event->device != stream->device)
        return fault(cudaErrorInvalidResourceHandle, "an event of device %d is recorded on a stream of device %d",
                     event->device, stream->device);
    trace("event %p on %p", (void *)event, (void *)stream);
    if (stream->capture) {
        CapturedPoint point;
        TRY(capture_record(stream, &point));
        forget_recording(event);
        event->captured = memcpy(malloc(sizeof point), &point, sizeof point);
        return cudaSuccess;
    }
    TRY(order_with_legacy(stream));
    forget_recording(event);
    event->point = end_of(stream);
    return cudaSuccess;
}

cudaError_t cudaEventRecordWithFlags(cudaEvent_t event, cudaStream_t stream, unsigned flags) {
    ENTER();
    return flags == cudaEventRecordDefault ? cudaEventRecord(event, stream) : unimplemented("external event");
}

/* The event may be another device's. */
cudaError_t cudaStreamWaitEvent(cudaStream_t handle, cudaEvent_t event, unsigned flags) {
    ENTER();
    Stream *stream;
    TRY(find_stream(handle, &stream));
    TRY(check_event(event));
    trace("event %p on %p", (void *)event, (void *)stream);
    if (flags != cudaEventWaitDefault)
        return unimplemented("external event");
    if (event->captured)
        return capture_wait(stream, event->captured);
    if (!event->point.stream)
        return cudaSuccess; /* it was never recorded */
    if (stream->capture)
        return invalidate(stream->capture, cudaErrorStreamCaptureIsolation, "a dependency on uncaptured work");
    TRY(order_with_legacy(stream));
    queue_wait(stream, event->point);
    return cudaSuccess;
}

static cudaError_t check_host_may_ask(const Event *event, const char *action) {
    TRY(use_context());
    TRY(check_event(event));
    if (event->captured)
        return invalidate(event->captured->capture, cudaErrorCapturedEvent, action);
    return check_unsafe_call(action);
}

cudaError_t cudaEventSynchronize(cudaEvent_t event) {
    ENTER();
    count(EVENT_WAITS);
    TRY(check_host_may_ask(event, "a wait for an event"));
    run_until(event->point);
    return sticky_error();
}

cudaError_t cudaEventQuery(cudaEvent_t event) {
    ENTER();
    TRY(check_host_may_ask(event, "a query of an event"));
    return poll_until(event->point);
}

/* There is no clock, so the answer is a constant. */
cudaError_t cudaEventElapsedTime(float *milliseconds, cudaEvent_t start, cudaEvent_t end) {
    ENTER();
    TRY(check_event(start));
    TRY(check_event(end));
    if (!start->has_timing || !end->has_timing || !start->point.stream || !end->point.stream ||
        start->device != end->device)
        return fail(cudaErrorInvalidResourceHandle);
    if (!has_passed(start->point) || !has_passed(end->point))
        return cudaErrorNotReady;
    *milliseconds = 0.01f;
    return cudaSuccess;
}
