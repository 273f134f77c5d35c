/* A fast Fourier transform in Stockham's form: each pass goes from one room to the other, and the
 * spectrum ends in its natural order. The first pass splits the signal into eight interleaved ones,
 * and so the lanes of a vector do the same work in all later passes.
 *
 * fourier.c and fourier_avx2.c each include this, after they have defined INLINE, LANES, a Vector
 * of so many floats, and `transpose` for so many Vectors. Both give the same bits. */
#include <string.h>

/* Values stay in registers only in loops that are unrolled. Clang does better by itself. */
#ifdef __clang__
#define UNROLLED
#else
#define UNROLLED _Pragma("GCC unroll 8")
#endif

typedef struct {
    Vector real, imaginary;
} Complex;

/* The roots of one k. */
INLINE Signal roots_of(const Transform *transform, int k)
{
    int64_t count = transform->size / FIRST_RADIX;
    float *real = (float *)transform->roots.data + k * count;
    return (Signal){real, real + (FIRST_RADIX + 1) * count};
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

/* Multiplies all lanes by one of the roots. */
INLINE Complex turned(Complex value, Signal roots, int64_t place)
{
    float cosine = roots.real[place], sine = roots.imaginary[place];
    return (Complex){value.real * cosine - value.imaginary * sine,
                     value.real * sine + value.imaginary * cosine};
}

INLINE Complex scaled(Complex value, float factor)
{
    return (Complex){value.real * factor, value.imaginary * factor};
}

INLINE Complex times_i(Complex value) { return (Complex){-value.imaginary, value.real}; }

/* Butterflies: the transforms of a few values, in place */

INLINE void butterfly_2(Complex *values)
{
    Complex sum = plus(values[0], values[1]);
    values[1] = minus(values[0], values[1]);
    values[0] = sum;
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
    for (int n = 1; n <= radix / 2; n++) {
        sums[n] = plus(values[n], values[radix - n]);
        rests[n] = minus(values[n], values[radix - n]);
        values[0] = plus(values[0], sums[n]);
    }
    for (int k = 1; k <= radix / 2; k++) {
        Complex even = plus(first, scaled(sums[1], cosines[k]));
        Complex odd = scaled(rests[1], sines[k]);
        for (int n = 2; n <= radix / 2; n++) {
            even = plus(even, scaled(sums[n], cosines[n * k % radix]));
            odd = plus(odd, scaled(rests[n], sines[n * k % radix]));
        }
        values[k] = plus(even, times_i(odd));
        values[radix - k] = minus(even, times_i(odd));
    }
}

INLINE void butterfly(Complex *values, int radix, const float *cosines, const float *sines)
{
    if (radix == 2)
        butterfly_2(values);
    else if (radix == 4)
        butterfly_4(values);
    else
        butterfly_odd(values, radix, cosines, sines);
}

/* Passes */

/* Writes lane n of vector k to place k of row n. */
INLINE void store_transposed(float *rows, Vector vectors[FIRST_RADIX])
{
    UNROLLED for (int k = 0; k < FIRST_RADIX; k += LANES) {
        transpose(vectors + k);
        UNROLLED for (int n = 0; n < LANES; n++)
            memcpy(rows + n * FIRST_RADIX + k, &vectors[k + n], sizeof(Vector));
    }
}

INLINE void first_pass(const Transform *transform, Signal in, Signal out)
{
    int64_t butterflies = transform->size / FIRST_RADIX;
    for (int64_t next = 0; next < butterflies; next += LANES) {
        /* A last vector that would not be full overlaps the one before. */
        int64_t first = next + LANES <= butterflies ? next : butterflies - LANES;
        Complex values[FIRST_RADIX];
        Vector real[FIRST_RADIX], imaginary[FIRST_RADIX];
        UNROLLED for (int k = 0; k < FIRST_RADIX; k++)
            values[k] = load(in, first + k * butterflies);
        butterfly_8(values);
        UNROLLED for (int k = 0; k < FIRST_RADIX; k++) {
            if (k)
                values[k] = times(values[k], load(roots_of(transform, k), first));
            real[k] = values[k].real;
            imaginary[k] = values[k].imaginary;
        }
        store_transposed(out.real + first * FIRST_RADIX, real);
        store_transposed(out.imaginary + first * FIRST_RADIX, imaginary);
    }
}

/* Splits each of so many interleaved `signals` into `radix` shorter ones. */
INLINE void pass(const Transform *transform, int64_t signals, Signal in, Signal out, int radix)
{
    Signal roots = roots_of(transform, FIRST_RADIX);
    int64_t butterflies = transform->size / radix;
    float cosines[LARGEST_RADIX], sines[LARGEST_RADIX];
    for (int k = 0; k < radix; k++) {
        cosines[k] = roots.real[k * butterflies / FIRST_RADIX];
        sines[k] = roots.imaginary[k * butterflies / FIRST_RADIX];
    }
    for (int64_t first = 0, root = 0; first < butterflies; first += signals) {
        for (int64_t signal = 0; signal < signals; signal += LANES) {
            Complex values[LARGEST_RADIX];
            UNROLLED for (int k = 0; k < radix; k++)
                values[k] = load(in, first + signal + k * butterflies);
            butterfly(values, radix, cosines, sines);
            UNROLLED for (int k = 0; k < radix; k++) {
                if (k && root)
                    values[k] = turned(values[k], roots, k * root);
                store(out, first * radix + k * signals + signal, values[k]);
            }
        }
        root += signals / FIRST_RADIX;
    }
}

INLINE Signal all_passes(const Transform *shared, Signal in, Signal room, Signal other_room)
{
    const Transform transform = *shared; /* No store can change this copy. */
    first_pass(&transform, in, room);
    for (int signals = FIRST_RADIX, radix; signals < transform.size; signals *= radix) {
        /* With each radix as a constant, the values stay in registers. */
        switch (radix = radix_for(transform.size / signals)) {
        case 2: pass(&transform, signals, room, other_room, 2); break;
        case 3: pass(&transform, signals, room, other_room, 3); break;
        case 4: pass(&transform, signals, room, other_room, 4); break;
        case 5: pass(&transform, signals, room, other_room, 5); break;
        default: pass(&transform, signals, room, other_room, 7);
        }
        Signal written = other_room;
        other_room = room;
        room = written;
    }
    return room;
}
