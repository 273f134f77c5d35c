/* A fast Fourier transform in Stockham's form: each pass goes from one room to the other, and the
 * spectrum ends in its natural order. The first pass splits the signal into eight shorter ones,
 * which the others transform side by side in the lanes of a vector. The compiler makes the vectors
 * of whatever instructions there are, and all of them give the same bits. */
#include <string.h>

#include "resample.h"

#define INLINE static inline __attribute__((always_inline))
#define UNROLLED _Pragma("GCC unroll 8")
/* No vector is passed to a function that is not inlined. */
#pragma GCC diagnostic ignored "-Wpsabi"

enum { LARGEST_SIZE = 1 << 20 };

typedef float Vector __attribute__((vector_size(LANES * sizeof(float))));

typedef struct {
    Vector real, imaginary;
} Complex;

#ifdef __clang__
#define SHUFFLE(one, other, ...) __builtin_shufflevector(one, other, __VA_ARGS__)
#else
typedef int Places __attribute__((vector_size(LANES * sizeof(int))));
#define SHUFFLE(one, other, ...) __builtin_shuffle(one, other, (Places){__VA_ARGS__})
#endif

/* The factor of `size` that the next pass takes out. */
static int radix_for(int size)
{
    if (size % 2 == 0)
        return size % 4 ? 2 : size % 8 || size % 32 == 16 ? 4 : 8;
    int radix = 3;
    while (size % radix)
        radix += 2;
    return radix;
}

bool transform_is_sound(const Transform *transform)
{
    int size = transform->size;
    if (size < LANES * LANES || size > LARGEST_SIZE || size % LANES)
        return false;
    for (int left = size / LANES; left > 1; left /= radix_for(left))
        if (radix_for(left) > LARGEST_RADIX)
            return false;
    return transform->roots.size == 2 * (LANES + 1) * (size / LANES) * (int64_t)sizeof(float);
}

/* The roots of one k. */
INLINE Signal roots_of(const Transform *transform, int k)
{
    int64_t count = transform->size / LANES;
    float *real = (float *)transform->roots.data + k * count;
    return (Signal){real, real + (LANES + 1) * count};
}

/* Arithmetic */

INLINE Complex load(Signal signal, int64_t place)
{
    Complex value;
    memcpy(&value.real, signal.real + place, sizeof(Vector));
    memcpy(&value.imaginary, signal.imaginary + place, sizeof(Vector));
    return value;
}

INLINE void store(Signal signal, int64_t place, Complex value)
{
    memcpy(signal.real + place, &value.real, sizeof(Vector));
    memcpy(signal.imaginary + place, &value.imaginary, sizeof(Vector));
}

INLINE Complex in_all_lanes(Signal signal, int64_t place)
{
    return (Complex){signal.real[place] - (Vector){0}, signal.imaginary[place] - (Vector){0}};
}

INLINE Complex plus(Complex one, Complex other)
{
    return (Complex){one.real + other.real, one.imaginary + other.imaginary};
}

INLINE Complex minus(Complex one, Complex other)
{
    return (Complex){one.real - other.real, one.imaginary - other.imaginary};
}

INLINE Complex times(Complex one, Complex other)
{
    return (Complex){one.real * other.real - one.imaginary * other.imaginary,
                     one.real * other.imaginary + one.imaginary * other.real};
}

INLINE Complex scaled(Complex value, float factor)
{
    return (Complex){value.real * factor, value.imaginary * factor};
}

INLINE Complex times_i(Complex value) { return (Complex){-value.imaginary, value.real}; }

/* Butterflies: the transforms of a few values, in place */

INLINE void butterfly_2(Complex *first, Complex *second)
{
    Complex sum = plus(*first, *second);
    *second = minus(*first, *second);
    *first = sum;
}

INLINE void butterfly_4(Complex *values)
{
    Complex even_sum = plus(values[0], values[2]), even_rest = minus(values[0], values[2]);
    Complex odd_sum = plus(values[1], values[3]), odd_rest = times_i(minus(values[1], values[3]));
    values[0] = plus(even_sum, odd_sum);
    values[1] = minus(even_rest, odd_rest);
    values[2] = minus(even_sum, odd_sum);
    values[3] = plus(even_rest, odd_rest);
}

INLINE void butterfly_8(Complex *values)
{
    const float root_of_a_half = 0.70710678118654752f;
    Complex even[4] = {values[0], values[2], values[4], values[6]};
    Complex odd[4] = {values[1], values[3], values[5], values[7]};
    butterfly_4(even);
    butterfly_4(odd);
    odd[1] = scaled(minus(odd[1], times_i(odd[1])), root_of_a_half);
    odd[2] = (Complex){odd[2].imaginary, -odd[2].real};
    odd[3] = scaled(plus(odd[3], times_i(odd[3])), -root_of_a_half);
    UNROLLED for (int k = 0; k < 4; k++) {
        values[k] = plus(even[k], odd[k]);
        values[k + 4] = minus(even[k], odd[k]);
    }
}

/* The values n and radix - n have conjugate roots, so their sum and difference halve the work. */
INLINE void butterfly_odd(Complex *values, int radix, const float *cosines, const float *sines)
{
    Complex first = values[0], sums[LARGEST_RADIX / 2 + 1], rests[LARGEST_RADIX / 2 + 1];
    UNROLLED for (int n = 1; n <= radix / 2; n++) {
        sums[n] = plus(values[n], values[radix - n]);
        rests[n] = minus(values[n], values[radix - n]);
        values[0] = plus(values[0], sums[n]);
    }
    UNROLLED for (int k = 1; k <= radix / 2; k++) {
        Complex even = plus(first, scaled(sums[1], cosines[k]));
        Complex odd = scaled(rests[1], sines[k]);
        UNROLLED for (int n = 2; n <= radix / 2; n++) {
            even = plus(even, scaled(sums[n], cosines[n * k % radix]));
            odd = plus(odd, scaled(rests[n], sines[n * k % radix]));
        }
        values[k] = plus(even, times_i(odd));
        values[radix - k] = minus(even, times_i(odd));
    }
}

