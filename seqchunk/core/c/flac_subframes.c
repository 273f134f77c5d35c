/* The bits of a packet after its head: a subframe for each channel, and a CRC. */
#include <string.h>

#include "flac.h"

/* The CRC of a packet */

/* A packet with its CRC-16 is a multiple of (x + 1)(x^15 + x + 1). The first factor says that its
 * parity is even. Squaring the second six times gives its multiple W^15 + W + 1, where W is x^64
 * and moves a word by one place. Whole words can thus be folded into 15 by nothing but XOR. */
INLINE bool packet_crc_is_right(const byte *data, int64_t size)
{
    enum { WORDS = 15, ROW = WORDS * sizeof(uint64_t) };
    byte folded[ROW] = {0};
    int64_t done = size % ROW;
    memcpy(folded + ROW - done, data, done);
    uint64_t words[WORDS];
    memcpy(words, folded, ROW);
    /* Folding turns one word into two, which loses its parity. */
    uint64_t parity = 0;
    for (int64_t n = 0; n < WORDS; n++)
        parity ^= words[n];
    for (; done < size; done += ROW) {
        uint64_t highest = words[0];
        for (int n = 0; n < WORDS; n++) {
            uint64_t word;
            memcpy(&word, data + done + n * sizeof word, sizeof word);
            parity ^= word;
            words[n] ^= word ^ (n < WORDS - 1 ? words[n + 1] : 0);
        }
        words[WORDS - 2] ^= highest;
        words[WORDS - 1] ^= highest;
    }
    memcpy(folded, words, ROW);
    unsigned remainder = 0;
    for (int n = 0; n < ROW; n++) {
        unsigned overflow = remainder >> 7;
        remainder = ((remainder & 0x7F) << 8 | folded[n]) ^ overflow ^ overflow << 1;
    }
    return is_right_crc(remainder << 1 | (unsigned)__builtin_parityll(parity));
}

/* Bits */

/* So many bits can be had from one load, wherever they start. */
enum { PEEKED = 56 };

/* Gives the bits from a position on, the first as the highest. */
INLINE uint64_t bits_at(const byte *data, int64_t position)
{
    uint64_t word;
    memcpy(&word, data + (position >> 3), sizeof word);
#if __BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__
    word = __builtin_bswap64(word);
#endif
    return word << (position & 7);
}

INLINE uint64_t peek(const Bits *bits)
{
    return bits_at(bits->data, least(bits->position, bits->size));
}

/* A word of zeros gives 63 or 64, and either is too many for every caller. */
INLINE uint64_t leading_zeros(uint64_t word)
{
#ifdef FOR_AVX2
    return _lzcnt_u64(word);
#else
    return (uint64_t)__builtin_clzll(word | 1);
#endif
}

/* These two take up to 32 bits, or none. */
INLINE uint32_t take(Bits *bits, int count)
{
    uint64_t word = peek(bits);
    bits->position += count;
    return (uint32_t)(word >> 32 >> (32 - count));
}

INLINE int32_t take_signed(Bits *bits, int count)
{
    int64_t word = (int64_t)peek(bits);
    bits->position += count;
    return count ? (int32_t)(word >> (64 - count)) : 0;
}

/* Takes zeros and the one after them, and gives how many zeros there were. */
INLINE int64_t take_unary(Bits *bits)
{
    int64_t start = bits->position;
    while (bits->position <= bits->size) {
        uint64_t zeros = leading_zeros(peek(bits));
        if (zeros < PEEKED) {
            bits->position += (int64_t)zeros + 1;
            break;
        }
        bits->position += PEEKED;
    }
    return most(bits->position - start - 1, 0);
}

/* Residuals */

INLINE uint32_t fold(int32_t residual)
{
    return (uint32_t)residual << 1 ^ (uint32_t)(residual >> 31);
}

INLINE void take_plain_values(Bits *bits, int width, uint32_t *values, const uint32_t *stop)
{
    while (values < stop)
        *values++ = fold(take_signed(bits, width));
}

/* A Rice code is a value's high part as zeros that end with a one, and then its `low_bits`. A float
 * whose bits begin with such a code has the high part in its exponent, and the low bits right after
 * it. So vectors can make values of codes that are no longer than a float is precise. */
enum { FLOAT_PRECISION = 24, FLOAT_FRACTION = 23, EXPONENT_OF_ONE = 127 };

