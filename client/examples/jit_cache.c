/* How a JIT library keeps what it compiles in cupj. Run it twice, or eight times at once:
 *
 *     cc jit_cache.c $(pkg-config --cflags --libs cupj) -o jit_cache
 *     cupj-client run --summary -- ./jit_cache "some source"
 *
 * With no daemon, it just compiles. */
#include <ctype.h>
#include <cupj.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define COMPILER_VERSION "shout 1.0"

/* Your compiler. This one turns its source into capitals. */
static char *compile(const char *source)
{
    fprintf(stderr, "compiling\n");
    char *code = strdup(source);
    for (char *at = code; at && *at; at++)
        *at = (char)toupper((unsigned char)*at);
    return code;
}

/* All that cupj adds. The caller frees the code. */
static char *compile_once(cupj_client *client, const char *source)
{
    char *code;
    cupj_action *action = cupj_action_new(client, "shout", NULL);
    cupj_action_add_key(action, COMPILER_VERSION, strlen(COMPILER_VERSION));
    cupj_action_add_key(action, source, strlen(source));
    if (cupj_action_lookup(action, -1) == CUPJ_OK) {
        code = strdup(cupj_action_output(action, "code", NULL));
    } else if ((code = compile(source))) {
        cupj_action_add_output(action, "code", code, strlen(code));
        cupj_action_store(action);
    }
    cupj_action_free(action);
    return code;
}

int main(int count, char **words)
{
    cupj_client *client = cupj_client_new(NULL);
    char *code = compile_once(client, count > 1 ? words[1] : "hello");
    int status = code && puts(code) >= 0 ? EXIT_SUCCESS : EXIT_FAILURE;
    free(code);
    cupj_client_free(client);
    return status;
}