/* Passes */

/* Writes lane n of vector k to place k of row n. */
INLINE void store_transposed(float *rows, const Vector *vectors)
{
    Vector twos[LANES], fours[LANES];
    UNROLLED for (int k = 0; k < LANES; k += 2) {
        twos[k] = SHUFFLE(vectors[k], vectors[k + 1], 0, 8, 1, 9, 4, 12, 5, 13);
        twos[k + 1] = SHUFFLE(vectors[k], vectors[k + 1], 2, 10, 3, 11, 6, 14, 7, 15);
    }
    UNROLLED for (int k = 0; k < LANES; k += 2) {
        int pair = k / 4 * 4 + k / 2 % 2;
        fours[k] = SHUFFLE(twos[pair], twos[pair + 2], 0, 1, 8, 9, 4, 5, 12, 13);
        fours[k + 1] = SHUFFLE(twos[pair], twos[pair + 2], 2, 3, 10, 11, 6, 7, 14, 15);
    }
    UNROLLED for (int n = 0; n < 4; n++) {
        Vector low = SHUFFLE(fours[n], fours[n + 4], 0, 1, 2, 3, 8, 9, 10, 11);
        Vector high = SHUFFLE(fours[n], fours[n + 4], 4, 5, 6, 7, 12, 13, 14, 15);
        memcpy(rows + n * LANES, &low, sizeof low);
        memcpy(rows + (n + 4) * LANES, &high, sizeof high);
    }
}

INLINE void first_pass(const Transform *transform, Signal in, Signal out)
{
    int64_t count = transform->size / LANES;
    for (int64_t next = 0; next < count; next += LANES) {
        /* The last vector overlaps the one before, unless the count is a multiple of the lanes. */
        int64_t n = next + LANES <= count ? next : count - LANES;
        Complex values[LANES];
        Vector real[LANES], imaginary[LANES];
        UNROLLED for (int k = 0; k < LANES; k++)
            values[k] = load(in, n + k * count);
        butterfly_8(values);
        UNROLLED for (int k = 0; k < LANES; k++) {
            Complex turned = k ? times(values[k], load(roots_of(transform, k), n)) : values[k];
            real[k] = turned.real;
            imaginary[k] = turned.imaginary;
        }
        store_transposed(out.real + n * LANES, real);
        store_transposed(out.imaginary + n * LANES, imaginary);
    }
}

/* Splits each of so many interleaved `signals` of vectors into `radix` shorter ones. */
INLINE void pass(const Transform *transform, int64_t signals, Signal in, Signal out, int radix)
{
    Signal roots = roots_of(transform, LANES);
    int64_t butterflies = transform->size / LANES / radix;
    float cosines[LARGEST_RADIX], sines[LARGEST_RADIX];
    UNROLLED for (int k = 0; k < radix; k++) {
        cosines[k] = roots.real[k * butterflies];
        sines[k] = roots.imaginary[k * butterflies];
    }
    for (int64_t first = 0; first < butterflies; first += signals)
        for (int64_t signal = 0; signal < signals; signal++) {
            Complex values[LARGEST_RADIX];
            UNROLLED for (int k = 0; k < radix; k++)
                values[k] = load(in, (first + signal + k * butterflies) * LANES);
            if (radix == 2)
                butterfly_2(&values[0], &values[1]);
            else if (radix == 4)
                butterfly_4(values);
            else if (radix == 8)
                butterfly_8(values);
            else
                butterfly_odd(values, radix, cosines, sines);
            UNROLLED for (int k = 0; k < radix; k++) {
                if (k && first)
                    values[k] = times(values[k], in_all_lanes(roots, k * first));
                store(out, (first * radix + k * signals + signal) * LANES, values[k]);
            }
        }
}

INLINE Signal all_passes(const Transform *shared, Signal in, Signal room, Signal other_room)
{
    const Transform transform = *shared; /* No store can change this copy. */
    int count = transform.size / LANES;
    first_pass(&transform, in, room);
    for (int signals = 1, radix; signals < count; signals *= radix) {
        /* With the usual radices as constants, the values stay in registers. */
        switch (radix = radix_for(count / signals)) {
        case 2: pass(&transform, signals, room, other_room, 2); break;
        case 3: pass(&transform, signals, room, other_room, 3); break;
        case 4: pass(&transform, signals, room, other_room, 4); break;
        case 5: pass(&transform, signals, room, other_room, 5); break;
        case 7: pass(&transform, signals, room, other_room, 7); break;
        case 8: pass(&transform, signals, room, other_room, 8); break;
        default: pass(&transform, signals, room, other_room, radix);
        }
        Signal written = other_room;
        other_room = room;
        room = written;
    }
    return room;
}

#ifdef __x86_64__
__attribute__((target("avx2")))
static Signal with_avx2(const Transform *transform, Signal in, Signal room, Signal other_room)
{
    return all_passes(transform, in, room, other_room);
}
#endif

Signal fourier(const Transform *transform, Signal in, Signal first_room, Signal second_room)
{
#ifdef __x86_64__
    if (has_avx2)
        return with_avx2(transform, in, first_room, second_room);
#endif
    return all_passes(transform, in, first_room, second_room);
}
