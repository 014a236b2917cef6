apiVersion: v2
name: cupj
description: Compiles each CUDA kernel once for all of a cluster's pods
version: 0.7.0
appVersion: 0.7.0
# The daemon in a pod is a sidecar container.
kubeVersion: ">=1.29.0-0"
