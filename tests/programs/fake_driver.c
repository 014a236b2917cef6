/* A libcuda.so.1 with made-up GPUs, to test what the daemon decides about them. It links nothing.
 *
 * Workers get little of the daemon's environment, so it works with files in $LD_LIBRARY_PATH:
 *
 *     archs      one number for each GPU: "80 90"
 *     version    the driver's, such as 13000
 *     exclusive  1 puts every GPU in exclusive-process mode
 *     slice      if not 0, every GPU is in MIG mode, and the process sees its slice of this number
 *     fault      if not 0, the error of a load or a link. The process keeps it for good
 *     mps        gets $CUDA_MPS_PIPE_DIRECTORY whenever the driver starts
 *     contexts   gets the GPU's number whenever a context is made */
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#pragma GCC diagnostic ignored "-Wunused-parameter"

/* From cuda.h. */
enum {
    SUCCESS = 0,
    ERROR_NOT_SUPPORTED = 801,
    DEVICE_COMPUTE_MODE = 20,
    DEVICE_MAJOR = 75,
    DEVICE_MINOR = 76,
    MODE_EXCLUSIVE_PROCESS = 3
};

/* The value of every attribute that no test sets. */
enum {
    ANY_FIGURE = 1024
};

static char handle;

static FILE *open_file(const char *name, const char *mode)
{
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/%s", getenv("LD_LIBRARY_PATH"), name);
    FILE *file = fopen(path, mode);
    if (!file)
        abort();
    return file;
}

/* The number at `index` in a file, or 0. */
static int setting(const char *name, int index)
{
    char line[64];
    FILE *file = open_file(name, "re");
    char *text = fgets(line, sizeof line, file);
    fclose(file);
    long number = 0;
    for (int i = 0; text && i <= index; i++)
        number = strtol(text, &text, 10);
    return (int)number;
}

static int sticky_error(void)
{
    static int error;
    return error ? error : (error = setting("fault", 0));
}

int cuInit(unsigned flags)
{
    const char *pipes = getenv("CUDA_MPS_PIPE_DIRECTORY");
    FILE *journal = open_file("mps", "ae");
    fprintf(journal, "%s\n", pipes ? pipes : "/tmp/nvidia-mps");
    fclose(journal);
    return SUCCESS;
}

int cuDriverGetVersion(int *version)
{
    *version = setting("version", 0);
    return SUCCESS;
}

int cuGetErrorName(int error, const char **name)
{
    *name = "CUDA_ERROR_NOT_SUPPORTED";
    return SUCCESS;
}

int cuGetErrorString(int error, const char **text)
{
    *text = "operation not supported";
    return SUCCESS;
}

int cuDeviceGetCount(int *count)
{
    for (*count = 0; setting("archs", *count);)
        ++*count;
    return SUCCESS;
}

int cuDeviceGet(int *device, int ordinal)
{
    *device = ordinal;
    return SUCCESS;
}

int cuDeviceGetName(char *name, int size, int device)
{
    snprintf(name, (size_t)size, "Fake GPU");
    return SUCCESS;
}

int cuDeviceGetUuid(unsigned char uuid[16], int device)
{
    memset(uuid, 0xA0 + device, 16);
    return SUCCESS;
}

int cuDeviceGetUuid_v2(unsigned char uuid[16], int device)
{
    memset(uuid, 0xA0 + device, 16);
    uuid[0] += 0x10 * setting("slice", 0);
    return SUCCESS;
}

int cuDeviceTotalMem_v2(size_t *bytes, int device)
{
    *bytes = (size_t)80 << 30;
    return SUCCESS;
}

int cuDeviceGetAttribute(int *value, int attribute, int device)
{
    if (attribute == DEVICE_MAJOR)
        *value = setting("archs", device) / 10;
    else if (attribute == DEVICE_MINOR)
        *value = setting("archs", device) % 10;
    else if (attribute == DEVICE_COMPUTE_MODE)
        *value = setting("exclusive", 0) ? MODE_EXCLUSIVE_PROCESS : 0;
    else
        *value = ANY_FIGURE;
    return SUCCESS;
}

int cuDevicePrimaryCtxRetain(void **context, int device)
{
    FILE *journal = open_file("contexts", "ae");
    fprintf(journal, "%d\n", device);
    fclose(journal);
    *context = &handle;
    return SUCCESS;
}

int cuCtxGetDevice(int *device)
{
    *device = 0;
    return SUCCESS;
}

int cuCtxSetCurrent(void *context)
{
    return SUCCESS;
}

int cuModuleLoadDataEx(void **module, const void *image, unsigned count, int *keys, void **values)
{
    *module = &handle;
    return sticky_error();
}

int cuModuleLoadData(void **module, const void *image)
{
    return cuModuleLoadDataEx(module, image, 0, NULL, NULL);
}

int cuModuleUnload(void *module)
{
    return SUCCESS;
}

int cuModuleGetFunction(void **function, void *module, const char *name)
{
    *function = &handle;
    return SUCCESS;
}

int cuFuncGetAttribute(int *value, int attribute, void *function)
{
    *value = ANY_FIGURE;
    return SUCCESS;
}

int cuLinkCreate_v2(unsigned count, int *keys, void **values, void **state)
{
    if (sticky_error())
        return sticky_error();
    return ERROR_NOT_SUPPORTED;
}

int cuLinkAddData_v2(void *state, int type, void *data, size_t size, const char *name,
                     unsigned count, int *keys, void **values)
{
    return ERROR_NOT_SUPPORTED;
}

int cuLinkComplete(void *state, void **image, size_t *size)
{
    return ERROR_NOT_SUPPORTED;
}

int cuLinkDestroy(void *state)
{
    return ERROR_NOT_SUPPORTED;
}
