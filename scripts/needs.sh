# shellcheck shell=bash disable=SC2034
# Part of ./dev: what its commands need, and how each thing is installed if it is missing.

LIBRARY_PACKAGES=(libuv1-dev libcjson-dev libssl-dev liblz4-dev libsqlite3-dev
    libseccomp-dev libsystemd-dev libhiredis-dev libxxhash-dev)
BUILD_PACKAGES=(build-essential cmake ninja-build pkg-config go-md2man python3-venv
    "${LIBRARY_PACKAGES[@]}")
DEB_PACKAGES=(dpkg-dev file)
RPM_PACKAGES=(rpm)
CROSS_PACKAGES=(gcc-aarch64-linux-gnu libc6-dev-arm64-cross)
TEST_PACKAGES=(libcmocka-dev socat openssl git systemd default-jdk-headless man-db libjemalloc2
    musl-tools squashfs-tools ccache python3-dev "${DEB_PACKAGES[@]}")
PACKAGE_TEST_PACKAGES=(bubblewrap cpio git openssl)
SERVICE_TEST_PACKAGES=(debootstrap systemd-container git)
LINT_PACKAGES=(git clang-format clang-tidy shellcheck)
FUZZ_PACKAGES=(clang libclang-rt-dev)

TEST_TOOLS=(pytest==9.2.0 pytest-xdist==3.9.0 pytest-timeout==2.4.0 cuda-bindings==13.0.3)
LINT_TOOLS=(ruff==0.17.8 mypy==2.5.0)
BUNDLING_TOOLS=(patchelf==0.19.3.0)
WHEEL_TOOLS=(scikit-build-core==1.2.1 auditwheel==6.8.2 "${BUNDLING_TOOLS[@]}")
# The conda package that tests/packages builds the daemon against.
OLDEST_LIBUV=libuv=1.42
# The one with the oldest C library that it starts a job's child on.
OLDEST_GLIBC=sysroot_linux-64=2.17

RUNTIME_WHEELS=(nvidia-cuda-runtime==13.0.96 nvidia-cuda-cccl==13.0.85 nvidia-cuda-crt==13.0.88)
CUDA13_WHEELS=(nvidia-cuda-nvrtc==13.0.88 nvidia-nvjitlink==13.0.88 nvidia-curand==10.4.0.35
    nvidia-nvfatbin==13.0.85 "${RUNTIME_WHEELS[@]}")
NVCC_WHEELS=(nvidia-cuda-nvcc==13.0.88 nvidia-nvvm==13.0.88 "${RUNTIME_WHEELS[@]}")
# Each minor release of nvcc that can be fetched. Those of CUDA 12 come from conda-forge, since its
# wheels have only a ptxas. The others have the versions of the compiler, the runtime and CCCL.
NVCC_RELEASES=(
    nvcc-12.{0,1,2,4,6,8,9}
    "nvcc-13.0 13.0.88 13.0.96 13.0.85"
    "nvcc-13.1 13.1.115 13.1.80 13.1.115"
    "nvcc-13.2 13.2.86 13.2.86 13.2.86"
    "nvcc-13.3 13.3.73 13.3.29 13.3.3.4.1"
    "nvcc-13.4 13.4.92 13.4.92 13.3.4.3.1"
    "nvcc-13.5 13.5.37 13.5.37 13.3.5.0.6"
)
# The tests run this one beside the toolkit's own.
OTHER_NVCC="nvcc-13.5"

# Those on which cupj holds the preprocessor. They come from conda-forge.
GCC_RELEASES=(gcc-{8..15})

# Each minor release of CUDA, with the versions of its wheels. There was no 12.7.
RELEASE_PARTS_12=(cuda-nvrtc-cu12 nvjitlink-cu12 cuda-runtime-cu12 cuda-cccl-cu12 cuda-nvcc-cu12
    nvfatbin-cu12)
RELEASE_PARTS_13=(cuda-nvrtc nvjitlink cuda-runtime cuda-cccl cuda-crt nvfatbin)
RELEASES=(
    "12.0 12.0.140 12.0.140 12.0.146 12.0.140 12.0.140"
    "12.1 12.1.105 12.1.105 12.1.105 12.1.109 12.1.105"
    "12.2 12.2.140 12.2.140 12.2.140 12.2.140 12.2.140"
    "12.3 12.3.107 12.3.101 12.3.101 12.3.101.post1 12.3.107"
    "12.4 12.4.127 12.4.127 12.4.127 12.4.127.post1 12.4.131 12.4.127"
    "12.5 12.5.82 12.5.82 12.5.82 12.5.39.post1 12.5.82 12.5.82"
    "12.6 12.6.85 12.6.85 12.6.77 12.6.77 12.6.85 12.6.77"
    "12.8 12.8.93 12.8.93 12.8.90 12.8.90 12.8.93 12.8.90"
    "12.9 12.9.86 12.9.86 12.9.79 12.9.27 12.9.86 12.9.82"
    "13.0 13.0.88 13.0.88 13.0.96 13.0.85 13.0.88 13.0.85"
    "13.1 13.1.115 13.1.115 13.1.80 13.1.115 13.1.115 13.1.115"
    "13.2 13.2.86 13.2.86 13.2.86 13.2.86 13.2.86 13.2.86"
    "13.3 13.3.33 13.3.33 13.3.29 13.3.3.4.1 13.3.73 13.3.29"
    "13.4 13.4.92 13.4.92 13.4.92 13.3.4.3.1 13.4.92 13.4.92"
    "13.5 13.5.79 13.5.79 13.5.76 13.3.5.0.6 13.5.79 13.5.76"
)
# Those that tests ask for by name.
TEST_RELEASES=(12.0 12.1 12.8 12.9 13.0 13.5)

