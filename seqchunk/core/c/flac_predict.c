/* Residuals into samples. Each sample depends on the one before it, so a vector cannot hold
 * neighbours. It holds one sample of each of eight subframes. */
#include <string.h>

#include "flac.h"

/* Sums are unsigned, so that they may wrap. */
typedef uint32_t Lanes __attribute__((vector_size(4 * LANES)));
typedef int32_t SignedLanes __attribute__((vector_size(4 * LANES)));
typedef uint32_t Four __attribute__((vector_size(16), may_alias));

#define SHIFT_RIGHT(lanes, counts) ((Lanes)((SignedLanes)(lanes) >> (SignedLanes)(counts)))

#ifdef __clang__
#define SHUFFLE(one, other, ...) __builtin_shufflevector(one, other, __VA_ARGS__)
#else
#define SHUFFLE(one, other, ...) __builtin_shuffle(one, other, (Four){__VA_ARGS__})
#endif

/* A sample is (sum + (residual << shift)) >> shift, where the sum is over the coefficients times
 * the samples before. The sum may wrap at 32 bits on the way: the result is right as long as the
 * sample's bits and the shift are at most 32 together. That is always so for 16 bits.
 *
 * Otherwise the predictor is wide. It takes a second sum, over the samples without their lowest
 * `split` bits. What those bits add is the difference of the two, and is too small to wrap. From
 * both comes sum >> split, which leaves a shift that is small enough. */
enum { MOST_SPLIT = 8 };

typedef struct {
    Lanes coefficients[MOST_ORDER];
    Lanes split, shift;
    int order; /* The highest. */
    bool is_wide;
} Predictors;

INLINE void gather(const Subframe *subframes, int count, Predictors *predictors)
{
    memset(predictors, 0, sizeof *predictors);
    for (int lane = 0; lane < count; lane++) {
        predictors->order = (int)most(predictors->order, subframes[lane].order);
        predictors->is_wide |= subframes[lane].bits + subframes[lane].shift > 32;
    }
    for (int lane = 0; lane < count; lane++) {
        const Subframe *subframe = &subframes[lane];
        for (int n = 0; n < subframe->order; n++)
            predictors->coefficients[n][lane] = (uint32_t)subframe->coefficients[n];
        int split = predictors->is_wide ? (int)least(subframe->shift, MOST_SPLIT) : 0;
        predictors->split[lane] = (uint32_t)split;
        predictors->shift[lane] = (uint32_t)(subframe->shift - split);
    }
}

/* Predicts one tile in place. The samples before it lie before `rows`. */
INLINE void predict_tile(const Predictors *restrict predictors, Lanes *restrict rows, int order,
                         bool is_wide)
{
    const Lanes split = predictors->split;
    const Lanes shift = predictors->shift;
    Lanes newest = rows[-1];
    for (int row = 0; row < TILE; row++) {
        Lanes residual = rows[row] >> 1 ^ -(rows[row] & 1);
        Lanes sum = {0};
        Lanes high_sum = {0};
        for (int back = order - 1; back >= 0; back--) {
            Lanes sample = back ? rows[row - 1 - back] : newest;
            sum += predictors->coefficients[back] * sample;
            high_sum += predictors->coefficients[back] * SHIFT_RIGHT(sample, split);
        }
        if (is_wide)
            sum = high_sum + SHIFT_RIGHT(sum - (high_sum << split), split);
        newest = SHIFT_RIGHT(sum + (residual << shift), shift);
        rows[row] = newest;
    }
}

/* With the order as a constant, the compiler unrolls the sum. Spare coefficients are 0. */
INLINE void predict_tile_by_order(const Predictors *predictors, Lanes *rows, bool is_wide)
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

/* Copies a square of four by four values, whose rows become columns. */
INLINE void transpose(const uint32_t *from, int64_t from_stride, uint32_t *to, int64_t to_stride)
{
    Four rows[4];
    for (int n = 0; n < 4; n++)
        rows[n] = *(const Four *)(from + n * from_stride);
    Four upper_left = SHUFFLE(rows[0], rows[1], 0, 4, 1, 5);
    Four upper_right = SHUFFLE(rows[0], rows[1], 2, 6, 3, 7);
    Four lower_left = SHUFFLE(rows[2], rows[3], 0, 4, 1, 5);
    Four lower_right = SHUFFLE(rows[2], rows[3], 2, 6, 3, 7);
    *(Four *)to = SHUFFLE(upper_left, lower_left, 0, 1, 4, 5);
    *(Four *)(to + to_stride) = SHUFFLE(upper_left, lower_left, 2, 3, 6, 7);
    *(Four *)(to + 2 * to_stride) = SHUFFLE(upper_right, lower_right, 0, 1, 4, 5);
    *(Four *)(to + 3 * to_stride) = SHUFFLE(upper_right, lower_right, 2, 3, 6, 7);
}

/* Lanes that are spare or shorter than `length` compute something that nobody reads. */
INLINE void predict(Subframe *subframes, int count, int length)
{
    Predictors predictors;
    gather(subframes, count, &predictors);
    int64_t stride = subframes[1].values - subframes[0].values;
    Lanes history[MOST_ORDER + TILE] = {0};
    Lanes *rows = history + MOST_ORDER;
    for (int first = 0; first < length; first += TILE) {
        for (int lane = 0; lane < count; lane += 4)
            for (int row = 0; row < TILE; row += 4)
                transpose(subframes[lane].values + first + row, stride,
                          (uint32_t *)&rows[row] + lane, LANES);
        if (predictors.is_wide)
            predict_tile_by_order(&predictors, rows, true);
        else
            predict_tile_by_order(&predictors, rows, false);
        for (int lane = 0; lane < count; lane += 4)
            for (int row = 0; row < TILE; row += 4)
                transpose((uint32_t *)&rows[row] + lane, LANES,
                          subframes[lane].values + first + row, stride);
        memcpy(history, history + TILE, MOST_ORDER * sizeof(Lanes));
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
                ((float *)out)[n * channels + channel] = (float)samples[channel * stride + n] * scale;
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

INLINE int write_group(Group *group, const FlacFacts *facts, Span *span)
{
    int length = 0;
    for (int packet = 0; packet < group->packet_count; packet++)
        length = (int)most(length, group->heads[packet].length);
    predict(group->subframes, group->packet_count * facts->channels, length);
    int64_t stride = group->subframes[1].values - group->subframes[0].values;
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

#ifdef WITH_AVX2
WITH_AVX2 static int write_group_with_avx2(Group *group, const FlacFacts *facts, Span *span)
{
    return write_group(group, facts, span);
}
#endif

/* Predicts a group's packets, writes their frames to the span, and empties the group. */
int flac_write_group(Group *group, const FlacFacts *facts, Span *span)
{
#ifdef WITH_AVX2
    if (has_avx2)
        return write_group_with_avx2(group, facts, span);
#endif
    return write_group(group, facts, span);
}
