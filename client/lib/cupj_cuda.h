/* From source to a kernel in the calling thread's current CUDA context. Link with -lcupj -lcuda.
 *
 *     CUmodule module;
 *     CUfunction saxpy;
 *     if (cupj_cuda_function(client, source, "saxpy<float>", &module, &saxpy, NULL) == CUPJ_OK)
 *         cuLaunchKernel(saxpy, ...);
 *
 * On success the caller unloads the module. On failure the module and the function are untouched.
 * `result` may be NULL; otherwise it is always set, and the caller frees it. */
#ifndef CUPJ_CUDA_H
#define CUPJ_CUDA_H

#include <cuda.h>
#include <stdio.h>

#include "cupj.h"

/* The functions whose names end in an underscore are not for callers. */

/* Replaces the result by the driver's complaint, if it has one. */
static inline cupj_status cupj_cuda_check_(CUresult returned, const char *what,
                                           cupj_result **result)
{
    const char *name = NULL, *text = NULL;
    char message[512];
    if (returned == CUDA_SUCCESS)
        return CUPJ_OK;
    cuGetErrorName(returned, &name);
    cuGetErrorString(returned, &text);
    snprintf(message, sizeof message, "%s: %s (%s)", what, text ? text : "unknown error",
             name ? name : "no name");
    cupj_result_free(*result);
    *result = cupj_result_failure(CUPJ_LOAD_FAILED, message);
    return CUPJ_LOAD_FAILED;
}

static inline cupj_status cupj_cuda_return_(cupj_status status, cupj_result *made,
                                            cupj_result **result)
{
    if (result)
        *result = made;
    else
        cupj_result_free(made);
    return status;
}

/* Before CUDA 13, the plain call names the whole GPU and not the MIG slice that is in use. */
static inline CUresult cupj_cuda_uuid_(CUuuid *uuid, CUdevice device)
{
#if CUDA_VERSION >= 11040 && CUDA_VERSION < 13000
    return cuDeviceGetUuid_v2(uuid, device);
#else
    return cuDeviceGetUuid(uuid, device);
#endif
}

/* Names the current context's GPU by its UUID, since the daemon numbers the devices differently. */
static inline CUresult cupj_cuda_aim_(cupj_request *request)
{
    CUdevice device;
    CUuuid uuid;
    int major, minor;
    char text[48] = "GPU", *end = text + 3;
    CUresult returned = cuCtxGetDevice(&device);
    if (returned == CUDA_SUCCESS)
        returned =
            cuDeviceGetAttribute(&major, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, device);
    if (returned == CUDA_SUCCESS)
        returned =
            cuDeviceGetAttribute(&minor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, device);
    if (returned == CUDA_SUCCESS)
        returned = cupj_cuda_uuid_(&uuid, device);
    if (returned != CUDA_SUCCESS)
        return returned;

    for (int i = 0; i < 16; i++) {
        if (i == 0 || i == 4 || i == 6 || i == 8 || i == 10)
            *end++ = '-';
        end += snprintf(end, 3, "%02x", uuid.bytes[i] & 0xFF);
    }
    cupj_set(request, "device", text);
    snprintf(text, sizeof text, "sm_%d%d", major, minor);
    cupj_set(request, "native", text);
    return CUDA_SUCCESS;
}

/* Loads the first image that suits the GPU. */
static inline CUresult cupj_cuda_load_(const cupj_result *built, CUmodule *module)
{
    CUresult returned = CUDA_ERROR_NO_BINARY_FOR_GPU;
    for (size_t i = 0; i < cupj_image_count(built) && returned != CUDA_SUCCESS; i++) {
        CUmodule loaded;
        returned = cuModuleLoadData(&loaded, cupj_image_data(built, i));
        if (returned == CUDA_SUCCESS)
            *module = loaded;
    }
    return returned;
}

/* Builds the request for the current context's GPU, unless it names architectures of its own, and
 * loads the image. The request is not changed. */
static inline cupj_status cupj_cuda_module(cupj_client *client, const cupj_request *request,
                                           CUmodule *module, cupj_result **result)
{
    cupj_result *made = NULL;
    cupj_request *aimed = cupj_request_copy(request);
    cupj_status status =
        cupj_cuda_check_(cupj_cuda_aim_(aimed), "this thread has no usable CUDA context", &made);
    if (status == CUPJ_OK)
        status = cupj_build(client, aimed, -1, &made);
    if (status == CUPJ_OK)
        status = cupj_cuda_check_(cupj_cuda_load_(made, module), "cannot load the image", &made);
    cupj_request_free(aimed);
    return cupj_cuda_return_(status, made, result);
}

/* Takes the request, whose last input is the kernel's source. */
static inline cupj_status cupj_cuda_kernel_(cupj_client *client, cupj_request *request,
                                            const char *kernel, CUmodule *module,
                                            CUfunction *function, cupj_result **result)
{
    cupj_result *made = NULL;
    CUmodule loaded = NULL;
    CUfunction found = NULL;
    cupj_add_name(request, kernel);
    cupj_status status = cupj_cuda_module(client, request, &loaded, &made);
    cupj_request_free(request);
    if (status != CUPJ_OK)
        return cupj_cuda_return_(status, made, result);

    const char *lowered = cupj_result_lowered_name(made, kernel);
    status = cupj_cuda_check_(cuModuleGetFunction(&found, loaded, lowered ? lowered : kernel),
                              kernel, &made);
    if (status == CUPJ_OK) {
        *module = loaded;
        *function = found;
    } else {
        cuModuleUnload(loaded);
    }
    return cupj_cuda_return_(status, made, result);
}

/* `kernel` is written as in the source: "scale", "blas::scale" or "scale<float, 4>". */
static inline cupj_status cupj_cuda_function(cupj_client *client, const char *source,
                                             const char *kernel, CUmodule *module,
                                             CUfunction *function, cupj_result **result)
{
    cupj_request *request = cupj_request_new();
    cupj_add_source(request, NULL, source);
    return cupj_cuda_kernel_(client, request, kernel, module, function, result);
}

/* Likewise, for a file of CUDA source. */
static inline cupj_status cupj_cuda_function_from_file(cupj_client *client, const char *path,
                                                       const char *kernel, CUmodule *module,
                                                       CUfunction *function, cupj_result **result)
{
    cupj_request *request = cupj_request_new();
    cupj_add_file(request, path);
    return cupj_cuda_kernel_(client, request, kernel, module, function, result);
}

#endif
