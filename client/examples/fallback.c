/* Compiles a kernel through cupjd, or in this process if the daemon cannot, and writes the cubin.
 *
 *     cc fallback.c $(pkg-config --cflags --libs cupj) -lnvrtc -o fallback
 *     ./fallback saxpy.cubin
 */
#include <cupj.h>
#include <nvrtc.h>
#include <stdio.h>
#include <stdlib.h>

static const char source[] =
    "extern \"C\" __global__ void saxpy(int n, float a, const float *x, float *y) {\n"
    "    int i = blockIdx.x * blockDim.x + threadIdx.x;\n"
    "    if (i < n) y[i] = a * x[i] + y[i];\n"
    "}\n";

static int save(const char *path, const void *cubin, size_t size, const char *from)
{
    FILE *file = fopen(path, "wb");
    size_t written = file ? fwrite(cubin, 1, size, file) : 0;
    if (!file || fclose(file) != 0 || written != size) {
        perror(path);
        return 1;
    }
    printf("%zu bytes, from %s\n", size, from);
    return 0;
}

static int compile_here(const char *path)
{
    nvrtcProgram program = NULL;
    size_t size = 0;
    char *cubin = NULL;
    int status = 1;
    if (nvrtcCreateProgram(&program, source, NULL, 0, NULL, NULL) == NVRTC_SUCCESS &&
        nvrtcCompileProgram(program, 1, (const char *[]){"-arch=sm_90"}) == NVRTC_SUCCESS &&
        nvrtcGetCUBINSize(program, &size) == NVRTC_SUCCESS && (cubin = malloc(size)) &&
        nvrtcGetCUBIN(program, cubin) == NVRTC_SUCCESS)
        status = save(path, cubin, size, "NVRTC in this process");
    else
        fputs("NVRTC failed\n", stderr);
    free(cubin);
    nvrtcDestroyProgram(&program);
    return status;
}

int main(int argc, char **argv)
{
    const char *path = argc > 1 ? argv[1] : "saxpy.cubin";
    cupj_client *client = cupj_client_new(NULL);
    cupj_result *result;
    int status = 1;
    switch (cupj_compile(client, source, "sm_90", &result)) {
    case CUPJ_OK:
        status = save(path, cupj_image_data(result, 0), cupj_image_size(result, 0),
                      cupj_result_cache(result));
        break;
    case CUPJ_NO_DAEMON:
    case CUPJ_BUSY:
    case CUPJ_UNAVAILABLE:
        status = compile_here(path);
        break;
    default: /* the code or the request is wrong, and would be here too */
        fprintf(stderr, "%s%s\n", cupj_result_log(result), cupj_result_message(result));
    }
    cupj_result_free(result);
    cupj_client_free(client);
    return status;
}