# JAX 0.11 needs Python 3.12, which Debian 12 lacks.
FRAMEWORK_WHEELS=(torch==2.16.0 triton==3.9.0 jax==0.10.2 jaxlib==0.10.2)
EARLIER_FRAMEWORK_WHEELS=(torch==2.15.0 triton==3.8.0 jax==0.10.1 jaxlib==0.10.1)
UNTESTED_FRAMEWORK_WHEELS=(jax==0.9.2 jaxlib==0.9.2)
# Each release that client/python/_cupj/releases.py names, with its wheels.
FRAMEWORK_RELEASES=(
    "triton-3.6 triton==3.6.0"
    "triton-3.7 triton==3.7.1"
    "triton-3.8 triton==3.8.0"
    "triton-3.9 triton==3.9.0"
    "torch-2.11 torch==2.11.0 triton==3.6.0"
    "torch-2.12 torch==2.12.1 triton==3.7.1"
    "torch-2.13 torch==2.13.0 triton==3.7.1"
    "torch-2.14 torch==2.14.1 triton==3.8.0"
    "torch-2.15 torch==2.15.0 triton==3.9.0"
    "torch-2.16 torch==2.16.0 triton==3.9.0"
    "jax-0.10 jax==0.10.2"
    "jax-0.11 jax==0.11.2"
    "jax-0.12 jax==0.12.2"
)
# For the benchmark: packages that start nvcc or ptxas, and what they import besides PyTorch. The
# first is DeepGEMM as SGLang publishes it.
NVCC_USER_WHEELS=(sgl-deep-gemm==0.1.5 flashinfer-python==0.7.8 tilelang==0.1.16 cuda-tile==1.9.0
    nvidia-{cuda-tileiras,cuda-nvcc,nvvm}"==13.5.37" nvidia-nvjitlink==13.5.79
    apache-tvm-ffi==0.1.12 z3-solver==4.15.4.0 torch-c-dlpack-ext certifi charset-normalizer click
    cloudpickle einops idna nvidia-ml-py packaging portalocker psutil requests tabulate tqdm urllib3)
JAX_PYTHON=(python=3.13 pip)

deps=$PWD/.deps
venv=$deps/venv

say() {
    printf '\n==> %s\n' "$*" >&2
}

as_root() {
    if ((EUID == 0)); then "$@"; else sudo "$@"; fi
}

