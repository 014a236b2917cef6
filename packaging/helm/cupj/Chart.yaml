apiVersion: v2
name: cupj
description: Compiles each CUDA kernel once for all of a cluster's pods
version: 0.7.0
appVersion: 0.7.0
# For sidecar containers and admission policies.
kubeVersion: ">=1.30.0-0"
