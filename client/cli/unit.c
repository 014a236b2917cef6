#include "client/cli/unit.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "client/base/child.h"
#include "client/cli/print.h"

#define SYSTEMCTL_MS 5000

/* The unit's properties, a NAME=value to a line. Empty if systemctl could not be run. */
static struct buffer show(enum unit_scope scope, const char *name)
{
    const char *command[] = {"/usr/bin/env",
                             "systemctl",
                             scope == UNIT_USER ? "--user" : "--system",
                             "show",
                             "--property=LoadState,ActiveState,Result,ExecMainStatus,StatusText",
                             name,
                             NULL};
    struct buffer output = {0};
    if (!child_run(command, SYSTEMCTL_MS, &output))
        buffer_free(&output);
    return output;
}

/* Empty if there is none of that name. */
static struct bytes property(struct buffer *properties, const char *name)
{
    size_t name_size = strlen(name);
    for (const char *line = buffer_text(properties); *line; line += strspn(line, "\n")) {
        size_t size = strcspn(line, "\n");
        if (text_starts_with(line, name) && line[name_size] == '=')
            return bytes_after((struct bytes){line, size}, name_size + 1);
        line += size;
    }
    return bytes_of("");
}

static bool has(struct buffer *properties, const char *name, const char *value)
{
    return bytes_equal(property(properties, name), bytes_of(value));
}

/* The daemon leaves its own words in StatusText, if it got as far as that. */
static void explain(struct unit *unit, const char *name, struct buffer *properties)
{
    struct bytes said = property(properties, "StatusText"), result = property(properties, "Result");
    struct bytes status = property(properties, "ExecMainStatus");
    struct buffer cause = {0};
    buffer_printf(&cause, "%s has failed: ", name);
    buffer_add_bytes(&cause, said.size ? said : result);
    if (!said.size && status.size)
        buffer_printf(&cause, ", with status %.*s", (int)status.size, status.data);
    unit->state = UNIT_FAILED;
    snprintf(unit->cause, sizeof unit->cause, "%s", buffer_text(&cause));
    buffer_free(&cause);
}

/* Each manager makes this folder. Without it, systemctl would only look for a bus to complain of.
 */
static bool has_manager(enum unit_scope scope)
{
    const char *runtime = getenv("XDG_RUNTIME_DIR");
    char *folder = scope == UNIT_USER ? formatted("%s/systemd", runtime ? runtime : "/dev/null")
                                      : formatted("/run/systemd/system");
    bool found = access(folder, F_OK) == 0;
    free(folder);
    return found;
}

struct unit unit_ask(enum unit_scope scope)
{
    struct unit unit = {UNIT_UNKNOWN, ""};
    if (!has_manager(scope))
        return unit;
    struct buffer socket = show(scope, "cupjd.socket"), service = show(scope, "cupjd.service");
    if (!property(&socket, "LoadState").size || !property(&service, "LoadState").size)
        unit.state = UNIT_UNKNOWN;
    else if (has(&socket, "LoadState", "not-found"))
        unit.state = UNIT_ABSENT;
    else if (has(&socket, "ActiveState", "inactive"))
        unit.state = UNIT_STOPPED;
    else if (!has(&service, "Result", "success"))
        explain(&unit, "cupjd.service", &service);
    else if (!has(&socket, "Result", "success"))
        explain(&unit, "cupjd.socket", &socket);
    else
        unit.state = UNIT_LISTENING;
    buffer_free(&socket);
    buffer_free(&service);
    return unit;
}
