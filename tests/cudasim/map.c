/* One loop over strided tensors, which does every elementwise operation, fill, slice and transposition. */
#include "kernels.h"
#include <math.h>

Operand vector(Type type, const void *data) {
    return (Operand){.type = type, .data = data, .strides = {1}};
}

Operand constant(Number value) {
    return (Operand){.is_constant = true, .constant = value};
}

Map flat_map(Operation operation, long length, Operand out, Operand a, Operand b) {
    return (Map){.operation = operation, .rank = 1, .shape = {length}, .out = out, .a = a, .b = b, .alpha = 1};
}

/* `in` has that many rows and columns, and both are stored row by row. */
Map transposition(Type type, void *out, const void *in, long rows, long columns) {
    return (Map){
        .operation = COPY,
        .rank = 2,
        .shape = {rows, columns},
        .out = {.type = type, .data = out, .strides = {1, rows}},
        .a = {.type = type, .data = in, .strides = {columns, 1}},
        .b = NO_OPERAND,
    };
}

static Number apply(const Map *map, Number a, Number b) {
    switch (map->operation) {
    case COPY: return a;
    case NEGATE: return -a;
    case ABSOLUTE: return fabsl(a);
    case RELU: return a < 0 ? 0 : a;
    case SQUARE_ROOT: return sqrtl(a);
    case EXPONENTIAL: return exp(a);
    case TANH: return tanh(a);
    case SIGMOID: return 1 / (1 + exp(-a));
    case ADD: return a + map->alpha * b;
    case SUBTRACT: return a - b;
    case MULTIPLY: return a * b;
    case DIVIDE: return a / b;
    case EQUAL: return a == b;
    case NOT_EQUAL: return a != b;
    case GREATER: return a > b;
    case LESS: return a < b;
    }
    abort();
}

/* An operand, and the element of it that the loop has reached. */
typedef struct {
    const Operand *operand;
    long size;
    char *element;
} Cursor;

/* Checks all the memory that the operand spans, and points the cursor at its first element. */
static bool open_cursor(Cursor *cursor, const Map *map, const Operand *operand) {
    *cursor = (Cursor){.operand = operand, .size = size_of(operand->type)};
    if (operand->is_constant)
        return true;
    long lowest = 0, highest = 0;
    for (int axis = 0; axis < map->rank; axis++) {
        long reach = (map->shape[axis] - 1) * operand->strides[axis] * cursor->size;
        *(reach < 0 ? &lowest : &highest) += reach;
    }
    char *start = touch((const char *)operand->data + lowest, highest - lowest + cursor->size);
    if (start)
        cursor->element = start - lowest;
    return start != NULL;
}

static Cursor moved(Cursor cursor, int axis, long steps) {
    if (cursor.element)
        cursor.element += steps * cursor.operand->strides[axis] * cursor.size;
    return cursor;
}

static Number value_at(Cursor cursor) {
    return cursor.element ? load(cursor.operand->type, cursor.element) : cursor.operand->constant;
}

static void map_axis(const Map *map, int axis, Cursor out, Cursor a, Cursor b) {
    if (axis < map->rank) {
        for (long i = 0; i < map->shape[axis]; i++)
            map_axis(map, axis + 1, moved(out, axis, i), moved(a, axis, i), moved(b, axis, i));
    } else if (map->operation == COPY && map->a.type == map->out.type) {
        memcpy(out.element, a.element, out.size); /* bit for bit, as such kernels serve every type of that size */
    } else {
        store(map->out.type, out.element, apply(map, value_at(a), value_at(b)));
    }
}

static void run_map(const void *arguments) {
    const Map *map = arguments;
    for (int axis = 0; axis < map->rank; axis++)
        if (map->shape[axis] == 0)
            return;
    Cursor out, a, b;
    if (open_cursor(&out, map, &map->out) && open_cursor(&a, map, &map->a) && open_cursor(&b, map, &map->b))
        map_axis(map, 0, out, a, b);
}

cudaError_t queue_map(cudaStream_t stream, const Map *map) {
    return queue_kernel(stream, run_map, map, sizeof *map);
}
