/* Residuals into samples. Each sample depends on the one before it, so a vector cannot hold
 * neighbours. It holds one sample of each of several subframes. */
#include <string.h>

#include "flac.h"

/* Compilers make poor code for vectors that are wider than the processor's. */
#ifdef FOR_AVX2
enum { VECTOR_LANES = 8 };
#define IN_EACH_FOUR(a, b, c, d) a, b, c, d, a + 4, b + 4, c + 4, d + 4
#else
enum { VECTOR_LANES = 4 };
#define IN_EACH_FOUR(a, b, c, d) a, b, c, d
#endif

/* Sums are unsigned, so that they may wrap. */
typedef uint32_t Vector __attribute__((vector_size(4 * VECTOR_LANES), may_alias));
typedef int32_t SignedVector __attribute__((vector_size(4 * VECTOR_LANES)));

#define SHIFT_RIGHT(vector, counts) ((Vector)((SignedVector)(vector) >> (counts)))

#ifdef __clang__
#define SHUFFLE(one, other, ...) __builtin_shufflevector(one, other, IN_EACH_FOUR(__VA_ARGS__))
#else
#define SHUFFLE(one, other, ...) __builtin_shuffle(one, other, (Vector){IN_EACH_FOUR(__VA_ARGS__)})
#endif

/* A row holds one sample of each subframe. */
enum { VECTORS = LANES / VECTOR_LANES };
typedef Vector Row[VECTORS];

/* A sample is (sum + (residual << shift)) >> shift, where the sum is over the coefficients times
 * the samples before. The sum may wrap at 32 bits on the way: the result is right as long as the
 * sample's bits and the shift are at most 32 together. Up to 17 bits, that holds even for the
 * largest shift, so all coefficients are scaled to that one.
 *
 * With more bits the predictor is wide. It takes a second sum, over the samples without their
 * LOW_BITS. What those bits add is the difference of the two, and is too small to wrap. From both
 * comes the sum after a first shift of up to LOW_BITS, and the second is then small enough. */
enum { LARGEST_SHIFT = 15, LOW_BITS = 8 };

typedef struct {
    Row coefficients[MOST_ORDER];
    Row first_shift, second_shift;
    int order; /* The highest. */
    bool is_wide;
} Predictors;

INLINE void gather(const Subframe *subframes, int count, Predictors *predictors)
{
    memset(predictors, 0, sizeof *predictors);
    for (int n = 0; n < count; n++) {
        predictors->order = (int)most(predictors->order, subframes[n].order);
        predictors->is_wide |= subframes[n].bits + LARGEST_SHIFT > 32;
    }
    for (int n = 0; n < count; n++) {
        const Subframe *subframe = &subframes[n];
        int vector = n / VECTOR_LANES;
        int lane = n % VECTOR_LANES;
        uint32_t scale = predictors->is_wide ? 1 : 1u << (LARGEST_SHIFT - subframe->shift);
        for (int back = 0; back < subframe->order; back++)
            predictors->coefficients[back][vector][lane] = subframe->coefficients[back] * scale;
        int first_shift = (int)least(subframe->shift, LOW_BITS);
        predictors->first_shift[vector][lane] = first_shift;
        predictors->second_shift[vector][lane] = subframe->shift - first_shift;
    }
}

/* Predicts one tile in place. The samples before it lie before `rows`. */
INLINE void predict_tile(const Predictors *restrict predictors, Row *restrict rows, int order,
                         bool is_wide)
{
    for (int row = 0; row < TILE; row++)
        for (int n = 0; n < VECTORS; n++) {
            Vector residual = rows[row][n] >> 1 ^ -(rows[row][n] & 1);
            Vector sum = is_wide ? (Vector){0} : residual << LARGEST_SHIFT;
            Vector high_sum = {0};
#pragma GCC unroll 12
            for (int back = order - 1; back >= 0; back--) {
                Vector sample = rows[row - 1 - back][n];
                sum += predictors->coefficients[back][n] * sample;
                high_sum += predictors->coefficients[back][n] * SHIFT_RIGHT(sample, LOW_BITS);
            }
            if (is_wide) {
                Vector first_shift = predictors->first_shift[n];
                Vector second_shift = predictors->second_shift[n];
                Vector low_sum = sum - (high_sum << LOW_BITS);
                sum = (high_sum << (LOW_BITS - first_shift)) + (residual << second_shift);
                sum += SHIFT_RIGHT(low_sum, (SignedVector)first_shift);
                rows[row][n] = SHIFT_RIGHT(sum, (SignedVector)second_shift);
            } else {
                rows[row][n] = SHIFT_RIGHT(sum, LARGEST_SHIFT);
            }
        }
}