need_packages() {
    if ! command -v apt-get >/dev/null; then
        say "There is no apt here. Install your system's equivalents of: $*"
        return
    fi
    local package missing=()
    for package; do
        [[ $(dpkg-query -W -f '${db:Status-Status}\n' "$package" 2>/dev/null) == installed* ]] ||
            missing+=("$package")
    done
    ((${#missing[@]})) || return 0
    say "Installing ${missing[*]}"
    as_root apt-get update -qq
    as_root env DEBIAN_FRONTEND=noninteractive \
        apt-get install -y -qq --no-install-recommends "${missing[@]}"
}

# need_program NAME PACKAGE: unpacks one program into .deps/bin, as installing would start its server.
need_program() {
    if command -v "$1" "$deps/bin/$1" >/dev/null || ! command -v apt-get >/dev/null; then return; fi
    say "Fetching $1"
    local scratch
    scratch=$(mktemp -d)
    as_root apt-get update -qq
    (cd "$scratch" && apt-get download -qq "$2" && dpkg-deb --extract ./*.deb .)
    install -D "$scratch/usr/bin/$1" "$deps/bin/$1"
    rm -rf "$scratch"
}

# Debian's redis-server is redis-check-rdb under another name, and its package would start a server.
need_store() {
    command -v redis-server valkey-server >/dev/null && return
    need_packages redis-tools
    mkdir -p "$deps/bin"
    ln -sf /usr/bin/redis-check-rdb "$deps/bin/redis-server"
}

pip_run() {
    if [[ ! -x $venv/bin/pip ]]; then
        need_packages python3-venv
        python3 -m venv "$venv"
    fi
    "$venv/bin/pip" --quiet --disable-pip-version-check "$@"
}

pip_install() {
    pip_run install "$@"
}

# need_wheels FOLDER WHEEL...: unpacks the wheels into .deps/FOLDER, unless they are there.
need_wheels() {
    local folder=$deps/$1
    shift
    [[ $(cat "$folder/wheels.txt" 2>/dev/null) != "$*" ]] || return 0
    say "Fetching $*"
    rm -rf "$folder"
    pip_install --no-deps --no-compile --target "$folder" "$@"
    echo "$*" >"$folder/wheels.txt"
}

# need_release X.Y: unpacks that release's wheels into .deps/releases/X.Y.
need_release() {
    local row versions parts=("${RELEASE_PARTS_13[@]}") wheels=() i
    [[ $1 != 12.* ]] || parts=("${RELEASE_PARTS_12[@]}")
    for row in "${RELEASES[@]}"; do
        [[ ${row%% *} == "$1" ]] || continue
        read -ra versions <<<"${row#* }"
        for i in "${!versions[@]}"; do wheels+=("nvidia-${parts[i]}==${versions[i]}"); done
        need_wheels "releases/$1" "${wheels[@]}"
        return
    done
    echo "./dev: '$1' is none of the releases ${RELEASES[*]%% *}" >&2
    exit 2
}

# need_nvcc_release NAME: sets $nvcc, for a row of NVCC_RELEASES.
need_nvcc_release() {
    local row name compiler runtime cccl
    for row in "${NVCC_RELEASES[@]}"; do
        read -r name compiler runtime cccl <<<"$row"
        if [[ $name == "$1" && $compiler ]]; then
            need_wheels "compilers/$1" nvidia-{cuda-nvcc,nvvm,cuda-crt}=="$compiler" \
                "nvidia-cuda-runtime==$runtime" "nvidia-cuda-cccl==$cccl"
            nvcc=$deps/compilers/$1/nvidia/cu13/bin/nvcc
            return
        elif [[ $name == "$1" ]]; then
            need_conda "$(realpath -m "$deps/compilers/$1")" "cuda-nvcc-impl=${1#nvcc-}"
            nvcc=$deps/compilers/$1/bin/nvcc
            return
        fi
    done
    echo "./dev: '$1' is none of the releases ${NVCC_RELEASES[*]%% *}" >&2
    exit 2
}

need_frameworks() {
    local folder=$deps/frameworks
    [[ $(cat "$folder/wheels.txt" 2>/dev/null) != "${FRAMEWORK_WHEELS[*]}" ]] || return 0
    say "Fetching ${FRAMEWORK_WHEELS[*]}"
    need_packages python3-dev
    venv=$folder pip_install --no-compile "${FRAMEWORK_WHEELS[@]}"
    echo "${FRAMEWORK_WHEELS[*]}" >"$folder/wheels.txt"
}

# need_overlay NAME WHEEL...: wheels that $PYTHONPATH can put before those of need_frameworks.
# PyTorch looks for NVIDIA's libraries beside itself.
need_overlay() {
    need_wheels "overlays/$1" "${@:2}"
    ln -sfn "$deps"/frameworks/lib/python3*/site-packages/nvidia "$deps/overlays/$1/nvidia"
}

# need_framework_release NAME: sets $python and $overlay, for a row of FRAMEWORK_RELEASES.
need_framework_release() {
    local row wheels
    for row in "${FRAMEWORK_RELEASES[@]}"; do
        [[ ${row%% *} == "$1" ]] || continue
        read -ra wheels <<<"${row#* }"
        python=$deps/frameworks/bin/python overlay=$deps/overlays/$1
        if [[ $1 == jax-* ]]; then
            need_conda "$(realpath -m "$deps/conda/jax")" "${JAX_PYTHON[@]}"
            venv=$deps/conda/jax pip_install "${wheels[@]}"
            python=$deps/conda/jax/bin/python overlay=
        else
            need_overlay "$1" "${wheels[@]}"
        fi
        return
    done
    echo "./dev: '$1' is none of the releases ${FRAMEWORK_RELEASES[*]%% *}" >&2
    exit 2
}

# Sets $toolkit: the installed CUDA Toolkit, or else NVIDIA's wheels.
need_toolkit() {
    toolkit=${CUDA_HOME:-${CUDA_PATH:-/usr/local/cuda}}
    compgen -G "$toolkit/lib*/libnvrtc.so.1[2-9]" >/dev/null && return
    need_wheels cuda13 "${CUDA13_WHEELS[@]}"
    toolkit=$deps/cuda13/nvidia/cu13
}

need_nvcc() {
    [[ -x $toolkit/bin/nvcc ]] || need_wheels nvcc "${NVCC_WHEELS[@]}"
}
