/* Stream capture, what it forbids, and the replay of graphs.
 *
 * A graph is a list of work with its addresses frozen. Streams may fork and join in a capture, but their work is
 * replayed in the order in which it was captured, so a race inside a graph is not seen.
 */
#include "sim.h"
#include <pthread.h>

typedef struct CUgraph_st {
    Work *nodes;
    size_t count;
} Graph;

typedef struct CUgraphExec_st {
    const Graph *graph;
    Point last_launch;
    bool is_destroyed;
} Executable;

/* A stream that takes part in a capture, and what its next node would come after. */
typedef struct {
    Stream *stream;
    CapturedPoint end;
} Branch;

/* Captures and graphs are never freed, as events and executable graphs point at them. */
struct Capture {
    Capture *next_open;
    unsigned long long id;
    enum cudaStreamCaptureMode mode;
    pthread_t thread;
    bool is_invalid, has_ended;
    Branch branches[MAX_BRANCHES]; /* the first is where it began */
    int branch_count;
    Graph graph;
};

static Capture *open_captures;
static __thread enum cudaStreamCaptureMode thread_mode = cudaStreamCaptureModeGlobal;

/* ---- What a capture forbids */

cudaError_t invalidate(Capture *capture, cudaError_t error, const char *action) {
    capture->is_invalid = true;
    return fault(error, "%s %s", action, capture->has_ended ? "that belongs to a graph" : "during a stream capture");
}

/* The rule of cudaThreadExchangeStreamCaptureMode's manual, which looks at both the thread's and the capture's mode. */
static bool forbids_unsafe_calls(const Capture *capture) {
    if (thread_mode == cudaStreamCaptureModeRelaxed)
        return false;
    if (pthread_equal(capture->thread, pthread_self()))
        return capture->mode != cudaStreamCaptureModeRelaxed;
    return capture->mode == cudaStreamCaptureModeGlobal && thread_mode == cudaStreamCaptureModeGlobal;
}

/* Precedes a "potentially unsafe" call. The manual names only cudaMalloc as one. Frees, and the host's waits and
 * queries, are treated alike: that is why PyTorch's NCCL watchdog changes its mode before it queries an event.
 */
cudaError_t check_unsafe_call(const char *action) {
    for (Capture *capture = open_captures; capture; capture = capture->next_open)
        if (forbids_unsafe_calls(capture))
            return invalidate(capture, cudaErrorStreamCaptureUnsupported, action);
    return cudaSuccess;
}

/* Returns an open capture with a stream on the device, or NULL. */
static Capture *capture_on(int device, bool only_blocking) {
    for (Capture *capture = open_captures; capture; capture = capture->next_open) {
        for (int i = 0; i < capture->branch_count; i++) {
            const Stream *stream = capture->branches[i].stream;
            if (stream->device == device && (stream->is_blocking || !only_blocking))
                return capture;
        }
    }
    return NULL;
}

/* No mode allows a wait for a device on which a stream is being captured. */
cudaError_t check_device_wait(int device) {
    Capture *capture = capture_on(device, false);
    if (capture)
        return invalidate(capture, cudaErrorStreamCaptureUnsupported, "a wait for the device");
    return check_unsafe_call("a wait for the device");
}

cudaError_t check_legacy_use(int device) {
    Capture *capture = capture_on(device, true);
    return capture ? invalidate(capture, cudaErrorStreamCaptureImplicit, "use of the legacy stream") : cudaSuccess;
}

static cudaError_t check_valid(const Capture *capture) {
    return fail(capture->is_invalid ? cudaErrorStreamCaptureInvalidated : cudaSuccess);
}

/* ---- Capturing */

static void add_branch(Capture *capture, Stream *stream) {
    capture->branches[capture->branch_count++] = (Branch){stream, {.capture = capture}};
    stream->capture = capture;
}

