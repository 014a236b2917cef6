#include "tests/bench/kernels.h"

#include "tests/bench/system.h"

const struct kernel kernel_small = {
    .name = "small.cu",
    .includes = "",
    .code = "__global__ void saxpy(int n, float a, const float *x, float *y) {\n"
            "    int i = blockIdx.x * blockDim.x + threadIdx.x;\n"
            "    if (i < n) y[i] = a * x[i] + y[i] + variant;\n"
            "}\n",
    .repeats = 7,
};

const struct kernel kernel_fp16 = {
    .name = "fp16.cu",
    .includes = "#include <cuda_fp16.h>\n"
                "#include <cuda_bf16.h>\n"
                "#include <cuda_fp8.h>\n",
    .code = "__global__ void blend(const __half *x, const __nv_bfloat16 *y, __nv_fp8_e4m3 *z) {\n"
            "    int i = blockIdx.x * blockDim.x + threadIdx.x;\n"
            "    z[i] = __nv_fp8_e4m3(__half2float(x[i]) * variant + __bfloat162float(y[i]));\n"
            "}\n",
    .repeats = 5,
};

#define CUB_INCLUDES                                                                               \
    "#include <cub/block/block_load.cuh>\n"                                                        \
    "#include <cub/block/block_reduce.cuh>\n"                                                      \
    "#include <cub/block/block_scan.cuh>\n"

static const char cub_code[] =
    "__global__ void sum(const int *in, int *out) {\n"
    "    using Reduce = cub::BlockReduce<int, 128>;\n"
    "    __shared__ Reduce::TempStorage storage;\n"
    "    int total = Reduce(storage).Sum(in[blockIdx.x * 128 + threadIdx.x]);\n"
    "    if (threadIdx.x == 0) out[blockIdx.x] = total + variant;\n"
    "}\n";

const struct kernel kernel_cub = {"cub.cu", CUB_INCLUDES, cub_code, 1};
const struct kernel kernel_cub_typedef = {"cub.cu", "typedef float real;\n" CUB_INCLUDES, cub_code,
                                          1};
const struct kernel kernel_cub_warning = {
    "cub.cu", "#include \"" WARNING_HEADER "\"\n" CUB_INCLUDES, cub_code, 1};

/* Not thrust/complex.h: it wants the host's <cmath>, which NVRTC alone does not have. */
const struct kernel kernel_thrust = {
    .name = "thrust.cu",
    .includes = "#include <thrust/iterator/zip_iterator.h>\n"
                "#include <thrust/tuple.h>\n",
    .code = "__global__ void multiply(float *x, float *y) {\n"
            "    auto pair = thrust::make_zip_iterator(thrust::make_tuple(x, y))[threadIdx.x];\n"
            "    x[threadIdx.x] = thrust::get<0>(pair) * thrust::get<1>(pair) + variant;\n"
            "}\n",
    .repeats = 1,
};

const struct kernel kernel_groups = {
    .name = "groups.cu",
    .includes = "#include <cooperative_groups.h>\n"
                "#include <cooperative_groups/reduce.h>\n",
    .code = "namespace cg = cooperative_groups;\n"
            "__global__ void sum(int *x) {\n"
            "    auto warp = cg::tiled_partition<32>(cg::this_thread_block());\n"
            "    x[threadIdx.x] = cg::reduce(warp, x[threadIdx.x], cg::plus<int>()) + variant;\n"
            "}\n",
    .repeats = 1,
};

const struct kernel kernel_curand = {
    .name = "curand.cu",
    .includes = "#include <curand_kernel.h>\n",
    .code = "__global__ void noise(float *x) {\n"
            "    curandStatePhilox4_32_10_t state;\n"
            "    curand_init(variant, threadIdx.x, 0, &state);\n"
            "    x[threadIdx.x] = curand_normal(&state);\n"
            "}\n",
    .repeats = 1,
};

const struct kernel kernel_bulky = {
    .name = "bulky.cu",
    .includes = "",
    .code = "__device__ unsigned long long table[32768] = {variant};\n"
            "__global__ void look_up(unsigned long long *x) { *x = table[*x]; }\n",
    .repeats = 1,
};

char *kernel_source(const struct kernel *kernel, const char *first_line, const char *variant)
{
    return format_text("%s%sconstexpr int variant = %s;\n%s", first_line, kernel->includes, variant,
                       kernel->code);
}
