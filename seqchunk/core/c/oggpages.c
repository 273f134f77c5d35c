/* Reads and writes Ogg pages (RFC 3533). */
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#ifdef __x86_64__
#include <immintrin.h>
#endif

#include "ogg.h"

/* Where the fields of a page's head start. All are little-endian. */
enum { FLAGS_AT = 5, GRANULE_AT = 6, SERIAL_AT = 14, NUMBER_AT = 18, CRC_AT = 22, COUNT_AT = 26 };
/* A segment of this size leaves its packet unfinished, and a smaller one ends it. */
enum { FULL_SEGMENT = 255, MOST_SEGMENTS = 255, NO_GRANULE = -1 };
static const byte SIGNATURE_AND_VERSION[FLAGS_AT] = {'O', 'g', 'g', 'S', 0};

static uint64_t load_field(const byte *field, int size)
{
    uint64_t value = 0;
    for (int place = 0; place < size; place++)
        value |= (uint64_t)field[place] << 8 * place;
    return value;
}

static void store_field(byte *field, int size, uint64_t value)
{
    for (int place = 0; place < size; place++)
        field[place] = value >> 8 * place;
}

/* The CRC */

enum { POLYNOMIAL = 0x04C11DB7, CRC_BYTES = 4, CRC_STEP = 16 };

/* The CRC of each byte, when so many zero bytes follow it. It is filled as the core is loaded. */
static uint32_t crc_tables[CRC_STEP][256];

__attribute__((constructor)) static void fill_crc_tables(void)
{
    for (uint32_t value = 0; value < 256; value++) {
        uint32_t crc = value << 24;
        for (int zeros = 0; zeros < CRC_STEP; zeros++) {
            for (int bit = 0; bit < 8; bit++)
                crc = crc << 1 ^ (crc >> 31 ? POLYNOMIAL : 0);
            crc_tables[zeros][value] = crc;
        }
    }
}

static uint32_t extend_crc(uint32_t crc, const byte *data, int64_t size)
{
    for (; size >= CRC_STEP; data += CRC_STEP, size -= CRC_STEP) {
        uint32_t next = 0;
        for (int place = CRC_BYTES; place < CRC_STEP; place++)
            next ^= crc_tables[CRC_STEP - 1 - place][data[place]];
        for (int place = 0; place < CRC_BYTES; place++, crc <<= 8)
            next ^= crc_tables[CRC_STEP - 1 - place][data[place] ^ crc >> 24];
        crc = next;
    }
    for (int64_t place = 0; place < size; place++)
        crc = crc << 8 ^ crc_tables[0][data[place] ^ crc >> 24];
    return crc;
}

#ifdef __x86_64__
/* Does the same for a step or more. The bytes so far are folded into one step with the same CRC: as
 * each half of it moves up by a step, it is multiplied by a power of x, modulo the polynomial. */
__attribute__((target("avx2,pclmul")))
static uint32_t extend_crc_by_folding(uint32_t crc, const byte *data, int64_t size)
{
    const __m128i powers_192_and_128 = _mm_set_epi64x(0xC5B9CD4C, 0xE8A45605);
    const __m128i reversed = _mm_set_epi8(0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15);
    __m128i moved = _mm_set_epi32((int)crc, 0, 0, 0), folded = moved;
    for (; size >= CRC_STEP; data += CRC_STEP, size -= CRC_STEP) {
        folded = moved ^ _mm_shuffle_epi8(_mm_loadu_si128((const __m128i *)data), reversed);
        moved = _mm_clmulepi64_si128(folded, powers_192_and_128, 0x00)
              ^ _mm_clmulepi64_si128(folded, powers_192_and_128, 0x11);
    }
    byte step[CRC_STEP];
    _mm_storeu_si128((__m128i *)step, _mm_shuffle_epi8(folded, reversed));
    return extend_crc(extend_crc(0, step, CRC_STEP), data, size);
}
#endif

