/* Stored values into those of a batch, with the very bits that numpy gives. */
#include <stdlib.h>
#include <string.h>

#ifdef __x86_64__
#include <immintrin.h>
#endif

#include "core.h"

/* The loops are plain C, which the compiler vectorises once for each set of instructions. */
#define INLINE static inline __attribute__((always_inline))

static const int STORED_SIZES[CONVERSIONS] = {0, 1, 2, 3, 4, 8, 2, 4, 8, 8};

bool layout_is_sound(const Layout *layout)
{
    int conversion = layout->conversion, size = layout->stored_size, swap = layout->swap;
    if (conversion < 0 || conversion >= CONVERSIONS || size < 1 || size > LARGEST_VALUE)
        return false;
    if (conversion == COPY ? layout->size != size
                           : layout->size != 4 || size != STORED_SIZES[conversion])
        return false;
    if (swap < 0 || (swap && size % swap) || layout->groups < 1 || layout->groups > 1LL << 40)
        return false;
    if (layout->channels < 1 || layout->channels > MOST_CHANNELS || layout->picked > MOST_CHANNELS)
        return false;
    for (int n = 0; n < layout->picked; n++)
        if (layout->picks[n] < 0 || layout->picks[n] >= layout->channels)
            return false;
    if (layout->mean)
        return layout->size == 4 && !layout->picked;
    return layout->picked || layout->channels == 1;
}

/* Whether each stored value becomes one value, with no step before or after. */
bool is_plain(const Layout *layout) { return !layout->swap && !layout->picked && !layout->mean; }

/* The bytes that one group becomes. */
int64_t group_size(const Layout *layout)
{
    return layout->size * (layout->picked ? layout->picked : 1);
}

INLINE void copy_channel(const byte *restrict in, int64_t in_step, byte *restrict out,
                         int64_t out_step, int64_t groups, int size)
{
    for (int64_t group = 0; group < groups; group++)
        memcpy(out + group * out_step * size, in + group * in_step * size, size);
}

INLINE void pick(const Layout *layout, const byte *in, byte *out, int groups, int size)
{
    /* With constant steps, the usual choices are vectorised. */
    if (layout->picked == 1 && layout->channels == 1)
        memcpy(out, in, groups * size);
    else if (layout->picked == 1 && layout->channels == 2)
        copy_channel(in + layout->picks[0] * size, 2, out, 1, groups, size);
    else
        for (int n = 0; n < layout->picked; n++)
            copy_channel(in + layout->picks[n] * size, layout->channels, out + n * size,
                         layout->picked, groups, size);
}

INLINE void reverse(const byte *restrict in, byte *restrict out, int bytes, int size)
{
    for (int first = 0; first < bytes; first += size)
        for (int n = 0; n < size; n++)
            out[first + n] = in[first + size - 1 - n];
}

/* With the usual sizes as constants, the compiler makes a tight loop for each. */
#define WITH_SIZE(size, function, ...)              \
    switch (size) {                                 \
    case 2: function(__VA_ARGS__, 2); break;        \
    case 3: function(__VA_ARGS__, 3); break;        \
    case 4: function(__VA_ARGS__, 4); break;        \
    default: function(__VA_ARGS__, size);           \
    }

/* memcpy, since a file may put its values at any address. */
#define EACH(type, result)                          \
    for (int64_t n = 0; n < count; n++) {           \
        type value;                                 \
        memcpy(&value, in + n * sizeof value, sizeof value); \
        out[n] = result;                            \
    }                                               \
    break

INLINE void to_floats(const Layout *layout, const byte *restrict in, float *restrict out,
                      int64_t count)
{
    const float scale = layout->scale;
    switch (layout->conversion) {
    case LOOK_UP: EACH(uint8_t, layout->table[value]);
    case INT16: EACH(int16_t, (float)value * scale);
    case INT32: EACH(int32_t, (float)value * scale);
    case INT64: EACH(int64_t, (float)value);
    case UINT16: EACH(uint16_t, (float)value);
    case UINT32: EACH(uint32_t, (float)value);
    case UINT64: EACH(uint64_t, (float)value);
    case FLOAT64: EACH(double, (float)value);
    case INT24:
        for (int64_t n = 0; n < count; n++)
            out[n] = (float)(in[3 * n] + 256 * in[3 * n + 1] + 65536 * (int8_t)in[3 * n + 2]) * scale;
    }
}

INLINE void to_values(const Layout *layout, const byte *in, void *out, int64_t count)
{
    if (layout->conversion == COPY)
        memcpy(out, in, count * layout->size);
    else
        to_floats(layout, in, out, count);
}

/* Rounding depends on the order of the additions, so these follow the order of numpy's sum. */
enum { LONGEST_RUN = 128 };

