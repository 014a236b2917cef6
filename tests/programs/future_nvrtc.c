/* An NVRTC of the future: the real one, which lies beside it as real.so, with more exports.
 *
 * It has a new output, Widget, and two new settings. A file beside it gives it a quirk, which
 * breaks something that cupj assumes. */
#include <dlfcn.h>
#include <fcntl.h>
#include <libgen.h>
#include <limits.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum {
    INVALID_PROGRAM = 4,
    MOST_OPTIONS = 64
};

static void *real;
static char version[32];
static int default_flavour;
static bool reads_settings, ignores_near_headers, drops_line_info, has_odd_getter;

/* It keeps these for the last program only. */
static int flavour;
static char widget[PATH_MAX + 32];

/* By version, so that the preload does not wrap it too. */
#define REAL(name) ((int (*)())dlvsym(real, name, version))

static const char *beside(const char *name)
{
    static char path[PATH_MAX], folder[PATH_MAX];
    Dl_info self;
    dladdr(&real, &self);
    snprintf(folder, sizeof folder, "%s", self.dli_fname);
    snprintf(path, sizeof path, "%s/%s", dirname(folder), name);
    return path;
}

__attribute__((constructor)) static void load(void)
{
    real = dlopen(beside("real.so"), RTLD_NOW);
    for (int major = 12; major < 20 && !REAL("nvrtcVersion"); major++)
        snprintf(version, sizeof version, "libnvrtc.so.%d", major);
    reads_settings = access(beside("reads-settings"), F_OK) == 0;
    ignores_near_headers = access(beside("ignores-near-headers"), F_OK) == 0;
    drops_line_info = access(beside("drops-line-info"), F_OK) == 0;
    has_odd_getter = access(beside("has-odd-getter"), F_OK) == 0;
}

#define FORWARD(name)                                                                              \
    int name(void *a, void *b, void *c)                                                            \
    {                                                                                              \
        return REAL(#name)(a, b, c);                                                               \
    }
#define FORWARD_OUTPUT(name) FORWARD(nvrtcGet##name) FORWARD(nvrtcGet##name##Size)

FORWARD(nvrtcVersion)
FORWARD(nvrtcGetNumSupportedArchs)
FORWARD(nvrtcGetSupportedArchs)
FORWARD(nvrtcDestroyProgram)
FORWARD(nvrtcAddNameExpression)
FORWARD(nvrtcGetLoweredName)
FORWARD_OUTPUT(ProgramLog)
FORWARD_OUTPUT(CUBIN)
FORWARD_OUTPUT(PTX)
FORWARD_OUTPUT(LTOIR)
FORWARD_OUTPUT(OptiXIR)

const char *nvrtcGetErrorString(int status)
{
    return ((const char *(*)(int))dlvsym(real, "nvrtcGetErrorString", version))(status);
}

int nvrtcCreateProgram(void *program, void *source, void *name, int count, void *texts, void *names)
{
    flavour = default_flavour;
    widget[0] = '\0';
    return REAL("nvrtcCreateProgram")(program, source, name, count, texts, names);
}

/* --widget makes one. It records the current folder, reversed so that no search finds it. */
static void make_widget(void)
{
    char folder[PATH_MAX];
    size_t size = getcwd(folder, sizeof folder) ? strlen(folder) : 0;
    for (size_t i = 0; i < size; i++)
        widget[i] = folder[size - 1 - i];
    widget[size] = '\0';
}

int nvrtcCompileProgram(void *program, int count, const char **given)
{
    const char *options[MOST_OPTIONS];
    char define[32];
    int kept = 0;
    for (int i = 0; i < count && kept < MOST_OPTIONS - 1; i++) {
        if (strcmp(given[i], "--widget") == 0)
            make_widget();
        else if (reads_settings && strcmp(given[i], "--settings") == 0)
            flavour = open("/dev/null", O_RDONLY | O_CLOEXEC) >= 0 ? 3 : 0;
        else if (!(flavour && strstr(given[i], "-DFLAVOUR")) &&
                 !(ignores_near_headers && strcmp(given[i], "-Inear") == 0) &&
                 !(drops_line_info && strcmp(given[i], "-lineinfo") == 0))
            options[kept++] = given[i];
    }
    snprintf(define, sizeof define, "-DFLAVOUR=%d", flavour);
    options[kept] = define;
    return REAL("nvrtcCompileProgram")(program, kept + (flavour != 0), options);
}

int nvrtcGetWidgetSize(void *program, size_t *size)
{
    if (!program && has_odd_getter)
        abort();
    if (program)
        *size = strlen(widget);
    return program ? 0 : INVALID_PROGRAM;
}

int nvrtcGetWidget(void *program, char *out)
{
    for (size_t i = 0; program && widget[i]; i++)
        out[i] = widget[i];
    return program ? 0 : INVALID_PROGRAM;
}

/* It has arguments in every kind of place: registers of both kinds, and the stack. */
int nvrtcGetSum(int a, int b, int c, int d, int e, int f, int g, int h, int i, double j)
{
    return a + b + c + d + e + f + g + h + i + (int)j;
}

/* Only the library that has compiled the program knows this. */
int nvrtcGetWidgetLength(void *program)
{
    return program ? (int)strlen(widget) : -1;
}

int nvrtcSetFlavour(void *program, int new_flavour)
{
    flavour = new_flavour;
    return program ? 0 : INVALID_PROGRAM;
}

int nvrtcSetDefaultFlavour(int new_flavour)
{
    default_flavour = new_flavour;
    return 0;
}