INLINE void codes_to_values(uint32_t *codes, int64_t count, int low_bits)
{
    const uint32_t exponent_mask = 0xFFu << FLOAT_FRACTION;
    const uint32_t no_zeros = (uint32_t)(EXPONENT_OF_ONE + FLOAT_FRACTION) << FLOAT_FRACTION;
    for (int64_t n = 0; n < count; n++) {
        float number = (float)(int32_t)codes[n];
        uint32_t its_bits;
        memcpy(&its_bits, &number, sizeof number);
        /* The exponent falls as the zeros grow, so it is inverted. */
        uint32_t value = (its_bits ^ exponent_mask) - (no_zeros ^ exponent_mask);
        codes[n] = value >> (FLOAT_FRACTION - low_bits);
    }
}

/* Takes `at_once` codes from each load. It stops where so many are not left or are too long, and
 * gives where that is. The next load does not wait for the codes, since its place is known. */
INLINE uint32_t *take_short_codes(Bits *bits, int low_bits, uint32_t *first, const uint32_t *stop,
                                  int at_once, bool through_floats)
{
    const uint64_t fixed_bits = low_bits + 1;
    /* Zeros are counted down from the bits of a load that the codes' fixed bits leave. */
    const int64_t most_spare = PEEKED - at_once * (low_bits + 1);
    const int64_t least_spare =
        through_floats ? most(most_spare - (FLOAT_PRECISION - (low_bits + 1)), 0) : 0;
    const byte *further_data = bits->data + PEEKED / 8;
    int64_t position = bits->position;
    int64_t loads = least((stop - first) / at_once, (bits->size - position) / 64);
    /* Otherwise the compiler packs the stores into a vector, which is slower. */
    volatile uint32_t *values = first;
    uint64_t word = peek(bits);
    for (const uint32_t *end = first + most(loads, 0) * at_once; values < end; values += at_once) {
        uint64_t further = bits_at(further_data, position);
        int64_t spare = most_spare;
        for (int n = 0; n < at_once; n++) {
            uint64_t zeros = leading_zeros(word);
            if (through_floats) {
                values[n] = (uint32_t)(word >> (64 - FLOAT_PRECISION));
            } else {
                /* The code's one adds as much as one more zero would. */
                uint64_t code = word >> ((64 - fixed_bits - zeros) & 63);
                values[n] = (uint32_t)(code + ((zeros - 1) << low_bits));
            }
            word = word << fixed_bits << (zeros & 63);
            spare -= (int64_t)zeros;
        }
        if (spare < least_spare)
            break;
        word |= further >> spare;
        position += PEEKED - spare;
    }
    bits->position = position;
    int64_t count = values - first;
    if (through_floats)
        codes_to_values(first, count, low_bits);
    return first + count;
}

INLINE bool take_rice_codes(Bits *bits, int low_bits, uint32_t *values, const uint32_t *stop)
{
    while (values < stop) {
        /* A code has one zero on average, and these limits leave room for a few more. */
        if (low_bits <= 10)
            values = take_short_codes(bits, low_bits, values, stop, 4, true);
        else if (low_bits <= 14)
            values = take_short_codes(bits, low_bits, values, stop, 3, true);
        else if (low_bits <= 23)
            values = take_short_codes(bits, low_bits, values, stop, 2, false);
        if (values == stop)
            break;
        uint64_t high = (uint64_t)take_unary(bits);
        if (high << low_bits > UINT32_MAX || bits->position > bits->size)
            return false;
        *values++ = (uint32_t)high << low_bits | take(bits, low_bits);
    }
    return true;
}

/* The residuals come in partitions of equal length, each with its own number of low bits. */
INLINE bool take_residuals(Bits *bits, const Subframe *subframe, int length)
{
    uint32_t method = take(bits, 2);
    int partition_order = (int)take(bits, 4);
    int partition_length = length >> partition_order;
    if (method > 1 || partition_length << partition_order != length
        || partition_length < subframe->order)
        return false;
    int parameter_bits = method ? 5 : 4;
    int escape = (1 << parameter_bits) - 1;
    uint32_t *values = subframe->values + subframe->order;
    for (int end = partition_length; end <= length; end += partition_length) {
        uint32_t *stop = subframe->values + end;
        int low_bits = (int)take(bits, parameter_bits);
        if (low_bits == escape)
            take_plain_values(bits, (int)take(bits, 5), values, stop);
        else if (!take_rice_codes(bits, low_bits, values, stop))
            return false;
        values = stop;
    }
    return true;
}