/* With the order as a constant, the compiler unrolls the sum. Spare coefficients are 0. */
INLINE void predict_tile_by_order(const Predictors *predictors, Row *rows, bool is_wide)
{
    if (predictors->order <= 4)
        predict_tile(predictors, rows, 4, is_wide);
    else if (predictors->order <= 8)
        predict_tile(predictors, rows, 8, is_wide);
    else if (predictors->order <= 12)
        predict_tile(predictors, rows, 12, is_wide);
    else
        predict_tile(predictors, rows, MOST_ORDER, is_wide);
}

/* Swaps rows and columns in each square of four by four lanes. */
INLINE void transpose(Vector *square)
{
    enum { OTHER = VECTOR_LANES };
    Vector upper_left = SHUFFLE(square[0], square[1], 0, OTHER, 1, OTHER + 1);
    Vector upper_right = SHUFFLE(square[0], square[1], 2, OTHER + 2, 3, OTHER + 3);
    Vector lower_left = SHUFFLE(square[2], square[3], 0, OTHER, 1, OTHER + 1);
    Vector lower_right = SHUFFLE(square[2], square[3], 2, OTHER + 2, 3, OTHER + 3);
    square[0] = SHUFFLE(upper_left, lower_left, 0, 1, OTHER, OTHER + 1);
    square[1] = SHUFFLE(upper_left, lower_left, 2, 3, OTHER + 2, OTHER + 3);
    square[2] = SHUFFLE(upper_right, lower_right, 0, 1, OTHER, OTHER + 1);
    square[3] = SHUFFLE(upper_right, lower_right, 2, 3, OTHER + 2, OTHER + 3);
}

/* These two move four values of a subframe and, if there is room, of the fourth after it. */
INLINE Vector load_fours(const uint32_t *values, int64_t stride)
{
#ifdef FOR_AVX2
    __m256i low = _mm256_castsi128_si256(*(const __m128i *)values);
    return (Vector)_mm256_inserti128_si256(low, *(const __m128i *)(values + 4 * stride), 1);
#else
    (void)stride;
    return *(const Vector *)values;
#endif
}

INLINE void store_fours(uint32_t *values, int64_t stride, Vector fours)
{
    memcpy(values, &fours, 4 * sizeof *values);
#ifdef FOR_AVX2
    *(__m128i *)(values + 4 * stride) = _mm256_extracti128_si256((__m256i)fours, 1);
#else
    (void)stride;
#endif
}

/* Copies a tile from the subframes, which lie `stride` apart, into rows, or back. */
INLINE void move_tile(uint32_t *values, int64_t stride, Row *rows, bool into_rows)
{
    for (int vector = 0; vector < VECTORS; vector++, values += VECTOR_LANES * stride)
        for (int row = 0; row < TILE; row += 4) {
            Vector square[4];
            for (int n = 0; n < 4; n++)
                square[n] = into_rows ? load_fours(values + n * stride + row, stride)
                                      : rows[row + n][vector];
            transpose(square);
            for (int n = 0; n < 4; n++)
                if (into_rows)
                    rows[row + n][vector] = square[n];
                else
                    store_fours(values + n * stride + row, stride, square[n]);
        }
}

/* Lanes that are spare or shorter than `length` compute something that nobody reads. */
INLINE void predict(Subframe *subframes, int count, int64_t stride, int length)
{
    Predictors predictors;
    gather(subframes, count, &predictors);
    Row history[MOST_ORDER + TILE] = {0};
    Row *rows = history + MOST_ORDER;
    for (int first = 0; first < length; first += TILE) {
        move_tile(subframes->values + first, stride, rows, true);
        if (predictors.is_wide)
            predict_tile_by_order(&predictors, rows, true);
        else
            predict_tile_by_order(&predictors, rows, false);
        move_tile(subframes->values + first, stride, rows, false);
        for (int back = 1; back <= predictors.order; back++)
            for (int n = 0; n < VECTORS; n++)
                rows[-back][n] = rows[TILE - back][n];
    }
}