/* The page's own field for the CRC counts as zeros. */
static uint32_t crc_of_page(const byte *page, int64_t size)
{
    static const byte blank[CRC_BYTES] = {0};
    uint32_t crc = extend_crc(0, page, CRC_AT);
    crc = extend_crc(crc, blank, CRC_BYTES);
#ifdef __x86_64__
    if (has_avx2 && __builtin_cpu_supports("pclmul") && size - COUNT_AT >= CRC_STEP)
        return extend_crc_by_folding(crc, page + COUNT_AT, size - COUNT_AT);
#endif
    return extend_crc(crc, page + COUNT_AT, size - COUNT_AT);
}

/* Reading */

/* Returns whether a whole page lies at `start`. Its `packet_count` is then that of itself alone. */
static bool page_at(Bytes data, int64_t start, OggPage *page)
{
    const byte *head = data.data + start;
    int64_t left = data.size - start;
    if (left < OGG_HEAD_BYTES || memcmp(head, SIGNATURE_AND_VERSION, FLAGS_AT)
        || left < OGG_HEAD_BYTES + head[COUNT_AT])
        return false;
    int size = OGG_HEAD_BYTES + head[COUNT_AT];
    int packet_count = 0;
    for (int segment = 0; segment < head[COUNT_AT]; segment++) {
        size += head[OGG_HEAD_BYTES + segment];
        packet_count += head[OGG_HEAD_BYTES + segment] < FULL_SEGMENT;
    }
    *page = (OggPage){
        .start = start,
        .end = start + size,
        .flags = head[FLAGS_AT],
        .granule = (int64_t)load_field(head + GRANULE_AT, 8),
        .serial = load_field(head + SERIAL_AT, 4),
        .number = load_field(head + NUMBER_AT, 4),
        .packet_count = packet_count,
    };
    return size <= left;
}

bool ogg_follows(const OggPage *page, const OggPage *before, bool is_within_a_packet)
{
    int flags = page->flags & (OGG_FIRST | OGG_CONTINUES);
    return page->serial == before->serial && page->number == (int64_t)before->number + 1
        && flags == (is_within_a_packet ? OGG_CONTINUES : 0);
}

/* Finds where the run ends, and how many pages and at most how many packets it has. */
static void measure_run(Bytes data, int64_t enough, bool checks_crcs, OggRun *run)
{
    OggPage page, before = {0};
    while (run->packet_count < enough && page_at(data, run->size, &page)) {
        const byte *head = data.data + page.start;
        if (run->page_count && !ogg_follows(&page, &before, run->ends_within_a_packet))
            return;
        uint32_t stated_crc = load_field(head + CRC_AT, CRC_BYTES);
        if (checks_crcs && crc_of_page(head, page.end - page.start) != stated_crc)
            return;
        if (head[COUNT_AT])
            run->ends_within_a_packet = head[COUNT_AT + head[COUNT_AT]] == FULL_SEGMENT;
        run->size = page.end;
        run->page_count++;
        run->packet_count += page.packet_count;
        before = page;
    }
}

/* Cuts the bodies of the pages into packets, after joining them if the run has room for that. */
static void unpack_run(Bytes data, OggRun *run)
{
    byte *joined_end = run->body;
    OggPacket packet = {0};
    bool lacks_its_start = run->page_count && data.data[FLAGS_AT] & OGG_CONTINUES;
    run->packet_count = 0;
    for (int64_t place = 0; place < run->page_count; place++) {
        OggPage *page = &run->pages[place];
        page_at(data, place ? page[-1].end : 0, page);
        const byte *lacing = data.data + page->start + OGG_HEAD_BYTES;
        const byte *lacing_end = lacing + lacing[-1];
        const byte *body = lacing_end;
        if (run->body) {
            int64_t body_size = data.data + page->end - body;
            body = memcpy(joined_end, body, body_size);
            joined_end += body_size;
        }
        for (const byte *segment = lacing; segment < lacing_end; body += *segment++) {
            if (!packet.size)
                packet = (OggPacket){.data = body, .page_start = page->start};
            packet.size += *segment;
            if (*segment == FULL_SEGMENT)
                continue;
            if (!lacks_its_start)
                run->packets[run->packet_count++] = packet;
            lacks_its_start = false;
            packet.size = 0;
        }
        page->packet_count = run->packet_count;
    }
}

