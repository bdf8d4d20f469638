/* Streams, and the order in which their work runs.
 *
 * Work is queued and runs as late as CUDA allows: only when the host waits for it, or for something that waits for it.
 * So a missing wait gives a stale value every time, where a GPU would give one now and then.
 */
#include "sim.h"
#include <stddef.h>

/* A wait for a point of another stream, or a piece of work. */
typedef struct Step {
    struct Step *next;
    Point after;
    void (*run)(const void *arguments);
    int device;
    max_align_t arguments[];
} Step;

static Stream legacy_streams[MAX_DEVICES];
static __thread Stream *per_thread_streams[MAX_DEVICES];
static Stream *busy_streams; /* those with steps to do; the one that was last given a step comes first */
static int device_at_work = NO_DEVICE;

int running_device(void) {
    return device_at_work;
}

bool is_legacy(const Stream *stream) {
    return stream == &legacy_streams[stream->device];
}

/* Streams are never freed, as events and other streams point at them. */
static Stream *new_stream(bool is_blocking) {
    Stream *stream = malloc(sizeof *stream);
    *stream = (Stream){.device = current_device(), .is_blocking = is_blocking};
    return stream;
}

/* Gives the stream that a handle means for this thread and its current device. */
cudaError_t find_stream(cudaStream_t handle, Stream **stream) {
    TRY(use_context());
    int device = current_device();
    if (handle == NULL || handle == cudaStreamLegacy) {
        handle = &legacy_streams[device];
        handle->device = device;
    } else if (handle == cudaStreamPerThread) {
        if (!per_thread_streams[device])
            per_thread_streams[device] = new_stream(true);
        handle = per_thread_streams[device];
    }
    *stream = handle;
    if (handle->is_destroyed)
        return fault(cudaErrorInvalidResourceHandle, "use of the destroyed stream %p", (void *)handle);
    return cudaSuccess;
}

/* ---- Queueing */

Point end_of(Stream *stream) {
    return (Point){stream, stream->queued};
}

bool has_passed(Point point) {
    return !point.stream || point.stream->done >= point.steps;
}

static void remove_from_busy(Stream *stream) {
    Stream **link = &busy_streams;
    while (*link != stream)
        link = &(*link)->next_busy;
    *link = stream->next_busy;
}

static void append_step(Stream *stream, Point after, Work work) {
    Step *step = malloc(sizeof *step + work.size);
    *step = (Step){.after = after, .run = work.run, .device = work.device};
    if (work.size)
        memcpy(step->arguments, work.arguments, work.size);
    if (stream->first) {
        stream->last->next = step;
        remove_from_busy(stream);
    } else {
        stream->first = step;
    }
    stream->last = step;
    stream->queued++;
    stream->next_busy = busy_streams;
    busy_streams = stream;
}

void queue_wait(Stream *stream, Point point) {
    if (!has_passed(point))
        append_step(stream, point, (Work){0});
}

/* Precedes any action on a stream: the legacy stream and its device's blocking streams wait for each other. */
cudaError_t order_with_legacy(Stream *stream) {
    if (stream->is_blocking)
        queue_wait(stream, end_of(&legacy_streams[stream->device]));
    if (!is_legacy(stream))
        return cudaSuccess;
    TRY(check_legacy_use(stream->device));
    /* Queueing moves only the legacy stream in the list, and to its front, so this walk misses no other. */
    for (Stream *other = busy_streams; other; other = other->next_busy)
        if (other->is_blocking && other->device == stream->device)
            queue_wait(stream, end_of(other));
    return cudaSuccess;
}

cudaError_t queue_work(Stream *stream, Work work) {
    if (stream->capture)
        return capture_work(stream, work);
    TRY(order_with_legacy(stream));
    append_step(stream, (Point){0}, work);

    static int is_eager = -1;
    if (is_eager < 0)
        is_eager = setting("SIM_EAGER", 0);
    if (is_eager)
        run_until(end_of(stream));
    return cudaSuccess;
}

/* ---- Running */

