/* A circular list whose links lie inside its items. */
#pragma once

#include "daemon/base/memory.h"

struct link {
    struct link *previous, *next;
};

/* The body may remove or free `item`, but no other. */
#define LIST_EACH(item, type, member, list)                                                        \
    for (type *item = list_item((list), (list)->next, offsetof(type, member)), *item##_next;       \
         item && (item##_next = list_item((list), item->member.next, offsetof(type, member)), 1);  \
         item = item##_next)

/* NULL if the list is empty. */
#define LIST_FIRST(type, member, list)                                                             \
    ((type *)list_item(list, (list)->next, offsetof(type, member)))

static inline void *list_item(const struct link *list, struct link *link, size_t offset)
{
    return link == list ? NULL : (char *)link - offset;
}

static inline void list_init(struct link *list)
{
    list->previous = list->next = list;
}

static inline bool list_empty(const struct link *list)
{
    return list->next == list;
}

static inline void list_append(struct link *list, struct link *link)
{
    link->previous = list->previous;
    link->next = list;
    list->previous->next = link;
    list->previous = link;
}

/* Safe to repeat. */
static inline void list_remove(struct link *link)
{
    link->previous->next = link->next;
    link->next->previous = link->previous;
    list_init(link);
}

static inline void list_move_to_end(struct link *list, struct link *link)
{
    list_remove(link);
    list_append(list, link);
}
