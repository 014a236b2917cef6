/* Comes by its NVRTC as the arguments say, compiles a kernel, and prints the PTX. The tests build
 * it in several ways: as a program or a plug-in, and with -DLINKED against NVRTC.
 *
 *     linked | open LIBRARY | versioned LIBRARY VERSION | default | next | names COUNT
 *     plugin|deep-plugin|isolated-plugin FILE ARGUMENT...
 */
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define EXPORTED __attribute__((visibility("default")))

#define FUNCTIONS(X)                                                                               \
    X(nvrtcCreateProgram, (void **, const char *, const char *, int, void *, void *))              \
    X(nvrtcAddNameExpression, (void *, const char *))                                              \
    X(nvrtcCompileProgram, (void *, int, const char **))                                           \
    X(nvrtcGetLoweredName, (void *, const char *, const char **))                                  \
    X(nvrtcGetPTXSize, (void *, size_t *))                                                         \
    X(nvrtcGetPTX, (void *, char *))

#define X(name, parameters) int name parameters;
FUNCTIONS(X)
int nvrtcSetFlavour(void *program, int flavour);
#undef X

static struct {
#define X(name, parameters) int(*name) parameters;
    FUNCTIONS(X)
#undef X
} nvrtc;

static size_t comparisons;

/* Counts the work that finding a lowered name takes, in a program built with -rdynamic. */
EXPORTED int strcmp(const char *a, const char *b)
{
    comparisons++;
    while (*a && *a == *b)
        a++, b++;
    return (unsigned char)*a - (unsigned char)*b;
}

static int compile(long names)
{
    const char *source = "extern \"C\" __global__ void kernel(int *p) { *p = FLAVOUR + 0; }\n"
                         "template <int> __global__ void named() {}\n";
    char text[1 << 16];
    void *program;
    size_t size;
    if (!nvrtc.nvrtcCreateProgram) {
        puts("no NVRTC");
        return 0;
    }
    nvrtc.nvrtcCreateProgram(&program, source, "user.cu", 0, NULL, NULL);
#ifdef FLAVOURED
    nvrtcSetFlavour(program, 5);
#endif
    for (long i = 0; i < names; i++) {
        snprintf(text, sizeof text, "named<%ld * 0>", i);
        nvrtc.nvrtcAddNameExpression(program, text);
    }
    if (nvrtc.nvrtcCompileProgram(program, 2,
                                  (const char *[]){"-arch=compute_80", "-DFLAVOUR=1"}) ||
        nvrtc.nvrtcGetPTXSize(program, &size) || size > sizeof text ||
        nvrtc.nvrtcGetPTX(program, text))
        return 1;
    puts(text);
    fflush(stdout);
    comparisons = 0;
    for (long i = 0; i < names; i++) {
        const char *lowered;
        snprintf(text, sizeof text, "named<%ld * 0>", i);
        if (nvrtc.nvrtcGetLoweredName(program, text, &lowered) || !strstr(lowered, "namedILi0E"))
            return 1;
    }
    if (names)
        printf("%zu comparisons\n", comparisons);
    return 0;
}

EXPORTED int run(char **arguments);

int run(char **arguments)
{
    const char *way = arguments[0];
    if (strstr(way, "plugin")) {
        void *plugin = way[0] == 'i'
                           ? dlmopen(LM_ID_NEWLM, arguments[1], RTLD_NOW)
                           : dlopen(arguments[1], RTLD_NOW | (way[0] == 'd' ? RTLD_DEEPBIND : 0));
        int (*its_run)(char **) = plugin ? dlsym(plugin, "run") : NULL;
        return its_run ? its_run(arguments + 2) || dlclose(plugin) : 1;
    }
#ifdef LINKED
#define X(name, parameters) nvrtc.name = name;
    FUNCTIONS(X)
#undef X
#endif
    if (!strcmp(way, "linked") || !strcmp(way, "names"))
        return compile(way[0] == 'n' ? strtol(arguments[1], NULL, 10) : 0);
    void *handle = !strcmp(way, "default") ? RTLD_DEFAULT
                   : !strcmp(way, "next")  ? RTLD_NEXT
                                           : dlopen(arguments[1], RTLD_NOW);
#define X(name, parameters)                                                                        \
    nvrtc.name = way[0] == 'v' ? dlvsym(handle, #name, arguments[2]) : dlsym(handle, #name);
    FUNCTIONS(X)
#undef X
    return compile(0);
}

int main(int count, char **arguments)
{
    return count > 1 ? run(arguments + 1) : 2;
}
