#include "daemon/worker/standins/standins.h"

#include "daemon/base/memory.h"
#include "daemon/worker/standins/text.h"

static void add_one(const struct standin *standin, void (*add)(const char *name, const char *text))
{
    struct buffer text = {0};
    if (!standin->repeatable)
        buffer_add_text(&text, "#pragma once\n");
    if (standin->text)
        text_add_each(&text, standin->name, standin->text);
    if (standin->write)
        standin->write(&text);
    if (text.failed)
        memory_exhausted();
    add(standin->name, buffer_text(&text));
    buffer_free(&text);
}

void standins_each(void (*add)(const char *name, const char *text))
{
    const struct standin *const tables[] = {standins_integers, standins_math, standins_c,
                                            standins_cxx};
    for (size_t i = 0; i < COUNT(tables); i++)
        for (const struct standin *standin = tables[i]; standin->name; standin++)
            add_one(standin, add);
}
