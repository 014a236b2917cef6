"""Has a real package compile for sm_90a, and prints the seconds of that alone. It needs no GPU.

    nvcc_users.py deepgemm | tilelang | cutile | extension | flashinfer MODULE...
    nvcc_users.py shapes COUNT deepgemm | tilelang | cub | prefill | unrelated

Each keeps its files under $HOME. $NVCC is the nvcc to run.
"""

import importlib.util
import io
import os
import re
import secrets
import subprocess
import sys
import tempfile
import time
from pathlib import Path

NVCC = os.environ["NVCC"]
seconds = []


def timed(function):
    def run(*arguments, **keywords):
        start = time.perf_counter()
        result = function(*arguments, **keywords)
        seconds.append(time.perf_counter() - start)
        return result

    return run


GEMM = """#include <deep_gemm/impls/sm90_fp8_gemm_1d2d.cuh>
using namespace deep_gemm;
static void __instantiate_kernel() {
    auto ptr = reinterpret_cast<void*>(&sm90_fp8_gemm_1d2d_impl<
        cute::UMMA::Major::K, 0, COLUMNS, 7168, 1, 128, 128, 128, 128, 128, 128, 5, 128, 256, 1, false,
        132, GemmType::Normal, cutlass::bfloat16_t, epilogue::transform::EpilogueIdentity>);
};
"""


def deepgemm(shape=0):
    """DeepGEMM cannot start without a GPU. This has its headers, folders and command line."""
    include = Path(importlib.util.find_spec("deep_gemm").origin).with_name("include")
    name = "-".join([str(os.getpid()), *(secrets.token_hex(4) for _ in range(3))])
    folder = Path.home() / ".deep_gemm/tmp" / name
    folder.mkdir(parents=True)
    (folder / "kernel.cu").write_text(GEMM.replace("COLUMNS", str(4096 + 128 * shape)))
    options = """-std=c++20 --diag-suppress=39,161,174,177,186,940 --gpu-architecture=sm_90a -O3
        --ptxas-options=--register-usage-level=10 --expt-relaxed-constexpr --expt-extended-lambda
        --compiler-options=-fPIC,-O3,-fconcepts,-Wno-deprecated-declarations,-Wno-abi"""
    files = folder / "kernel.cu", "-cubin", "-o", folder / "kernel.cubin", f"-I{include}"
    timed(subprocess.check_call)([NVCC, *files, *options.split()], cwd=folder.parent)


def tilelang(shape=0):
    import tilelang
    import tilelang.contrib.nvcc as driver
    import tilelang.language as tl

    matrix = tl.Tensor((1024 + 128 * shape,) * 2, "float16")

    @tl.prim_func
    def product(left: matrix, right: matrix, out: matrix):
        with tl.Kernel(8 + shape, 8 + shape, threads=128) as (column, row):
            a, b = tl.alloc_shared((128, 32), "float16"), tl.alloc_shared((32, 128), "float16")
            sums = tl.alloc_fragment((128, 128), "float32")
            tl.clear(sums)
            for k in tl.Pipelined(32 + 4 * shape, num_stages=3):
                tl.copy(left[row * 128, k * 32], a)
                tl.copy(right[k * 32, column * 128], b)
                tl.gemm(a, b, sums)
            tl.copy(sums, out[row * 128, column * 128])

    driver.get_nvcc_compiler = lambda: NVCC
    driver.compile_cuda = timed(driver.compile_cuda)
    tilelang.compile(product, target=tilelang.tvm.target.Target({"kind": "cuda", "arch": "sm_90a"}))


def cutile():
    import cuda.tile as ct
    from cuda.tile import compilation

    @ct.kernel
    def product(left, right, out):
        sums = ct.zeros((64, 64), ct.float32)
        for k in range(ct.num_tiles(left, 1, (64, 32))):
            a, b = ct.load(left, (ct.bid(0), k), (64, 32)), ct.load(right, (k, ct.bid(1)), (32, 64))
            sums = ct.mma(a, b, sums)
        ct.store(out, (ct.bid(0), ct.bid(1)), sums.astype(ct.float16))

    layout = {"stride_lower_bound_incl": 0, "alias_groups": (), "may_alias_internally": False}
    matrix = compilation.ArrayConstraint(ct.float16, 2, index_dtype=ct.int32, **layout)
    convention = compilation.CallingConvention.cutile_python_v1()
    signatures = [compilation.KernelSignature([matrix] * 3, convention)]
    export = timed(compilation.export_kernel)
    export(product, signatures, io.BytesIO(), gpu_code="sm_90", output_format="cubin")


def flashinfer(*modules):
    os.environ |= {"FLASHINFER_CUDA_ARCH_LIST": "9.0a", "FLASHINFER_NVCC": NVCC}
    from flashinfer.jit import activation, attention, fp8_quantization, page
    from torch import float16 as half

    specs = {
        "silu": lambda: activation.gen_act_and_mul_module("silu"),
        "page": page.gen_page_module,
        "decode": lambda: attention.gen_single_decode_module(*[half] * 3, 128, 128, 0, False, False),
        "mxfp8": fp8_quantization.gen_mxfp8_quantization_sm100_module,  # it has C++ files too
    }
    for module in modules:
        timed(specs[module]().build)()


def prefill(shape):
    """One of the kernels of a module."""
    os.environ |= {"FLASHINFER_CUDA_ARCH_LIST": "9.0a", "FLASHINFER_NVCC": NVCC}
    import torch
    from flashinfer.jit.attention import gen_single_prefill_module

    types = [(torch.float16, torch.bfloat16)[shape & 1]] * 3
    spec = gen_single_prefill_module("fa2", *types, 128, 128, 0, shape & 2 > 0, shape > 3, False)
    spec.write_ninja()
    [target] = re.findall(r"build (\S+mask_0\S*\.o):", spec.ninja_path.read_text())
    subprocess.check_call(["ninja", "--quiet", "-C", spec.ninja_path.parent, target])


def compile_alone(text, *options):
    folder = Path(tempfile.mkdtemp(dir=Path.home()))
    (folder / "kernel.cu").write_text(text)
    subprocess.check_call([NVCC, *options, "-arch=sm_90", folder / "kernel.cu", "-o", folder / "out"])


SUMS = """#include <cub/cub.cuh>
__global__ void sums(float *x) {
    using Reduce = cub::BlockReduce<float, THREADS>;
    __shared__ Reduce::TempStorage room;
    x[blockIdx.x] = Reduce(room).Sum(x[threadIdx.x]);
}
void launch(float *x) { sums<<<1, THREADS>>>(x); }
"""


def cub(shape):
    compile_alone(SUMS.replace("THREADS", str(32 + 32 * shape)), "-c")


def unrelated(shape):
    """Its headers do not recur."""
    compile_alone(f"#define THREADS {32 + 32 * shape}\n{SUMS}", "-cubin")


def shapes(count, case):
    for shape in range(int(count)):
        globals()[case](shape)


SCALE = """
__global__ void scale(float *x) { x[threadIdx.x] *= 2; }
void twice(torch::Tensor x) {
    TORCH_CHECK(x.is_cuda());
    scale<<<1, x.numel()>>>(x.data_ptr<float>());
}
"""


def extension():
    os.environ |= {"TORCH_CUDA_ARCH_LIST": "9.0a", "PYTORCH_NVCC": NVCC}
    from torch.utils.cpp_extension import load_inline

    timed(load_inline)("scale", "void twice(torch::Tensor x);", SCALE, functions=["twice"])


globals()[sys.argv[1]](*sys.argv[2:])
print(sum(seconds))
