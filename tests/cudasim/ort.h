/* The structures that ONNX Runtime passes to its kernels by value, from core/providers/cuda/shared_inc. */
#pragma once

#include "kernels.h"

/* fast_divmod, or DivMod<int> */
typedef struct {
    int divisor;
    unsigned multiplier, shift;
} DivMod;

/* TArray<type, capacity> */
#define TARRAY(type, capacity)                                                                                         \
    struct {                                                                                                           \
        int count;                                                                                                     \
        type items[capacity];                                                                                          \
    }

typedef TARRAY(long, MAX_RANK) Longs;
typedef TARRAY(DivMod, MAX_RANK) DivMods;

#define DIVISOR(launch, index) ARGUMENT(launch, index, DivMod).divisor

/* Gives a flat map its shape, and its output its strides. ONNX Runtime's kernels are told only the latter. */
static inline void unflatten(Map *map, int rank, const DivMods *out_strides) {
    long span = map->shape[0];
    map->rank = rank;
    for (int axis = 0; axis < rank; axis++) {
        long stride = out_strides->items[axis].divisor;
        map->shape[axis] = span / stride;
        map->out.strides[axis] = span = stride;
    }
}

static inline void set_strides(Operand *operand, const long strides[MAX_RANK]) {
    memcpy(operand->strides, strides, sizeof operand->strides);
}
