#!/usr/bin/env bash
# Runs a cluster of one node. tests/harness/kubernetes.py starts this as the first process of new
# namespaces, in a folder for the logs.
set -euo pipefail

address=10.200.0.1
pods=10.201.0.0/24
services=10.202.0.0/24
export KUBECONFIG=$PWD/kubeconfig

start() {
    "$@" >"$1.log" 2>&1 &
}

wait_for() {
    until "$@" >/dev/null 2>&1; do sleep 0.2; done
}

# The node sees only its own cgroups, keeps its files in memory, and cannot tune the host's kernel.
isolate() {
    local hierarchies folder type options setting
    hierarchies=$(findmnt -rn -t cgroup,cgroup2 -o TARGET,FSTYPE,FS-OPTIONS)
    umount --recursive /sys/fs/cgroup
    mount -t tmpfs tmpfs /sys/fs/cgroup
    while read -r folder type options; do
        [[ $folder == /sys/fs/cgroup* ]] || continue
        mkdir -p "$folder"
        mount -t "$type" -o "${options%%,release_agent=*}" "$type" "$folder"
    done <<<"$hierarchies"
    # With cgroup v2, a group that has processes cannot give controllers to those below it.
    if [[ -e /sys/fs/cgroup/cgroup.procs ]]; then
        mkdir /sys/fs/cgroup/init
        echo $$ >/sys/fs/cgroup/init/cgroup.procs
    fi
    for folder in /run /var/lib /var/log; do mount -t tmpfs -o mode=755 tmpfs "$folder"; done
    for folder in /proc/sys/{kernel,vm}; do mount --bind -o ro "$folder" "$folder"; done
    # The kubelet insists on these values, so it is shown files that have them.
    for setting in vm/overcommit_memory=1 kernel/panic=10 kernel/panic_on_oops=1 \
        vm/panic_on_oom=0 kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do
        echo "${setting#*=}" >"/run/${setting//\//.}"
        mount --bind "/run/${setting//\//.}" "/proc/sys/${setting%=*}"
    done
    mount --make-rshared /
    hostname node
}

# Nothing leads out of this network.
make_network() {
    ip link set lo up
    ip link add node up type bridge
    ip address add "$address/32" dev node
    ip route add default dev node
    mkdir /run/cni
    cat >/run/cni/pods.conflist <<EOF
{"cniVersion": "1.0.0", "name": "pods", "plugins": [{"type": "ptp",
 "ipam": {"type": "host-local", "subnet": "$pods", "routes": [{"dst": "0.0.0.0/0"}]}}]}
EOF
}

start_control_plane() {
    local token
    token=$(openssl rand -hex 16)
    echo "$token,admin,admin,system:masters" >tokens
    openssl genrsa -out accounts.key
    start etcd --data-dir /var/lib/etcd
    start kube-apiserver --etcd-servers http://127.0.0.1:2379 --cert-dir "$PWD" \
        --advertise-address "$address" --service-cluster-ip-range "$services" \
        --token-auth-file tokens --authorization-mode RBAC --service-account-issuer https://node \
        --service-account-key-file accounts.key --service-account-signing-key-file accounts.key \
        --kubelet-preferred-address-types InternalIP
    kubectl config set-cluster test --server "https://$address:6443" --certificate-authority apiserver.crt
    kubectl config set-credentials admin --token "$token"
    kubectl config set-context test --cluster test --user admin
    kubectl config use-context test
    wait_for kubectl get --raw /readyz
    start kube-controller-manager --kubeconfig kubeconfig --leader-elect=false --root-ca-file apiserver.crt \
        --flex-volume-plugin-dir /var/lib/volume-plugins
    start kube-scheduler --kubeconfig kubeconfig --leader-elect=false
}

start_runtime() {
    cat >containerd.toml <<EOF
version = 2
disabled_plugins = ["io.containerd.internal.v1.opt"]
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "pause:test"
restrict_oom_score_adj = true
disable_apparmor = true
cni = {bin_dir = "$(dirname "$(command -v cnitool)")/../lib/cni", conf_dir = "/run/cni"}
EOF
    start containerd --config containerd.toml
    wait_for ctr version
}

start_node() {
    cat >kubelet.yaml <<EOF
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
authentication: {anonymous: {enabled: true}, webhook: {enabled: false}}
authorization: {mode: AlwaysAllow}
clusterDNS: [$address]
clusterDomain: cluster.local
resolvConf: ""
failSwapOn: false
makeIPTablesUtilChains: false
evictionHard: {memory.available: 100Mi}
volumePluginDir: /var/lib/volume-plugins
EOF
    cat >Corefile <<EOF
cluster.local {
    kubernetes {
        kubeconfig kubeconfig test
    }
}
EOF
    start kubelet --config kubelet.yaml --kubeconfig kubeconfig --node-ip "$address"
    start kube-proxy --kubeconfig kubeconfig --proxy-mode nftables --conntrack-max-per-core 0 \
        --oom-score-adj 0
    start coredns
    wait_for kubectl wait node/node --for condition=Ready
}

isolate
make_network
start_runtime
start_control_plane
start_node
touch ready
wait