static int branch_index(const Stream *stream) {
    int index = 0;
    while (stream->capture->branches[index].stream != stream)
        index++;
    return index;
}

cudaError_t capture_work(Stream *stream, Work work) {
    Capture *capture = stream->capture;
    TRY(check_valid(capture));
    if (work.size)
        work.arguments = memcpy(malloc(work.size), work.arguments, work.size);
    Graph *graph = &capture->graph;
    graph->nodes = realloc(graph->nodes, (graph->count + 1) * sizeof(Work));
    graph->nodes[graph->count++] = work;
    int index = branch_index(stream);
    capture->branches[index].end.nodes[index]++;
    return cudaSuccess;
}

cudaError_t capture_record(Stream *stream, CapturedPoint *point) {
    *point = stream->capture->branches[branch_index(stream)].end;
    return check_valid(stream->capture);
}

/* A stream that waits for a captured event becomes part of that capture. */
cudaError_t capture_wait(Stream *stream, const CapturedPoint *point) {
    Capture *capture = point->capture;
    if (capture->has_ended)
        return invalidate(capture, cudaErrorCapturedEvent, "a dependency on an event");
    TRY(check_valid(capture));
    if (is_legacy(stream))
        return invalidate(capture, cudaErrorStreamCaptureImplicit, "use of the legacy stream");
    if (stream->capture && stream->capture != capture) {
        stream->capture->is_invalid = true;
        return invalidate(capture, cudaErrorStreamCaptureMerge, "a dependency on another capture");
    }
    if (!stream->capture) {
        if (capture->branch_count == MAX_BRANCHES)
            return unimplemented("capture of that many streams");
        add_branch(capture, stream);
    }
    CapturedPoint *end = &capture->branches[branch_index(stream)].end;
    for (int i = 0; i < MAX_BRANCHES; i++)
        if (end->nodes[i] < point->nodes[i])
            end->nodes[i] = point->nodes[i];
    return cudaSuccess;
}

cudaError_t cudaStreamBeginCapture(cudaStream_t handle, enum cudaStreamCaptureMode mode) {
    ENTER();
    Stream *stream;
    TRY(find_stream(handle, &stream));
    if (is_legacy(stream))
        return fault(cudaErrorStreamCaptureUnsupported, "the legacy stream cannot be captured");
    if (stream->capture)
        return fault(cudaErrorIllegalState, "the stream is being captured already");
    trace("stream %p in mode %d", (void *)stream, mode);

    static unsigned long long last_id;
    Capture *capture = malloc(sizeof *capture);
    *capture = (Capture){.next_open = open_captures, .id = ++last_id, .mode = mode, .thread = pthread_self()};
    open_captures = capture;
    add_branch(capture, stream);
    return cudaSuccess;
}

static void close_capture(Capture *capture) {
    Capture **link = &open_captures;
    while (*link != capture)
        link = &(*link)->next_open;
    *link = capture->next_open;
    for (int i = 0; i < capture->branch_count; i++)
        capture->branches[i].stream->capture = NULL;
    capture->has_ended = true;
}

static bool is_joined(const Capture *capture) {
    for (int i = 1; i < capture->branch_count; i++)
        if (capture->branches[0].end.nodes[i] < capture->branches[i].end.nodes[i])
            return false;
    return true;
}

cudaError_t cudaStreamEndCapture(cudaStream_t handle, cudaGraph_t *graph) {
    ENTER();
    Stream *stream;
    TRY(find_stream(handle, &stream));
    Capture *capture = stream->capture;
    *graph = NULL;
    if (!capture)
        return fail(cudaErrorIllegalState);
    if (branch_index(stream) != 0)
        return invalidate(capture, cudaErrorStreamCaptureUnmatched, "cudaStreamEndCapture on a forked stream");

    close_capture(capture);
    if (capture->mode != cudaStreamCaptureModeRelaxed && !pthread_equal(capture->thread, pthread_self()))
        return fault(cudaErrorStreamCaptureWrongThread, "a capture is ended by another thread than began it");
    TRY(check_valid(capture));
    if (!is_joined(capture))
        return fault(cudaErrorStreamCaptureUnjoined, "a capture is ended with a stream that was not joined");
    *graph = &capture->graph;
    return cudaSuccess;
}

