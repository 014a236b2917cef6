{{- /*
Pods reach the node's socket through a claim, which every level of Pod Security allows. The volume
is mounted read-only whatever a pod asks for, so no tenant can put a socket of its own there.
*/}}
{{- if eq .Values.mode "node" }}
{{- $claim := print (include "cupj.name" .) "-socket" }}
{{- $volume := print $claim "." .Release.Namespace }}
{{- $labels := include "cupj.labels" (list . "socket") }}
apiVersion: v1
kind: PersistentVolume
metadata:
  name: {{ $volume }}
  labels: {{- $labels | nindent 4 }}
spec:
  local: {path: {{ quote .Values.node.socketFolder }}}
  mountOptions: [ro]
  accessModes: [ReadOnlyMany]
  capacity: {storage: 1Mi}
  claimRef: {namespace: {{ quote .Release.Namespace }}, name: {{ $claim }}}
  nodeAffinity:
    required:
      nodeSelectorTerms:
        - matchExpressions:
            {{- range $key, $value := .Values.node.nodeSelector }}
            - {key: {{ quote $key }}, operator: In, values: [{{ quote $value }}]}
            {{- end }}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: {{ $claim }}
  labels: {{- $labels | nindent 4 }}
spec:
  volumeName: {{ $volume }}
  storageClassName: ""
  accessModes: [ReadOnlyMany]
  resources: {requests: {storage: 1Mi}}
{{- end }}