/* It is inlined, since a call from AVX2 into SSE2 code can cost hundreds of cycles. */
INLINE float sum_of_run(const float *values, int count)
{
    float total = 0;
    int whole = count / 8 * 8;
    if (whole) {
        float lane[8] = {0};
        for (int n = 0; n < whole; n++)
            lane[n % 8] += values[n];
        total = ((lane[0] + lane[1]) + (lane[2] + lane[3])) + ((lane[4] + lane[5]) + (lane[6] + lane[7]));
    }
    for (int n = whole; n < count; n++)
        total += values[n];
    return total;
}

static float sum(const float *values, int count)
{
    if (count <= LONGEST_RUN)
        return sum_of_run(values, count);
    int half = count / 16 * 8;
    return sum(values, half) + sum(values + half, count - half);
}

INLINE void average(const float *restrict in, float *restrict out, int groups, int channels)
{
    /* A sum starts at 0, which turns -0 into 0. Only a 64-bit index lets the loops be vectorised. */
    if (channels == 1)
        for (int64_t n = 0; n < groups; n++)
            out[n] = 0.0f + in[n];
    else if (channels == 2)
        for (int64_t n = 0; n < groups; n++)
            out[n] = (0.0f + in[2 * n] + in[2 * n + 1]) / 2;
    else if (channels <= LONGEST_RUN)
        for (int n = 0; n < groups; n++)
            out[n] = sum_of_run(in + n * channels, channels) / (float)channels;
    else
        for (int n = 0; n < groups; n++)
            out[n] = sum(in + n * channels, channels) / (float)channels;
}

INLINE void convert_groups(const Layout *layout, const byte *stored, byte *out, int64_t groups)
{
    if (is_plain(layout)) {
        to_values(layout, stored, out, groups);
        return;
    }
    /* The steps work on a few groups at a time, which stay in the processor's cache. */
    byte picked[MOST_CHANNELS * LARGEST_VALUE], swapped[MOST_CHANNELS * LARGEST_VALUE];
    float floats[MOST_CHANNELS];
    int values = layout->picked ? layout->picked : layout->channels, size = layout->stored_size;
    for (int64_t first = 0, step = MOST_CHANNELS / values; first < groups; first += step) {
        int count = (int)(groups - first < step ? groups - first : step);
        const byte *in = stored + first * layout->channels * size;
        void *to = out + first * group_size(layout);
        if (layout->picked) {
            WITH_SIZE(size, pick, layout, in, picked, count)
            in = picked;
        }
        if (layout->swap) {
            WITH_SIZE(layout->swap, reverse, in, swapped, count * values * size)
            in = swapped;
        }
        to_values(layout, in, layout->mean ? floats : to, count * values);
        if (layout->mean)
            average(floats, to, count, values);
    }
}

bool has_avx2;

#ifdef __x86_64__
/* A batch is too large for the cache, and is read much later. Streaming stores spare the memory
 * from first reading what they overwrite. They need an aligned address, hence the two ends. */
enum { SHORTEST_STREAMED = 2048 };

__attribute__((target("avx2")))
static void stream_int16(const Layout *layout, const byte *in, float *out, int64_t count)
{
    int64_t n = (int64_t)(-(uintptr_t)out % 64 / 4);
    to_floats(layout, in, out, n);
    for (__m256 scale = _mm256_set1_ps(layout->scale); n + 8 <= count; n += 8) {
        __m256i values = _mm256_cvtepi16_epi32(_mm_loadu_si128((const __m128i *)(in + 2 * n)));
        _mm256_stream_ps(out + n, _mm256_mul_ps(_mm256_cvtepi32_ps(values), scale));
    }
    _mm_sfence();
    to_floats(layout, in + 2 * n, out + n, count - n);
}

__attribute__((target("avx2")))
static void convert_with_avx2(const Layout *layout, const byte *stored, byte *out, int64_t groups)
{
    if (layout->conversion == INT16 && is_plain(layout) && groups >= SHORTEST_STREAMED)
        stream_int16(layout, stored, (float *)out, groups);
    else
        convert_groups(layout, stored, out, groups);
}
#endif

/* Every x86-64 has SSE2 and every arm64 has NEON, so only AVX2 must be asked for. */
const char *choose_instructions(void)
{
#if defined(__x86_64__)
    has_avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("bmi2")
        && !getenv("SEQCHUNK_PORTABLE");
    return has_avx2 ? "AVX2" : "SSE2";
#elif defined(__aarch64__)
    return "NEON";
#else
    return "portable";
#endif
}

void convert(const Layout *layout, const byte *stored, byte *out, int64_t groups)
{
#ifdef __x86_64__
    if (has_avx2) {
        convert_with_avx2(layout, stored, out, groups);
        return;
    }
#endif
    convert_groups(layout, stored, out, groups);
}
