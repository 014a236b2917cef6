{{- range $name, $job := .Values.jobs }}
{{- $labels := include "cupj.labels" (list $ "job") }}
{{- $pod := merge (deepCopy $job.pod) (dict "restartPolicy" "Never") }}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ quote $name }}
  labels: {{- $labels | nindent 4 }}
spec:
  completions: {{ $job.completions | default 1 | int }}
  backoffLimit: 0
  template:
    metadata:
      labels: {{- $labels | nindent 8 }}
    spec:
      {{- include "cupj.pod" (dict "cupj" $ "tenant" $job.tenant "pod" $pod "containers" $job.containers) | nindent 6 }}
{{- end }}
