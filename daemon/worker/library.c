#include "daemon/worker/library.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <link.h>
#include <string.h>

#include "daemon/base/descriptor.h"
#include "daemon/base/memory.h"
#include "proto/protocol.h"
#include "util/dynamic.h"

/* Up to release 0.4.0, a key knew a library by its build id alone, which a patched copy keeps. What
 * those releases stored is still found for NVIDIA's own bytes, and for no others. */

/* The first half of the checksums of NVRTC, its builtins, nvJitLink and nvFatbin, in the wheels of
 * each release that 0.4.0 was tested with. NVIDIA's installer has the same files. No later release
 * needs a row. */
/* clang-format off */
static const uint64_t published[][4] = {
    {0x548D49B7E9CEBA73, 0x5E70F2C9ECFB743C, 0x92851A30D4DCF9B1}, /* 12.0 */
    {0x1478ECC9BAAD5AF0, 0x8B93269305638A8C, 0x3C75FB0CFD4FADBD}, /* 12.1 */
    {0xDBB2B7186A9956F3, 0x29EB5064A9EDA323, 0xCEC3C16F1EA6F789}, /* 12.2 */
    {0x97C20C85880DE002, 0x1DBEC8A73DA1246E, 0x1DE3DF9405AFD612}, /* 12.3 */
    {0x5DF8F54D417942D1, 0x736658FE6EEEC47A, 0x583393998ED4BB21, 0x4FFF0FE54AAB3932}, /* 12.4 */
    {0xD513002C77D54064, 0x5EB17EE921D2EF37, 0x98B1ABC3A0652B3E, 0xFA8FB7091D2BAC24}, /* 12.5 */
    {0xDEB2EE23E729CD8B, 0x1FE645F208E83C07, 0xAFA42BCE0EE19FC3, 0x8FA23F05FDF08454}, /* 12.6 */
    {0x048C5009A0718FCC, 0xC2AF6130F23BEDEC, 0x044FE0C27082D29B, 0x2D1DD64A79934F87}, /* 12.8 */
    {0x9B66D933BD295439, 0x3F8C8B0ED9974279, 0x90F9DF26EB72DBB2, 0x198D0389C3711D4E}, /* 12.9 */
    {0x923B029E6F8AE0ED, 0xCD9DCC584091FA63, 0x7B85AC8210A59881, 0x40E3689D9A4CEB6B}, /* 13.0 */
    {0xBE6D2559A654AAED, 0xC563C053C918F05E, 0x931797A212C96664, 0x0B658EAE075149A4}, /* 13.1 */
    {0xE4EE7D17198DD888, 0x078E2E0A81CC1216, 0x87C7D6D33D9ABEBB, 0xCAAC6E9A1B9D06DF}, /* 13.2 */
    {0x0299F3C6E8DBB2EE, 0xCE1027C1D7E68386, 0x684229B9FFDEBAC6, 0x1D921BDD89AB6EA3}, /* 13.3 */
    {0xB3D0742BF33ED94A, 0x509E7D41FADF1939, 0x48BC634CCB403D84, 0xE9A4859F2D5C42C6}, /* 13.4 */
    {0xA2F6D4CD4C02FA2B, 0xEFB8F4BAE18C35CF, 0xB75063AAC18884D3, 0xECDFC20312DFC1CE}, /* 13.5 */
};
/* clang-format on */

static bool earlier_keys_fit(struct checksum library)
{
    for (size_t release = 0; release < COUNT(published); release++)
        for (size_t i = 0; i < COUNT(published[0]); i++)
            if (published[release][i] == library.high)
                return true;
    return false;
}

struct checksum library_identify(void *library, struct hasher *identity)
{
    char id[BUILD_ID_SIZE];
    struct checksum checksum;
    struct link_map *map;
    int fd =
        dlinfo(library, RTLD_DI_LINKMAP, &map) == 0 ? open(map->l_name, O_RDONLY | O_CLOEXEC) : -1;
    /* What cannot be read any more is like nothing else. */
    if (!checksum_file(fd, &checksum))
        memory_randomize(&checksum, sizeof checksum);
    if (build_id_in_headers(library, id)) {
        hasher_text(identity, id);
        if (!earlier_keys_fit(checksum))
            hasher_bytes(identity, (struct bytes){(const char *)&checksum, sizeof checksum});
    } else {
        struct buffer content = {0};
        buffer_read(&content, fd, GIB);
        hasher_bytes(identity, buffer_bytes(&content));
        buffer_free(&content);
    }
    descriptor_close(&fd);
    return checksum;
}

void *library_load(const char *path, const struct symbol *symbols, size_t count,
                   struct hasher *identity)
{
    void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    for (size_t i = 0; library && i < count; i++) {
        void *function = dlsym(library, symbols[i].name);
        if (!function)
            return NULL;
        memcpy(symbols[i].function, &function, sizeof function);
    }
    if (library && identity)
        library_identify(library, identity);
    return library;
}
