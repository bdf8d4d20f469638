/* The types of elements: their names in C++, and their conversion to and from a `Number`. */
#include "kernels.h"
#include <math.h>

/* A floating-point type that C lacks. Its codes below the sign bit ascend with the magnitude. */
typedef struct {
    int mantissa_bits, bias;
    unsigned largest; /* the code of the largest finite value */
    bool has_infinity;
    bool has_nan_for_negative_zero;
} SmallFloat;

static const struct {
    size_t size;
    const char *names[2]; /* in ONNX Runtime, and in PyTorch if that differs */
    SmallFloat format;
} types[TYPES] = {
    [BOOL] = {.size = 1, .names = {"bool"}},
    [INT8] = {.size = 1, .names = {"signed char"}},
    [INT16] = {.size = 2, .names = {"short"}},
    [INT32] = {.size = 4, .names = {"int"}},
    [INT64] = {.size = 8, .names = {"long"}},
    [UINT8] = {.size = 1, .names = {"unsigned char"}},
    [UINT16] = {.size = 2, .names = {"unsigned short"}},
    [UINT32] = {.size = 4, .names = {"unsigned int"}},
    [UINT64] = {.size = 8, .names = {"unsigned long"}},
    [FLOAT32] = {.size = 4, .names = {"float"}},
    [FLOAT64] = {.size = 8, .names = {"double"}},
    [FLOAT16] = {2, {"__half", "c10::Half"}, {10, 15, 0x7bff, .has_infinity = true}},
    [BFLOAT16] = {2, {"BFloat16", "c10::BFloat16"}, {7, 127, 0x7f7f, .has_infinity = true}},
    [FLOAT8_E4M3FN] = {1, {"Float8E4M3FN"}, {3, 7, 0x7e, .has_infinity = false}},
    [FLOAT8_E4M3FNUZ] = {1, {"Float8E4M3FNUZ"}, {3, 8, 0x7f, .has_nan_for_negative_zero = true}},
    [FLOAT8_E5M2] = {1, {"Float8E5M2"}, {2, 15, 0x7b, .has_infinity = true}},
    [FLOAT8_E5M2FNUZ] = {1, {"Float8E5M2FNUZ"}, {2, 16, 0x7f, .has_nan_for_negative_zero = true}},
};

/* Returns the type that a list of template arguments or parameters starts with. */
Type type_named(const char *text) {
    size_t length = strcspn(text, ",>)");
    for (Type type = 0; type < TYPES; type++) {
        for (int i = 0; i < 2; i++) {
            const char *name = types[type].names[i];
            if (name && strlen(name) == length && strncmp(name, text, length) == 0)
                return type;
        }
    }
    return UNKNOWN_TYPE;
}

size_t size_of(Type type) {
    return types[type].size;
}

static unsigned sign_bit(Type type) {
    return size_of(type) == 1 ? 0x80 : 0x8000;
}

static Number decode(Type type, unsigned bits) {
    SmallFloat format = types[type].format;
    unsigned code = bits & ~sign_bit(type);
    int sign = bits & sign_bit(type) ? -1 : 1;
    if (format.has_nan_for_negative_zero && bits == sign_bit(type))
        return NAN;
    if (code > format.largest)
        return format.has_infinity && code == format.largest + 1 ? sign * INFINITY : NAN;
    int exponent = code >> format.mantissa_bits, one = 1 << format.mantissa_bits, fraction = code % one;
    if (exponent == 0)
        return sign * ldexp(fraction, 1 - format.bias - format.mantissa_bits);
    return sign * ldexp(one + fraction, exponent - format.bias - format.mantissa_bits);
}

/* Rounds to the nearest, and ties to even. The types of one byte saturate, and the others overflow to infinity. */
static unsigned encode(Type type, double value) {
    SmallFloat format = types[type].format;
    if (isnan(value))
        return format.has_nan_for_negative_zero ? sign_bit(type) : sign_bit(type) - 1;
    unsigned code = size_of(type) == 1 ? format.largest : format.largest + 1;
    if (isfinite(value)) {
        int exponent = fmax(logb(value), 1 - format.bias);
        double steps = rint(ldexp(fabs(value), format.mantissa_bits - exponent));
        code = fmin(code, ldexp(exponent + format.bias - 1, format.mantissa_bits) + steps);
    }
    bool is_negative = signbit(value) && !(code == 0 && format.has_nan_for_negative_zero);
    return is_negative ? code | sign_bit(type) : code;
}

Number load(Type type, const void *element) {
    switch (type) {
    case UNKNOWN_TYPE: return NAN;
    case BOOL: return *(const uint8_t *)element != 0;
    case INT8: return *(const int8_t *)element;
    case INT16: return *(const int16_t *)element;
    case INT32: return *(const int32_t *)element;
    case INT64: return *(const int64_t *)element;
    case UINT8: return *(const uint8_t *)element;
    case UINT16: return *(const uint16_t *)element;
    case UINT32: return *(const uint32_t *)element;
    case UINT64: return *(const uint64_t *)element;
    case FLOAT32: return *(const float *)element;
    case FLOAT64: return *(const double *)element;
    default: return decode(type, size_of(type) == 1 ? *(const uint8_t *)element : *(const uint16_t *)element);
    }
}

/* Cuts off the fraction. The low bytes of the result are the value in any integer type, wrapped around. */
static uint64_t integer_bits(Number value) {
    return value < 0 ? (uint64_t)(int64_t)value : (uint64_t)value;
}

void store(Type type, void *element, Number value) {
    if (type == BOOL) {
        *(uint8_t *)element = value != 0;
    } else if (type == FLOAT32) {
        *(float *)element = value;
    } else if (type == FLOAT64) {
        *(double *)element = value;
    } else {
        uint64_t bits = types[type].format.mantissa_bits ? encode(type, value) : integer_bits(value);
        memcpy(element, &bits, size_of(type));
    }
}
