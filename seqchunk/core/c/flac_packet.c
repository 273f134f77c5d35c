/* The bits of one packet: a head, a subframe for each channel, and a CRC. */
#include <string.h>

#include "flac.h"

/* The head */

enum { SYNC = 0xFFF8, NUMBERS_FRAMES = 1 };
enum { LENGTH_IN_A_BYTE = 6, LENGTH_IN_TWO_BYTES = 7 };
enum { RATE_IN_KILOHERTZ = 12, RATE_IN_HERTZ = 13, RATE_IN_TENS = 14 };

/* What the codes in a head mean. 0 leaves it to the stream info, and -1 is in no stream of ours. */
static const int LENGTHS[16] = {-1,  192, 576,  1152, 2304, 4608, -1,    -1,
                                256, 512, 1024, 2048, 4096, 8192, 16384, 32768};
static const int RATES[16] = {0,     88200, 176400, 192000, 8000, 16000, 22050, 24000,
                              32000, 44100, 48000,  96000,  -1,   -1,    -1,    -1};
static const int CHANNELS[16] = {1, 2, 3, 4, 5, 6, 7, 8, 2, 2, 2, -1, -1, -1, -1, -1};
static const int BITS[8] = {0, 8, 12, -1, 16, 20, 24, 32};

static bool head_crc_is_right(const byte *data, int size)
{
    unsigned remainder = 0;
    for (int n = 0; n < size; n++) {
        remainder ^= data[n];
        for (int bit = 0; bit < 8; bit++)
            remainder = remainder << 1 ^ (remainder & 0x80 ? 0x107 : 0);
    }
    return remainder == 0;
}

static int take_bytes(const byte **next, int size)
{
    *next += size;
    return (int)flac_number_at(*next - size, size);
}

/* A packet's number is written as UTF-8 writes a character, but may take seven bytes: the first
 * byte's leading ones count them, and each further one holds six bits. Gives -1 if it is not so. */
static int64_t take_number(const byte **next)
{
    int first = take_bytes(next, 1);
    int ones = 0;
    while (first << ones & 0x80)
        ones++;
    if (ones == 1 || ones == 8)
        return -1;
    int64_t number = first & 0x7F >> ones;
    for (int n = 1; n < ones; n++) {
        int further = take_bytes(next, 1);
        if (further >> 6 != 2)
            return -1;
        number = number << 6 | (further & 0x3F);
    }
    return number;
}

static int take_length(const byte **next, int code)
{
    switch (code) {
    case LENGTH_IN_A_BYTE: return take_bytes(next, 1) + 1;
    case LENGTH_IN_TWO_BYTES: return take_bytes(next, 2) + 1;
    default: return LENGTHS[code];
    }
}

static int take_rate(const byte **next, int code)
{
    switch (code) {
    case RATE_IN_KILOHERTZ: return take_bytes(next, 1) * 1000;
    case RATE_IN_HERTZ: return take_bytes(next, 2);
    case RATE_IN_TENS: return take_bytes(next, 2) * 10;
    default: return RATES[code];
    }
}

/* Gives whether a head with the right CRC is at a position, which the window must cover. */
bool flac_read_head(const Stream *stream, int64_t position, Head *head)
{
    const byte *start = flac_bytes_at(stream, position);
    const byte *next = start;
    int sync = take_bytes(&next, 2);
    if ((sync & ~NUMBERS_FRAMES) != SYNC)
        return false;
    int codes = take_bytes(&next, 2);
    int64_t number = take_number(&next);
    head->length = take_length(&next, codes >> 12);
    int rate = take_rate(&next, codes >> 8 & 15);
    head->stereo = codes >> 4 & 15;
    int bits = BITS[codes >> 1 & 7];
    bool has_reserved_bit = codes & 1;
    head->size = (int)(next - start) + 1;
    if (number < 0 || position + head->size > stream->stop || !head_crc_is_right(start, head->size))
        return false;

    const FlacFacts *facts = &stream->facts;
    bool numbers_frames = sync & NUMBERS_FRAMES;
    head->first = numbers_frames ? number : number * stream->fixed_length;
    bool is_last = head->first + head->length >= facts->length;
    bool has_its_length = head->length == stream->fixed_length || (is_last && stream->fixed_length);
    head->is_foreign = has_reserved_bit || CHANNELS[head->stereo] != facts->channels
        || (rate && rate != facts->rate) || (bits && bits != facts->bits)
        || head->length < 1 || head->length > stream->longest_packet
        || !(numbers_frames || has_its_length);
    return true;
}

/* The CRC of a packet */

/* A packet with its CRC-16 is a multiple of (x + 1)(x^15 + x + 1). The first factor says that its
 * parity is even. Squaring the second six times gives its multiple W^15 + W + 1, where W is x^64 and
 * so moves a word by one place. Whole words can thus be folded into 15 by nothing but XOR. */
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
    return remainder == 0 && !__builtin_parityll(parity);
}

