# docs/kubernetes.md is the manual.

# pod: each pod has a daemon of its own. node: a DaemonSet serves all of a node's pods.
mode: pod

# Built from packaging/Containerfile. Required.
image: ""
imagePullSecrets: []  # names of Secrets

# The chart makes a Secret of each name, with a random `secret`. Pods that name the same one share.
tenants: []

# For `cupj-client run`, in every pod.
runFlags: [--summary]

daemon:
  # More flags for cupjd, such as [--cache-size, 20G].
  flags: []
  # For GET /metrics. 0 turns that off.
  metricsPort: 9747
  # NVRTC's compiles run here. cupjd starts a worker for each core and 2Gi of the limits.
  resources:
    requests: {cpu: 500m, memory: 2Gi}
    limits: {cpu: 8, memory: 16Gi}

# Only for mode: node.
node:
  # false if another release runs the daemons, and this one has only pods that use them.
  install: true
  # On the node. Each release that runs daemons needs its own.
  socketFolder: /run/cupj-kubernetes
  # Pods that use cupj go only to these nodes.
  nodeSelector: {kubernetes.io/os: linux}
  tolerations: [{operator: Exists}]
  priorityClassName: ""
  podAnnotations: {}

# The Redis or Valkey through which daemons share.
store:
  enabled: true
  # A Secret with `key` and `password`. The chart makes one if this is empty.
  existingSecret: ""

  # A store of your own, such as rediss://cupj@store:6379. The chart runs a Valkey if this is empty.
  url: ""
  usePassword: true
  caSecret: ""  # a Secret with ca.crt
  certSecret: ""  # a Secret with tls.crt and tls.key

  # The chart's Valkey. Keep maxMemory well under the limit.
  image: valkey/valkey:9
  maxMemory: 2gb
  resources:
    requests: {cpu: 100m, memory: 3Gi}
    limits: {cpu: 2, memory: 3Gi}
  nodeSelector: {}
  tolerations: []
  priorityClassName: ""
  podAnnotations: {}

# Jobs that use cupj, by name. Each has a `tenant`, a PodSpec in `pod`, and perhaps `completions`.
jobs: {}
