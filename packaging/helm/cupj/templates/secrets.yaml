{{- /* Each Secret's name and keys. An upgrade keeps the values, since new ones would lose all results. */}}
{{- $secrets := dict }}
{{- range .Values.tenants }}
  {{- $_ := set $secrets . (list "secret") }}
{{- end }}
{{- if and (include "cupj.usesStore" .) (not .Values.store.existingSecret) }}
  {{- $_ := set $secrets (print (include "cupj.name" .) "-store") (list "key" "password") }}
{{- end }}

{{- range $name, $keys := $secrets }}
{{- $kept := (lookup "v1" "Secret" $.Release.Namespace $name).data | default dict }}
---
apiVersion: v1
kind: Secret
metadata:
  name: {{ quote $name }}
  labels: {{- include "cupj.labels" (list $ "secret") | nindent 4 }}
data:
  {{- range $keys }}
  {{ . }}: {{ get $kept . | default (randAlphaNum 64 | b64enc) | quote }}
  {{- end }}
{{- end }}
