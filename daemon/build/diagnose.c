#include "daemon/build/diagnose.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

/* The first row whose texts are both in the log gives the hint. */
static const struct {
    const char *text, *also, *hint;
} hints[] = {
    {"not supported on .target 'sm_90'", "wgmma", "wgmma needs the architecture sm_90a"},
    {"not supported on .target", "",
     "build for an architecture that has it; some instructions need the suffix a, as in sm_90a"},
    {"cannot be compiled for architecture", "",
     "build for the architecture in the PTX's .target, suffix and all"},
    {"cudaDeviceSynchronize", "undefined",
     "cudaDeviceSynchronize() in device code was removed in CUDA 12: use a tail launch "
     "(cudaStreamTailLaunch) for the work that must wait"},
    {"int64_t", "): error",
     "int64_t is long, as in nvcc; for code that needs long long, add -DCUPJ_CUDA_STD_TYPES"},
    {"Unsupported .version", "",
     "the PTX is newer than the linker: give the daemon a newer toolkit"},
    {"may need newer version of nvJitLink", "",
     "an input is from a newer toolkit than the linker: give the daemon that toolkit"},
    {"Multiple definition of", "", "define it in one input only, or make it static or inline"},
    {"multiply defined", "", "define it in one input only, or make it static or inline"},
    {"more than one instance of overloaded function", "cuda::std::",
     "if the call follows using namespace std, which also brings in cuda/std's functions, write "
     "std:: before the name"},
    {"cannot be specialized in the current scope", "cuda::std::",
     "under NVRTC that template is cuda/std's: specialise it in namespace cuda::std"},
    {"Undefined reference to", "",
     "add the input that defines it, built with -rdc=true; a C++ function and an extern \"C\" one "
     "have different names"},
    {"Unresolved extern function", "",
     "add the input that defines it, or emit relocatable to link it later"},
    {"cannot open source file", "",
     "add its folder with -I, or send it among the request's headers"},
    {"could not open source file", "",
     "add its folder with -I, or send it among the request's headers"},
    {"host functions are not allowed in JIT mode", "",
     "mark the function __device__, or pass -default-device"},
    {"device-side kernel launch", "",
     "a kernel that launches a kernel needs relocatable code: drop -rdc=false and --minimal"},
    {"Unexpected non-ASCII character", "", "outside comments, PTX must be ASCII"},
};

/* An exact build's log has a NUL after each of the assembler's parts. */
static struct bytes next_line(struct bytes *log)
{
    while (log->size && log->data[0] == '\0')
        *log = bytes_after(*log, 1);
    return bytes_take_line(log);
}

static struct bytes first_error(struct bytes log)
{
    static const char *const marks[] = {"error:",    "Error:",    "error #",
                                        "error   :", "fatal   :", "ERROR"};
    for (size_t pass = 0; pass < 2; pass++) { /* nvJitLink's own ERROR lines say the least */
        for (struct bytes rest = log; rest.size;) {
            struct bytes line = next_line(&rest);
            for (size_t i = 0; i < COUNT(marks) - (pass == 0); i++)
                if (!bytes_start_with(line, " ") && bytes_contain(line, marks[i]))
                    return line;
        }
    }
    return next_line(&log);
}

/* NVRTC blames a line of a file that it made up, with one expression on each from the second on. */
static const char *blamed_expression(const struct job *job, struct bytes line)
{
    static const char file[] = "__nv_name_map(";
    size_t number = bytes_start_with(line, file) ? strtoul(line.data + strlen(file), NULL, 10) : 0;
    return number >= 2 && number - 2 < job->names.count ? job->names.items[number - 2] : NULL;
}

/* Whether the linker misses a C++ function that may have a 64-bit integer among its parameters: l,
 * m, x and y are long, long long and their unsigned forms. A name in it follows its length. */
static bool misses_function_of_int64(struct bytes line)
{
    const char *at = memmem(line.data, line.size, "'_Z", 3), *end = line.data + line.size;
    if (!at ||
        !(bytes_contain(line, "Undefined reference") || bytes_contain(line, "Unresolved extern")))
        return false;
    for (at += 3; at < end && *at != '\''; at++) {
        size_t length = 0;
        for (; at < end && isdigit((unsigned char)*at) && length < line.size; at++)
            length = length * 10 + (size_t)(*at - '0');
        if (length >= (size_t)(end - at))
            return false;
        if (length)
            at += length - 1;
        else if (strchr("lmxy", *at))
            return true;
    }
    return false;
}

void diagnose(const struct job *job, const struct outcome *outcome, struct error *error)
{
    struct bytes line = *outcome->message ? bytes_of(outcome->message) : first_error(outcome->log);
    const char *expression = blamed_expression(job, line);
    if (expression) {
        const char *cause = memchr(line.data, ' ', line.size);
        line = bytes_after(line, cause ? (size_t)(cause - line.data) + 1 : 0);
    }
    int size = (int)(line.size < sizeof error->message ? line.size : sizeof error->message);
    if (expression) {
        error_set(error, outcome->code, "the name expression '%s' is wrong: %.*s", expression, size,
                  line.data);
        error_hint(error, "name a __global__ function or a __device__ or __constant__ variable, "
                          "such as f<int> or &table");
        return;
    }
    error_set(error, outcome->code, "%.*s%s", size, line.data,
              size ? "" : "it failed, and left no log");
    error_hint(error, "%s", outcome->hint);
    if (!error->hint[0] && misses_function_of_int64(line))
        error_hint(error,
                   "add the input that defines it, built with -rdc=true. If it is there, the two "
                   "may differ in int64_t: nvcc's is long, and cuda/std's under NVRTC is long "
                   "long. Include <stdint.h> before any of the toolkit's headers to get long");
    for (size_t i = 0; i < COUNT(hints) && !error->hint[0]; i++)
        if (bytes_contain(outcome->log, hints[i].text) &&
            bytes_contain(outcome->log, hints[i].also))
            error_hint(error, "%s", hints[i].hint);
}
