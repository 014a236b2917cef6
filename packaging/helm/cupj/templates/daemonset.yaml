{{- if and (eq .Values.mode "node") .Values.node.install }}
{{- $labels := include "cupj.labels" (list . "daemon") }}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: {{ include "cupj.name" . }}
  labels: {{- $labels | nindent 4 }}
spec:
  selector:
    matchLabels: {{- $labels | nindent 6 }}
  template:
    metadata:
      labels: {{- $labels | nindent 8 }}
      annotations: {{ toJson .Values.node.podAnnotations }}
    spec:
      automountServiceAccountToken: false
      {{- include "cupj.pullSecrets" . | nindent 6 }}
      {{- include "cupj.scheduling" .Values.node | nindent 6 }}
      initContainers:
        # The kubelet makes the folder as root's. Its owner needs no capability to open it to a group.
        - name: open-folder
          image: {{ include "cupj.image" . }}
          command: [sh, -c, chgrp 65532 /run/cupj && chmod 775 /run/cupj]
          {{- include "cupj.smallResources" . | nindent 10 }}
          {{- include "cupj.unprivileged" 0 | nindent 10 }}
          volumeMounts:
            - {name: cupj-socket, mountPath: /run/cupj}
      containers:
        - {{- include "cupj.daemon" (list . .Values.daemon.metricsPort) | nindent 10 }}
          readinessProbe:
            exec: {command: [cupj-client, stats]}
            timeoutSeconds: 10
      volumes:
        - name: cupj-socket
          hostPath: {path: {{ quote .Values.node.socketFolder }}, type: DirectoryOrCreate}
        {{- include "cupj.daemonVolumes" . | nindent 8 }}
{{- end }}
