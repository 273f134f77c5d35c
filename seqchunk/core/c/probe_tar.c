/* The files in a plain tar: see Note [Plain files]. A member is a header of one block, and then
 * its bytes, filled up to whole blocks. A long name or a fine time is an extra member before it. */
#include <string.h>

#include "probe.h"

enum { BLOCK_BYTES = 512, LONGEST_EXTRA = 2048 };
enum { REGULAR = '0', FOLDER = '5', LONG_NAME = 'L', PAX_RECORDS = 'x' };

/* Texts end with a zero byte unless they fill their field, and numbers are written in octal. */
typedef struct {
    char name[100], mode[8], user[8], group[8], size[12], time[12], checksum[8], type;
    char link[100], magic[8], user_name[32], group_name[32], major[8], minor[8];
    char folder[155], unused[12];
} TarHeader;

typedef struct {
    int64_t start, size;
    char type;
    char name[LONGEST_EXTRA + 1];
} Member;

/* Gives -1 unless the field is spaces, digits and spaces, up to a zero byte or its end. */
static int64_t octal(const char *field, int size)
{
    const char *end = field + strnlen(field, size);
    int64_t number = 0;
    while (field < end && *field == ' ')
        field++;
    for (; field < end && *field >= '0' && *field <= '7'; field++)
        number = 8 * number + (*field - '0');
    while (field < end && *field == ' ')
        field++;
    return field == end ? number : -1;
}

#define OCTAL(field) octal(field, sizeof field)
/* A number that is too large for its digits is written in binary, after this byte. */
#define IS_NUMBER(field) ((byte)field[0] == 0x80 || OCTAL(field) >= 0)

static int64_t sum_of(const void *bytes, int count)
{
    int sum = 0;
    for (int n = 0; n < count; n++)
        sum += ((const byte *)bytes)[n];
    return sum;
}

static bool is_sound(const TarHeader *header)
{
    /* The checksum counts its own field as spaces. */
    int64_t sum = sum_of(header, BLOCK_BYTES) - sum_of(header->checksum, sizeof header->checksum)
        + ' ' * sizeof header->checksum;
    return OCTAL(header->checksum) == sum && OCTAL(header->size) >= 0 && IS_NUMBER(header->mode)
        && IS_NUMBER(header->user) && IS_NUMBER(header->group) && IS_NUMBER(header->time)
        && IS_NUMBER(header->major) && IS_NUMBER(header->minor);
}

static int64_t end_of(const Member *member)
{
    return member->start + (member->size + BLOCK_BYTES - 1) / BLOCK_BYTES * BLOCK_BYTES;
}

static bool read_header(Window *window, int64_t position, Member *member)
{
    const TarHeader *header = (const TarHeader *)peek(window, position, BLOCK_BYTES);
    if (!header || !is_sound(header))
        return false;
    member->start = position + BLOCK_BYTES;
    member->size = OCTAL(header->size);
    member->type = header->type;
    size_t length = strnlen(header->folder, sizeof header->folder);
    memcpy(member->name, header->folder, length);
    if (length)
        member->name[length++] = '/';
    memcpy(member->name + length, header->name, sizeof header->name);
    member->name[length + sizeof header->name] = 0;
    return true;
}

static bool starts_with(const char *text, const char *start)
{
    return strncmp(text, start, strlen(start)) == 0;
}

static bool has_no_bearing(const char *record)
{
    static const char *const KEYS[] = {
        "mtime=", "atime=", "ctime=", "uid=", "gid=", "uname=", "gname=",
    };
    for (size_t n = 0; n < sizeof KEYS / sizeof *KEYS; n++)
        if (starts_with(record, KEYS[n]))
            return true;
    return false;
}

/* Takes the name from records such as "14 path=a.wav\n", each of which starts with its size. */
static bool apply_records(const char *records, Member *member)
{
    while (*records) {
        size_t left = strlen(records), size = 0, digits = 0;
        for (; records[digits] >= '0' && records[digits] <= '9' && size <= left; digits++)
            size = 10 * size + (records[digits] - '0');
        if (size > left || size < digits + 2 || records[digits] != ' ' || records[size - 1] != '\n')
            return false;
        const char *record = records + digits + 1, *line_feed = records + size - 1;
        if (starts_with(record, "path=")) {
            const char *name = record + strlen("path=");
            memcpy(member->name, name, line_feed - name);
            member->name[line_feed - name] = 0;
        } else if (!has_no_bearing(record)) {
            return false;
        }
        records += size;
    }
    return true;
}

/* Goes on from an extra member to the one that it describes. */
static bool read_described(Window *window, Member *member)
{
    char extra[LONGEST_EXTRA + 1] = {0};
    char type = member->type;
    int64_t size = member->size, padded_size = end_of(member) - member->start;
    const byte *bytes = size <= LONGEST_EXTRA ? peek(window, member->start, padded_size) : NULL;
    if (!bytes)
        return false;
    memcpy(extra, bytes, padded_size);
    if (!read_header(window, end_of(member), member))
        return false;
    if (type == PAX_RECORDS)
        return (int64_t)strlen(extra) == size && apply_records(extra, member);
    strcpy(member->name, extra);
    return true;
}

static bool read_member(Window *window, int64_t position, Member *member)
{
    if (!read_header(window, position, member))
        return false;
    bool is_extra = member->type == LONG_NAME || member->type == PAX_RECORDS;
    if (is_extra && !read_described(window, member))
        return false;
    if (member->type == FOLDER)
        return member->size == 0;
    size_t length = strlen(member->name);
    return member->type == REGULAR && length > 0 && member->name[length - 1] != '/';
}

bool probe_tar(Window *window, Listing *listing)
{
    Member member;
    listing->count = listing->name_bytes = 0;
    while (listing->count < MOST_LISTED
           && listing->name_bytes + sizeof member.name <= NAMES_BYTES) {
        const byte *block = peek(window, listing->position, BLOCK_BYTES);
        listing->has_ended = block && sum_of(block, BLOCK_BYTES) == 0;
        if (listing->has_ended)
            break;
        if (!block || !read_member(window, listing->position, &member))
            return false;
        listing->position = end_of(&member);
        if (member.type == REGULAR) {
            listing->spans[listing->count][0] = member.start;
            listing->spans[listing->count++][1] = member.size;
            strcpy(listing->names + listing->name_bytes, member.name);
            listing->name_bytes += strlen(member.name) + 1;
        }
    }
    return true;
}
