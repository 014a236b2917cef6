# shellcheck shell=bash disable=SC2154
# Part of ./dev: the demo. It has a daemon of its own, so that its first compiles are always misses.

build_programs() {
    need_packages "${BUILD_PACKAGES[@]}"
    configure "$@"
    cmake --build "$build" --target programs
}

# The output goes to a log, which is shown only if a step fails.
build_quietly() {
    log=$build/demo.log
    mkdir -p "$build"
    echo "Installing what is missing, and building. The log is $(shown "$log")."
    exec 3>&2
    trap 'cat "$log" >&3' EXIT
    build_programs "$@" &>"$log"
    trap - EXIT
    exec 3>&-
}

# A path as the user would type it in the checkout.
shown() {
    echo "${1#"$PWD"/}"
}

start_daemon() {
    scratch=$(mktemp -d)
    export CUPJ_SOCKET=$scratch/socket
    "$build/bin/cupjd" --socket "$CUPJ_SOCKET" --toolkit "$toolkit" 2>"$scratch/log" &
    daemon=$!
    trap 'kill "$daemon" 2>/dev/null; wait; rm -rf "$scratch"' EXIT
    until "$client" stats &>/dev/null; do
        kill -0 "$daemon" 2>/dev/null || { cat "$scratch/log" >&2 && exit 1; }
        sleep 0.05
    done
    # This waits for the toolkit to load, which is no part of a build's time.
    "$client" build - --arch sm_90 --json <<<'__global__ void ready() {}' >/dev/null
}

# timed_build TITLE: builds the demo's kernel, and says where it came from and how long it took.
timed_build() {
    local start=${EPOCHREALTIME//[.,]/} reply
    reply=$("$client" build "$scratch/saxpy.cu" --arch sm_90 -o "$scratch/saxpy.cubin" --json)
    local microseconds=$((${EPOCHREALTIME//[.,]/} - start)) tier=miss
    [[ $reply =~ \"cache\":\"([a-z]+)\" ]]
    [[ ${BASH_REMATCH[1]} == miss ]] || tier="hit (${BASH_REMATCH[1]})"
    printf '%-13s %-13s %4d.%d ms\n' "$1" "$tier" \
        $((microseconds / 1000)) $((microseconds % 1000 / 100))
}

run_demo() {
    local client=$build/bin/cupj-client example=client/examples/nvrtc_program.py
    build_quietly "$@"
    start_daemon
    cat >"$scratch/saxpy.cu" <<'END'
extern "C" __global__ void saxpy(int n, float a, const float *x, float *y)
{
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n)
        y[i] = a * x[i] + y[i];
}
END
    printf '\nOne kernel, built twice. The daemon compiles it once.\n'
    echo '$ cupj-client build saxpy.cu --arch sm_90'
    timed_build "first build"
    timed_build "second build"

    printf '\nAn unchanged NVRTC program, run twice. The second run compiles nothing.\n'
    for _ in 1 2; do
        echo "\$ cupj-client run --summary -- python3 $example"
        "$client" run --summary -- python3 "$example" 2>&1
    done

    printf '\nNext, run a program of your own that uses CuPy, PyTorch or NVRTC:\n'
    echo "    $(shown "$client") run --summary -- python3 your_program.py"
    echo "To install cupj, see docs/install.md."
}
