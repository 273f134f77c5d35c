/* The header of a plain WAV file: see Note [Plain files]. A file is "RIFF", a size, "WAVE" and
 * chunks. A chunk is a name, a size, that many bytes, and a zero if the size is odd. */
#include <string.h>

#include "probe.h"

enum { NAME_BYTES = 4, HEAD_BYTES = 8, FIRST_CHUNK = 12 };
enum { PCM = 1, FLOAT = 3, ALAW = 6, ULAW = 7, EXTENSIBLE = 0xFFFE };
/* The fields of a `fmt ` chunk by their first byte, and the three sizes that it usually has. */
enum { CODING_AT = 0, CHANNELS_AT = 2, RATE_AT = 4, FRAME_BYTES_AT = 12, BITS_AT = 14 };
enum { GUID_AT = 24 };
enum { SHORT_FORMAT = 16, LONG_FORMAT = 18, EXTENSIBLE_FORMAT = 40 };
/* These stay well within what libsndfile takes. */
enum { MOST_WAV_CHANNELS = 256, MOST_CHUNKS = 32, MOST_OTHER_BYTES = 1 << 14, LONGEST_TAG = 1024 };

/* What FFmpeg claims for the file and for the audio when it writes to a pipe. */
static const int64_t UNKNOWN_SIZE = 0xFFFFFFFF;
/* The GUID of an extensible format is two bytes for its coding, and then these. */
static const byte GUID_END[] = {0, 0, 0, 0, 0x10, 0, 0x80, 0, 0, 0xAA, 0, 0x38, 0x9B, 0x71};

typedef struct {
    char name[NAME_BYTES];
    int64_t start, size; /* These leave out its head. */
} Chunk;

static int64_t little_endian(const byte *bytes, int count)
{
    int64_t number = 0;
    while (count--)
        number = number << 8 | bytes[count];
    return number;
}

static bool is_named(const void *bytes, const char *name)
{
    return memcmp(bytes, name, NAME_BYTES) == 0;
}

static int64_t padded_end(const Chunk *chunk)
{
    return chunk->start + chunk->size + chunk->size % 2;
}

static bool read_chunk(Window *window, int64_t position, Chunk *chunk)
{
    const byte *head = peek(window, position, HEAD_BYTES);
    if (!head)
        return false;
    memcpy(chunk->name, head, NAME_BYTES);
    chunk->start = position + HEAD_BYTES;
    chunk->size = little_endian(head + NAME_BYTES, 4);
    return true;
}

static bool is_usual_coding(int64_t coding, int64_t bits)
{
    if (coding == PCM)
        return bits == 8 || bits == 16 || bits == 24 || bits == 32;
    if (coding == FLOAT)
        return bits == 32 || bits == 64;
    return (coding == ALAW || coding == ULAW) && bits == 8;
}

static bool read_format(Window *window, const Chunk *chunk, Probe *probe)
{
    if (chunk->size != SHORT_FORMAT && chunk->size != LONG_FORMAT
        && chunk->size != EXTENSIBLE_FORMAT)
        return false;
    const byte *format = peek(window, chunk->start, chunk->size);
    if (!format)
        return false;
    probe->coding = little_endian(format + CODING_AT, 2);
    probe->channels = little_endian(format + CHANNELS_AT, 2);
    probe->rate = little_endian(format + RATE_AT, 4);
    probe->bits = little_endian(format + BITS_AT, 2);
    if (chunk->size == EXTENSIBLE_FORMAT) {
        if (probe->coding != EXTENSIBLE || memcmp(format + GUID_AT + 2, GUID_END, sizeof GUID_END))
            return false;
        probe->coding = little_endian(format + GUID_AT, 2);
    }
    return is_usual_coding(probe->coding, probe->bits)
        && probe->channels >= 1 && probe->channels <= MOST_WAV_CHANNELS
        && probe->rate >= 1 && probe->rate <= INT32_MAX
        && little_endian(format + FRAME_BYTES_AT, 2) == probe->channels * probe->bits / 8;
}