cudaError_t cudaStreamIsCapturing(cudaStream_t handle, enum cudaStreamCaptureStatus *status) {
    ENTER();
    Stream *stream;
    TRY(find_stream(handle, &stream));
    if (is_legacy(stream) && capture_on(stream->device, true))
        return fail(cudaErrorStreamCaptureImplicit); /* which leaves the capture valid */
    if (!stream->capture)
        *status = cudaStreamCaptureStatusNone;
    else
        *status = stream->capture->is_invalid ? cudaStreamCaptureStatusInvalidated : cudaStreamCaptureStatusActive;
    return cudaSuccess;
}

cudaError_t cudaStreamGetCaptureInfo(cudaStream_t handle, enum cudaStreamCaptureStatus *status, unsigned long long *id,
                                     cudaGraph_t *graph, const cudaGraphNode_t **dependencies,
                                     UNUSED const cudaGraphEdgeData **edges, size_t *dependency_count) {
    ENTER();
    Stream *stream;
    TRY(find_stream(handle, &stream));
    if (dependencies) /* the last nodes are not listed, so none can be added by hand */
        *dependencies = NULL;
    if (dependency_count)
        *dependency_count = 0;
    if (id && stream->capture)
        *id = stream->capture->id;
    if (graph && stream->capture)
        *graph = &stream->capture->graph;
    return cudaStreamIsCapturing(handle, status);
}

cudaError_t cudaThreadExchangeStreamCaptureMode(enum cudaStreamCaptureMode *mode) {
    enum cudaStreamCaptureMode previous = thread_mode;
    thread_mode = *mode;
    *mode = previous;
    return cudaSuccess;
}

/* ---- Replaying */

cudaError_t cudaGraphGetNodes(cudaGraph_t graph, cudaGraphNode_t *nodes, size_t *node_count) {
    ENTER();
    *node_count = graph->count;
    return nodes ? unimplemented("list of a graph's nodes") : cudaSuccess;
}

cudaError_t cudaGraphInstantiate(cudaGraphExec_t *executable, cudaGraph_t graph, UNUSED unsigned long long flags) {
    ENTER();
    if (!graph)
        return fail(cudaErrorInvalidValue);
    *executable = malloc(sizeof(Executable));
    **executable = (Executable){.graph = graph};
    return cudaSuccess;
}

cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t *executable, cudaGraph_t graph, unsigned long long flags) {
    return cudaGraphInstantiate(executable, graph, flags);
}

cudaError_t cudaGraphDestroy(UNUSED cudaGraph_t graph) {
    ENTER();
    return cudaSuccess;
}

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t executable) {
    ENTER();
    if (!executable)
        return fail(cudaErrorInvalidValue);
    executable->is_destroyed = true;
    return cudaSuccess;
}

/* A launch comes after the graph's previous one, whichever stream that was on. */
cudaError_t cudaGraphLaunch(cudaGraphExec_t executable, cudaStream_t handle) {
    ENTER();
    Stream *stream;
    TRY(find_stream(handle, &stream));
    if (!executable || executable->is_destroyed)
        return fault(cudaErrorInvalidValue, "launch of the destroyed or null graph %p", (void *)executable);
    if (stream->capture)
        return unimplemented("launch of a graph into a capture");
    count(GRAPH_LAUNCHES);
    queue_wait(stream, executable->last_launch);
    for (size_t i = 0; i < executable->graph->count; i++)
        TRY(queue_work(stream, executable->graph->nodes[i]));
    executable->last_launch = end_of(stream);
    return cudaSuccess;
}
