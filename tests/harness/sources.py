"""CUDA sources that several topics use. Unless a name says otherwise, the kernel is `kernel`."""

import itertools

_serial_numbers = itertools.count(1_000_000)


def source(text, *options, name="kernel.cu", **fields):
    """A CUDA input of a build request."""
    return {"type": "cuda", "name": name, "data": text, "options": list(options), **fields}


def kernel(body, before=""):
    return f'{before}\nextern "C" __global__ void kernel(float *x) {{ {body} }}\n'


def new_kernel():
    """A source that no daemon has seen."""
    return kernel(f"*x = {next(_serial_numbers)};")


def stored_number(ptx):
    """The number that a `storing()` kernel stores."""
    [number] = [line.split()[-1] for line in ptx.splitlines() if "// stores " in line]
    return int(number)


def storing(expression, before=""):
    """A kernel whose PTX shows the value of a constant expression."""
    return kernel(f'asm volatile("// stores %0\\n" :: "n"((int)({expression})));', before)


SIMPLE = kernel("x[threadIdx.x] *= 2;")
BROKEN = kernel("*x = undeclared_name;")

# Enough text for a header to be worth precompiling.
BULK = "".join(f"inline __device__ int bulk_{n}(int x) {{ return x + {n}; }}\n" for n in range(900))

EMPTY_PTX = ".version 8.0\n.target sm_90\n.address_size 64\n"


def ptx_holding(number):
    """Its cubin `holds()` the number."""
    return f"{EMPTY_PTX}.visible .entry number_{number}_() {{ ret; }}\n"


def holds(cubin, number):
    return b".text.number_%d_\0" % number in cubin


CALLER = kernel("*x = twice(*x);", before='extern "C" __device__ float twice(float);')
CALLEE = 'extern "C" __device__ float twice(float x) { return 2 * x; }\n'

# It takes more than 64 registers, unless it is told not to.
HUNGRY = kernel("""
    float kept[80];
    #pragma unroll
    for (int i = 0; i < 80; i++)
        kept[i] = ((volatile float *)x)[i];
    #pragma unroll
    for (int i = 0; i < 80; i++)
        ((volatile float *)x)[i] = kept[79 - i];
""")

# 1024 bytes of shared memory, 256 of local and 64 of constant.
RESOURCEFUL = kernel(
    """
    __shared__ float staged[256];
    volatile float indexed[64];
    staged[threadIdx.x] = *x;
    indexed[threadIdx.y] = weights[threadIdx.z];
    __syncthreads();
    *x = staged[threadIdx.y] + indexed[threadIdx.x];
    """,
    before="__constant__ float weights[16];",
)

PARENT_AND_CHILD = """
__global__ void child(float *x, int parent)
{
    x[parent * 8 + threadIdx.x] = parent + 0.1f * threadIdx.x;
}

extern "C" __global__ void kernel(float *x)
{
    child<<<1, 8>>>(x, threadIdx.x);
}
"""

# Sums 128 numbers into the first.
CUB_REDUCTION = kernel(
    """
    using Reduce = cub::BlockReduce<float, 128>;
    __shared__ Reduce::TempStorage storage;
    float sum = Reduce(storage).Sum(x[threadIdx.x]);
    if (threadIdx.x == 0)
        x[0] = sum;
    """,
    before="#include <cub/block/block_reduce.cuh>",
)


# CHECK() has the form of assert() in C++ from glibc 2.38.
CHECK = r"""namespace checks {
inline __attribute__((device)) void __assert_fail(const char *text, const char *file, unsigned) {
    asm volatile("st.u64 [%0], %1;" :: "l"(text), "l"(file));
} }
#define CHECK(x) (x ? void() : checks::__assert_fail("\"", __builtin_FILE(), __builtin_LINE()))
"""