/* Bits */

/* Reading may go on beyond `size` bits, where it finds zeros. That is checked once, at the end. */
typedef struct {
    const byte *data;
    int64_t position, size;
} Bits;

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

INLINE uint64_t leading_zeros(uint64_t word) { return word ? __builtin_clzll(word) : 64; }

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

INLINE uint32_t fold(int32_t residual) { return (uint32_t)residual << 1 ^ (uint32_t)(residual >> 31); }

INLINE void take_plain_values(Bits *bits, int width, uint32_t *values, const uint32_t *stop)
{
    while (values < stop)
        *values++ = fold(take_signed(bits, width));
}

/* A Rice code is a value's high part in unary, and then its `low_bits` as they are. This takes
 * `at_once` codes from each load. It stops where so many are not left or do not fit in the load, and
 * gives where that is. The next load does not wait for the codes, since its place is known. */
INLINE uint32_t *take_short_codes(Bits *bits, int low_bits, uint32_t *values, const uint32_t *stop,
                                  int at_once)
{
    const byte *data = bits->data;
    const int64_t size = bits->size;
    const uint64_t fixed_bits = low_bits + 1;
    const uint32_t unit = 1u << low_bits;
    int64_t position = bits->position;
    uint64_t word = peek(bits);
    while (stop - values >= at_once && position <= size) {
        uint64_t ahead = bits_at(data + PEEKED / 8, position);
        uint64_t used = at_once * fixed_bits;
        for (int n = 0; n < at_once; n++) {
            uint64_t zeros = leading_zeros(word);
            /* The code's own bits include the one that ends the zeros, which is worth a unit. */
            uint32_t code = (uint32_t)(word >> ((64 - fixed_bits - zeros) & 63));
            values[n] = code + ((uint32_t)zeros - 1) * unit;
            word = word << fixed_bits << (zeros & 63);
            used += zeros;
        }
        if (used > PEEKED)
            break;
        word |= ahead >> (PEEKED - used);
        position += (int64_t)used;
        values += at_once;
    }
    bits->position = position;
    return values;
}

INLINE bool take_rice_codes(Bits *bits, int low_bits, uint32_t *values, const uint32_t *stop)
{
    while (values < stop) {
        /* A code has one zero on average, and these limits leave room for a few more. */
        if (low_bits <= 10)
            values = take_short_codes(bits, low_bits, values, stop, 4);
        else if (low_bits <= 23)
            values = take_short_codes(bits, low_bits, values, stop, 2);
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

enum { CONSTANT = 0, VERBATIM = 1, FIRST_FIXED = 8, LAST_FIXED = 12, FIRST_LPC = 32, LAST_LPC = 63 };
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

/* The stream info has 24 bits for the size of a packet. */
enum { LARGEST_PACKET = 1 << 24 };

static bool is_side(const Head *head, int channel)
{
    return head->stereo >= LEFT_AND_SIDE && channel == (head->stereo == SIDE_AND_RIGHT ? 0 : 1);
}

INLINE bool take_packet(Bits *shared, const FlacFacts *facts, const Head *head, Subframe *subframes)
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

#ifdef WITH_AVX2
WITH_AVX2 static bool take_packet_with_avx2(Bits *bits, const FlacFacts *facts, const Head *head,
                                            Subframe *subframes)
{
    return take_packet(bits, facts, head, subframes);
}
#endif

static bool take_any_packet(Bits *bits, const FlacFacts *facts, const Head *head,
                            Subframe *subframes)
{
#ifdef WITH_AVX2
    if (has_avx2)
        return take_packet_with_avx2(bits, facts, head, subframes);
#endif
    return take_packet(bits, facts, head, subframes);
}

/* Reads the packet at `position`, whose head is given, and moves `position` to its end. A packet
 * does not state its size, so one that runs out of the window is tried again in a larger one. */
int flac_read_packet(Stream *stream, int64_t *position, const Head *head, int64_t wished,
                     Subframe *subframes)
{
    for (int64_t needed = most(least(stream->largest_packet, wished), LONGEST_HEAD);;) {
        int status = flac_cover(stream, *position, needed, wished);
        if (status != DONE)
            return status;
        int64_t size = least(stream->stop - *position, LARGEST_PACKET);
        Bits bits = {flac_bytes_at(stream, *position), 8 * head->size, 8 * size};
        if (take_any_packet(&bits, &stream->facts, head, subframes)) {
            *position += bits.position / 8;
            return DONE;
        }
        bool can_grow = size < LARGEST_PACKET && stream->stop < stream->input->size;
        if (bits.position <= bits.size || !can_grow)
            return DAMAGED;
        needed = 2 * size;
    }
}