/* Runs what the point depends on, and nothing else. */
void run_until(Point point) {
    while (!has_passed(point)) {
        Stream *stream = point.stream;
        Step *step = stream->first;
        if (!has_passed(step->after)) {
            run_until(step->after);
            continue;
        }
        stream->first = step->next;
        stream->done++;
        if (!stream->first)
            remove_from_busy(stream);
        device_at_work = step->device;
        if (step->run)
            step->run(step->arguments);
        free(step);
    }
}

/* Answers a query. One that finds work to do lets a single step run, so that a loop of queries ends. */
cudaError_t poll_until(Point point) {
    if (has_passed(point))
        return sticky_error();
    run_until((Point){point.stream, point.stream->done + 1});
    return cudaErrorNotReady;
}

cudaError_t finish_stream(Stream *stream) {
    TRY(order_with_legacy(stream));
    run_until(end_of(stream));
    return sticky_error();
}

/* Runs the newest work first: the worst order for streams that should have been ordered. */
cudaError_t finish_device(int device) {
    for (Stream *stream = busy_streams; stream;) {
        if (stream->device == device) {
            run_until(end_of(stream));
            stream = busy_streams;
        } else {
            stream = stream->next_busy;
        }
    }
    return sticky_error();
}

/* ---- The runtime API */

cudaError_t cudaDeviceSynchronize(void) {
    ENTER();
    TRY(use_context());
    count(DEVICE_WAITS);
    TRY(check_device_wait(current_device()));
    return finish_device(current_device());
}

static cudaError_t check_host_may_ask(Stream *stream, const char *action) {
    if (stream->capture)
        return invalidate(stream->capture, cudaErrorStreamCaptureUnsupported, action);
    if (is_legacy(stream))
        TRY(check_legacy_use(stream->device));
    return check_unsafe_call(action);
}

cudaError_t cudaStreamSynchronize(cudaStream_t handle) {
    ENTER();
    Stream *stream;
    TRY(find_stream(handle, &stream));
    count(STREAM_WAITS);
    trace("stream %p", (void *)stream);
    TRY(check_host_may_ask(stream, "a wait for a stream"));
    return finish_stream(stream);
}

cudaError_t cudaStreamQuery(cudaStream_t handle) {
    ENTER();
    Stream *stream;
    TRY(find_stream(handle, &stream));
    TRY(check_host_may_ask(stream, "a query of a stream"));
    TRY(order_with_legacy(stream));
    return poll_until(end_of(stream));
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t *stream, unsigned flags) {
    ENTER();
    TRY(use_context());
    *stream = new_stream(!(flags & cudaStreamNonBlocking));
    trace("stream %p with flags %u", (void *)*stream, flags);
    return cudaSuccess;
}

cudaError_t cudaStreamCreate(cudaStream_t *stream) {
    return cudaStreamCreateWithFlags(stream, cudaStreamDefault);
}

cudaError_t cudaStreamCreateWithPriority(cudaStream_t *stream, unsigned flags, UNUSED int priority) {
    return cudaStreamCreateWithFlags(stream, flags);
}

/* The work that it has queued still runs. */
cudaError_t cudaStreamDestroy(cudaStream_t stream) {
    ENTER();
    if (stream == NULL || stream == cudaStreamLegacy || stream == cudaStreamPerThread || stream->is_destroyed)
        return fault(cudaErrorInvalidResourceHandle, "the stream %p cannot be destroyed", (void *)stream);
    stream->is_destroyed = true;
    return cudaSuccess;
}

cudaError_t cudaStreamGetPriority(UNUSED cudaStream_t stream, int *priority) {
    *priority = 0;
    return cudaSuccess;
}

cudaError_t cudaDeviceGetStreamPriorityRange(int *least, int *greatest) {
    if (least)
        *least = 0;
    if (greatest)
        *greatest = -5;
    return cudaSuccess;
}

typedef struct {
    cudaHostFn_t function;
    void *data;
} HostCall;

static void run_host_call(const void *arguments) {
    const HostCall *call = arguments;
    call->function(call->data);
}

/* The function runs in the thread that waits for it. */
cudaError_t cudaLaunchHostFunc(cudaStream_t handle, cudaHostFn_t function, void *data) {
    ENTER();
    Stream *stream;
    TRY(find_stream(handle, &stream));
    HostCall call = {function, data};
    return queue_work(stream, (Work){run_host_call, &call, sizeof call, NO_DEVICE});
}
