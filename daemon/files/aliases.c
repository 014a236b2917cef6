#include "daemon/files/aliases.h"

#include <stdlib.h>

#include "daemon/base/memory.h"
#include "daemon/base/table.h"

struct alias {
    uint64_t device, inode;
    uint32_t index;
    bool used;
};

void aliases_free(struct aliases *aliases)
{
    free(aliases->slots);
    *aliases = (struct aliases){0};
}

static struct alias *slot_for(const struct aliases *aliases, uint64_t device, uint64_t inode)
{
    for (uint64_t at = table_hash((uint64_t[]){device, inode}, 2 * sizeof at);; at++) {
        struct alias *slot = &aliases->slots[at & (aliases->capacity - 1)];
        if (!slot->used || (slot->device == device && slot->inode == inode))
            return slot;
    }
}

void aliases_reserve(struct aliases *aliases, size_t count)
{
    if (count + count / 4 < aliases->capacity)
        return;
    struct aliases old = *aliases;
    for (aliases->capacity = 16; count + count / 4 >= aliases->capacity;)
        aliases->capacity *= 2;
    aliases->slots = memory_zeroed(aliases->capacity, sizeof *aliases->slots);
    for (size_t i = 0; i < old.capacity; i++)
        if (old.slots[i].used)
            *slot_for(aliases, old.slots[i].device, old.slots[i].inode) = old.slots[i];
    free(old.slots);
}

uint32_t aliases_note(struct aliases *aliases, const struct stamp *stamp, uint32_t index)
{
    aliases_reserve(aliases, aliases->count + 1);
    struct alias *slot = slot_for(aliases, stamp->device, stamp->inode);
    if (!slot->used) {
        *slot = (struct alias){stamp->device, stamp->inode, index, true};
        aliases->count++;
    }
    return slot->index;
}
