# shellcheck shell=bash disable=SC2154
# Part of ./dev: tests the Helm chart and the image in a cluster of one node.

CLUSTER_CONDA=(kubernetes-{server,node,client}"=1.34" kubernetes-helm=4 etcd coredns cni-plugins runc)
CLUSTER_PACKAGES=(buildah debootstrap iproute2 nftables openssl)

run_kubernetes() {
    make_portable_packages
    need_packages "${CLUSTER_PACKAGES[@]}"
    local program
    for program in containerd containerd-shim-runc-v2 ctr; do need_program "$program" containerd; done
    need_conda "$(realpath -m "$deps/conda/kubernetes")" "${CLUSTER_CONDA[@]}"
    need_conda "$(realpath -m "$deps/conda/valkey")" valkey-server=9
    need_wheels nvcc "${NVCC_WHEELS[@]}"
    [[ -d $deps/nvrtc-wheel ]] ||
        pip_run download --no-deps --dest "$deps/nvrtc-wheel" "${CUDA13_WHEELS[0]}"
    run_suite tests/kubernetes "$@"
}
