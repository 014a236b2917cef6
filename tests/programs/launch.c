/* usage: launch SOURCE FILE
 *
 * Builds `kernel(float *x)` from a string and from a file with cupj_cuda.h, runs each over the
 * numbers 1 to 4, and prints what they became. */
#include <stdio.h>
#include <stdlib.h>

#include "client/lib/cupj_cuda.h"

#define CHECK(call) check(call, #call)

static void check(CUresult status, const char *call)
{
    if (status == CUDA_SUCCESS)
        return;
    fprintf(stderr, "%s gave error %d\n", call, status);
    exit(EXIT_FAILURE);
}

static void check_built(cupj_result *result)
{
    if (cupj_result_status(result) != CUPJ_OK) {
        fprintf(stderr, "%s\n%s", cupj_result_message(result), cupj_result_log(result));
        exit(EXIT_FAILURE);
    }
    cupj_result_free(result);
}

static void launch(CUmodule module, CUfunction function)
{
    float x[] = {1, 2, 3, 4};
    CUdeviceptr on_device;
    CHECK(cuMemAlloc(&on_device, sizeof x));
    CHECK(cuMemcpyHtoD(on_device, x, sizeof x));
    CHECK(cuLaunchKernel(function, 1, 1, 1, 4, 1, 1, 0, NULL, (void *[]){&on_device}, NULL));
    CHECK(cuMemcpyDtoH(x, on_device, sizeof x));
    CHECK(cuMemFree(on_device));
    CHECK(cuModuleUnload(module));
    printf("%g %g %g %g\n", x[0], x[1], x[2], x[3]);
}

int main(int argc, char **argv)
{
    if (argc != 3) {
        fprintf(stderr, "usage: launch SOURCE FILE\n");
        return EXIT_FAILURE;
    }
    CUdevice device;
    CUcontext context;
    CHECK(cuInit(0));
    CHECK(cuDeviceGet(&device, 0));
    CHECK(cuDevicePrimaryCtxRetain(&context, device));
    CHECK(cuCtxSetCurrent(context));

    cupj_client *client = cupj_client_new(NULL);
    CUmodule module = NULL;
    CUfunction function = NULL;
    cupj_result *result;

    cupj_cuda_function(client, argv[1], "kernel", &module, &function, &result);
    check_built(result);
    launch(module, function);

    cupj_cuda_function_from_file(client, argv[2], "kernel", &module, &function, &result);
    check_built(result);
    launch(module, function);

    cupj_client_free(client);
    return EXIT_SUCCESS;
}