/* Whether a LIST chunk holds just tags, such as "ISFT". libsndfile walks through them. */
static bool is_list_of_tags(Window *window, const Chunk *list)
{
    const byte *type = peek(window, list->start, NAME_BYTES);
    if (!type || !is_named(type, "INFO"))
        return false;
    int64_t position = list->start + NAME_BYTES, end = list->start + list->size;
    for (Chunk tag; position < end; position = padded_end(&tag))
        if (!read_chunk(window, position, &tag) || tag.name[0] != 'I' || is_named(tag.name, "INFO")
            || tag.size < 1 || tag.size > LONGEST_TAG)
            return false;
    return position == end && list->size > NAME_BYTES;
}

/* Whether a chunk is a usual one that has no bearing on the audio. */
static bool is_harmless(Window *window, const Chunk *chunk, const Probe *probe)
{
    static const char *const SKIPPED[] = {"JUNK", "PAD ", "FLLR", "bext", "iXML", "id3 "};
    if (chunk->size < 1 || chunk->size > MOST_OTHER_BYTES)
        return false;
    if (is_named(chunk->name, "LIST"))
        return is_list_of_tags(window, chunk);
    if (is_named(chunk->name, "fact"))
        return chunk->size == 4;
    if (is_named(chunk->name, "PEAK")) /* 8 bytes of its own, and 8 for each channel */
        return probe->coding && chunk->size == 8 + 8 * probe->channels;
    for (size_t n = 0; n < sizeof SKIPPED / sizeof *SKIPPED; n++)
        if (is_named(chunk->name, SKIPPED[n]))
            return true;
    return false;
}

static bool read_audio(Window *window, const Chunk *chunk, Probe *probe)
{
    if (!probe->coding || chunk->size < HEAD_BYTES)
        return false;
    /* libsndfile refuses audio that starts as WavPack or Ogg does. */
    const byte *first = peek(window, chunk->start, NAME_BYTES);
    if (!first || is_named(first, "wvpk") || is_named(first, "OggS"))
        return false;
    /* Some writers claim a size that reaches over the head of the next chunk. */
    const byte *last = peek(window, chunk->start + chunk->size - HEAD_BYTES, HEAD_BYTES);
    if (!last || is_named(last, "LIST"))
        return false;
    probe->offset = chunk->start;
    probe->frames = chunk->size / (probe->channels * probe->bits / 8);
    return true;
}

/* Whether the file ends with this chunk, or else has any padding that is due after it. */
static bool ends_well(Window *window, const Chunk *chunk)
{
    int64_t end = chunk->start + chunk->size;
    if (end >= window->input->size || chunk->size % 2 == 0)
        return end <= window->input->size;
    const byte *padding = peek(window, end, 1);
    return padding && *padding == 0;
}

static bool read_chunks(Window *window, bool is_piped, Probe *probe)
{
    int64_t file_size = window->input->size, position = FIRST_CHUNK, audio_size = 0;
    for (int count = 0; count < MOST_CHUNKS && position < file_size; count++) {
        Chunk chunk;
        bool is_plain_chunk;
        if (!read_chunk(window, position, &chunk))
            return false;
        if (is_named(chunk.name, "fmt ")) {
            is_plain_chunk = !probe->coding && read_format(window, &chunk, probe);
        } else if (is_named(chunk.name, "data")) {
            if (is_piped != (chunk.size == UNKNOWN_SIZE))
                return false;
            if (is_piped)
                chunk.size = file_size - chunk.start;
            is_plain_chunk = !audio_size && read_audio(window, &chunk, probe);
            audio_size = chunk.size;
        } else {
            is_plain_chunk = is_harmless(window, &chunk, probe);
        }
        if (!is_plain_chunk || !ends_well(window, &chunk))
            return false;
        position = padded_end(&chunk);
    }
    return position >= file_size && audio_size && file_size - audio_size <= MOST_OTHER_BYTES;
}

bool probe_wav(Window *window, Probe *probe)
{
    const byte *head = peek(window, 0, FIRST_CHUNK);
    if (!head || !is_named(head, "RIFF") || !is_named(head + HEAD_BYTES, "WAVE"))
        return false;
    int64_t claimed_size = little_endian(head + NAME_BYTES, 4);
    bool is_piped = claimed_size == UNKNOWN_SIZE && window->input->size < UNKNOWN_SIZE;
    if (!is_piped && claimed_size + HEAD_BYTES != window->input->size)
        return false;
    return read_chunks(window, is_piped, probe);
}