int ogg_read_run(Bytes data, int64_t enough, int care, OggRun *run)
{
    *run = (OggRun){0};
    measure_run(data, enough, care & OGG_CHECKS_CRCS, run);
    /* Each takes one more, since malloc may refuse to give nothing. */
    run->pages = malloc((run->page_count + 1) * sizeof(OggPage));
    run->packets = malloc((run->packet_count + 1) * sizeof(OggPacket));
    if (care & OGG_JOINS && !(run->body = malloc(run->size + 1)))
        return ENOMEM;
    if (!run->pages || !run->packets)
        return ENOMEM;
    unpack_run(data, run);
    return DONE;
}

void ogg_free_run(OggRun *run)
{
    free(run->pages);
    free(run->packets);
    free(run->body);
    *run = (OggRun){0};
}

/* Writing */

typedef struct {
    Bytes file;
    uint32_t page_count;
} Writer;

static int64_t bytes_of_pages(const OggPacket *packets, int64_t count)
{
    int64_t body_size = 0;
    for (int64_t number = 0; number < count; number++)
        body_size += packets[number].size;
    int64_t segments = count + body_size / FULL_SEGMENT;
    return body_size + segments + (segments / MOST_SEGMENTS + 1) * OGG_HEAD_BYTES;
}

/* Completes the page at the end of the file, whose lacing is there already. */
static void finish_page(Writer *writer, int flags, int64_t granule, int segments, Bytes body)
{
    byte *head = writer->file.data + writer->file.size;
    memcpy(head, SIGNATURE_AND_VERSION, FLAGS_AT);
    head[FLAGS_AT] = writer->page_count ? flags : flags | OGG_FIRST;
    store_field(head + GRANULE_AT, 8, granule);
    store_field(head + SERIAL_AT, 4, 1);
    store_field(head + NUMBER_AT, 4, writer->page_count++);
    head[COUNT_AT] = segments;
    memcpy(head + OGG_HEAD_BYTES + segments, body.data, body.size);
    int64_t size = OGG_HEAD_BYTES + segments + body.size;
    store_field(head + CRC_AT, CRC_BYTES, crc_of_page(head, size));
    writer->file.size += size;
}

/* Writes packets that lie one after another, on as few pages as hold them. */
static void write_pages(Writer *writer, const OggPacket *packet, int64_t count, int64_t origin,
                        int flags_at_the_end)
{
    const OggPacket *stop = packet + count;
    int64_t written = 0; /* Of this packet's bytes. */
    while (packet < stop) {
        byte *lacing = writer->file.data + writer->file.size + OGG_HEAD_BYTES;
        Bytes body = {(byte *)packet->data + written, 0};
        int flags = written ? OGG_CONTINUES : 0;
        int64_t granule = NO_GRANULE;
        int segments = 0;
        while (segments < MOST_SEGMENTS && packet < stop) {
            int64_t left = packet->size - written;
            int size = left < FULL_SEGMENT ? left : FULL_SEGMENT;
            lacing[segments++] = size;
            body.size += size;
            written += size;
            if (size < FULL_SEGMENT) {
                granule = packet->time - origin;
                written = 0;
                packet++;
            }
        }
        if (packet == stop)
            flags |= flags_at_the_end;
        finish_page(writer, flags, granule, segments, body);
    }
}

Bytes ogg_write(const OggPacket *headers, int header_count, const OggPacket *packets, int64_t count,
                int64_t origin)
{
    int64_t room = bytes_of_pages(packets, count);
    for (int number = 0; number < header_count; number++)
        room += bytes_of_pages(&headers[number], 1);
    Writer writer = {.file = {malloc(room), 0}};
    if (!writer.file.data)
        return writer.file;
    for (int number = 0; number < header_count; number++)
        write_pages(&writer, &headers[number], 1, 0, 0);
    write_pages(&writer, packets, count, origin, OGG_LAST);
    return writer.file;
}