/* Subframes */

enum { CONSTANT = 0, VERBATIM = 1 };
enum { FIRST_FIXED = 8, LAST_FIXED = 12, FIRST_LPC = 32, LAST_LPC = 63 };
enum { FORBIDDEN_PRECISION = 16 };

static const int32_t FIXED_COEFFICIENTS[][4] = {{0}, {1}, {2, -1}, {3, -3, 1}, {4, -6, 4, -1}};

INLINE bool take_coefficients(Bits *bits, Subframe *subframe)
{
    int precision = (int)take(bits, 4) + 1;
    subframe->shift = take_signed(bits, 5);
    for (int n = 0; n < subframe->order; n++)
        subframe->coefficients[n] = take_signed(bits, precision);
    return precision != FORBIDDEN_PRECISION && subframe->shift >= 0;
}

/* The first samples are stored as they are. As residuals, they need no special case later. */
INLINE void store_as_residuals(const int32_t *samples, Subframe *subframe)
{
    for (int n = 0; n < subframe->order; n++) {
        int64_t sum = 0;
        for (int back = 0; back < n; back++)
            sum += (int64_t)subframe->coefficients[back] * samples[n - 1 - back];
        subframe->values[n] = fold((int32_t)(samples[n] - (sum >> subframe->shift)));
    }
}

INLINE bool take_predicted(Bits *bits, int type, Subframe *subframe, int length)
{
    bool is_fixed = type <= LAST_FIXED;
    subframe->order = is_fixed ? type - FIRST_FIXED : type - FIRST_LPC + 1;
    if (subframe->order > length)
        return false;
    int32_t samples[MOST_ORDER];
    for (int n = 0; n < subframe->order; n++)
        samples[n] = take_signed(bits, subframe->bits);
    if (is_fixed)
        memcpy(subframe->coefficients, FIXED_COEFFICIENTS[subframe->order], 4 * sizeof(int32_t));
    else if (!take_coefficients(bits, subframe))
        return false;
    store_as_residuals(samples, subframe);
    return take_residuals(bits, subframe, length);
}

INLINE bool take_subframe(Bits *bits, int sample_bits, Subframe *subframe, int length)
{
    int type = (int)take(bits, 7);
    int64_t wasted_bits = take(bits, 1) ? take_unary(bits) + 1 : 0;
    if (wasted_bits >= sample_bits)
        return false;
    uint32_t *values = subframe->values;
    *subframe = (Subframe){.values = values, .wasted_bits = (int)wasted_bits};
    subframe->bits = sample_bits - subframe->wasted_bits;
    if (type == CONSTANT) {
        uint32_t value = fold(take_signed(bits, subframe->bits));
        for (int n = 0; n < length; n++)
            values[n] = value;
        return true;
    }
    if (type == VERBATIM) {
        take_plain_values(bits, subframe->bits, values, values + length);
        return true;
    }
    bool is_known = (type >= FIRST_FIXED && type <= LAST_FIXED)
        || (type >= FIRST_LPC && type <= LAST_LPC);
    return is_known && take_predicted(bits, type, subframe, length);
}

/* Packets */

static bool is_side(const Head *head, int channel)
{
    return head->stereo >= LEFT_AND_SIDE && channel == (head->stereo == SIDE_AND_RIGHT ? 0 : 1);
}

/* Gives whether the packet that starts at `data` is sound, and moves `position` as it reads. */
TARGET bool FORM(flac_take_subframes)(Bits *shared, const FlacFacts *facts, const Head *head,
                                      Subframe *subframes)
{
    /* The compiler can keep a copy in registers. */
    Bits bits = *shared;
    bool is_sound = true;
    for (int channel = 0; channel < facts->channels && is_sound; channel++) {
        int sample_bits = facts->bits + is_side(head, channel);
        is_sound = take_subframe(&bits, sample_bits, &subframes[channel], head->length);
    }
    bool is_padded_with_zeros = take(&bits, (int)(-bits.position & 7)) == 0;
    bits.position += 16;
    *shared = bits;
    return is_sound && is_padded_with_zeros && bits.position <= bits.size
        && packet_crc_is_right(bits.data, bits.position / 8);
}