/* Turns two channels of which one is their difference into left and right. */
INLINE void unmix(int stereo, uint32_t *restrict left, uint32_t *restrict right, int count)
{
    if (stereo == LEFT_AND_SIDE)
        for (int n = 0; n < count; n++)
            right[n] = left[n] - right[n];
    if (stereo == SIDE_AND_RIGHT)
        for (int n = 0; n < count; n++)
            left[n] += right[n];
    if (stereo == MID_AND_SIDE)
        for (int n = 0; n < count; n++) {
            /* The mid was rounded down, and the side's lowest bit says whether that lost a half. */
            uint32_t side = right[n];
            right[n] = left[n] - (uint32_t)((int32_t)side >> 1);
            left[n] = right[n] + side;
        }
}

/* Makes a packet's samples final, and gives whether they fit in the stream's bits. */
INLINE bool finish(const Head *head, const Subframe *subframes, const FlacFacts *facts)
{
    const int length = head->length;
    for (int channel = 0; channel < facts->channels; channel++) {
        uint32_t *values = subframes[channel].values;
        int wasted_bits = subframes[channel].wasted_bits;
        for (int n = 0; wasted_bits && n < length; n++)
            values[n] <<= wasted_bits;
    }
    if (head->stereo >= LEFT_AND_SIDE)
        unmix(head->stereo, subframes[0].values, subframes[1].values, length);
    uint32_t half = 1u << (facts->bits - 1);
    uint32_t set_bits = 0;
    for (int channel = 0; channel < facts->channels; channel++)
        for (int n = 0; n < length; n++)
            set_bits |= subframes[channel].values[n] + half;
    return set_bits >> facts->bits == 0;
}

INLINE void interleave(const int32_t *restrict samples, int64_t stride, int64_t count, float scale,
                       void *restrict out, bool is_int16, int channels)
{
    if (is_int16)
        for (int64_t n = 0; n < count; n++)
            for (int channel = 0; channel < channels; channel++)
                ((int16_t *)out)[n * channels + channel] = (int16_t)samples[channel * stride + n];
    else
        for (int64_t n = 0; n < count; n++)
            for (int channel = 0; channel < channels; channel++)
                ((float *)out)[n * channels + channel] = samples[channel * stride + n] * scale;
}

/* Writes those of a packet's frames that are in the span. */
INLINE void write_packet(const Head *head, const uint32_t *values, int64_t stride, int bits,
                         const Span *span)
{
    int64_t first = most(head->first, span->start);
    int64_t count = least(head->first + head->length, span->start + span->count) - first;
    const int32_t *samples = (const int32_t *)values + (first - head->first);
    int64_t frame_bytes = span->channels * (span->is_int16 ? sizeof(int16_t) : sizeof(float));
    byte *out = (byte *)span->out + (first - span->start) * frame_bytes;
    float scale = 1.0f / (float)(1 << (bits - 1));
    /* With the usual channels as constants, the compiler makes a vector loop for each. */
    if (span->channels == 1)
        interleave(samples, stride, count, scale, out, span->is_int16, 1);
    else if (span->channels == 2)
        interleave(samples, stride, count, scale, out, span->is_int16, 2);
    else
        interleave(samples, stride, count, scale, out, span->is_int16, span->channels);
}

/* Predicts a group's packets, writes their frames to the span, and empties the group. */
TARGET int FORM(flac_write_group)(Group *group, const FlacFacts *facts, Span *span)
{
    int length = 0;
    for (int packet = 0; packet < group->packet_count; packet++)
        length = (int)most(length, group->heads[packet].length);
    int64_t stride = group->subframes[1].values - group->subframes[0].values;
    predict(group->subframes, group->packet_count * facts->channels, stride, length);
    for (int packet = 0; packet < group->packet_count; packet++) {
        const Head *head = &group->heads[packet];
        const Subframe *subframes = &group->subframes[packet * facts->channels];
        if (!finish(head, subframes, facts)) {
            span->damaged_from = head->first;
            return DAMAGED;
        }
        write_packet(head, subframes->values, stride, facts->bits, span);
    }
    group->packet_count = 0;
    return DONE;
}
