{{/* What several objects have in common. Each takes the chart's context, unless it says otherwise. */}}

{{- define "cupj.name" -}}
{{ .Release.Name }}{{ if not (contains "cupj" .Release.Name) }}-cupj{{ end }}
{{- end }}

{{/* Takes the chart's context and a component's name, as a list. */}}
{{- define "cupj.labels" -}}
app.kubernetes.io/name: cupj
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
app.kubernetes.io/component: {{ last . }}
{{- end }}

{{- define "cupj.image" -}}
{{ required "set `image` to cupj's image, which packaging/Containerfile builds" .Values.image | quote }}
{{- end }}

{{- define "cupj.pullSecrets" -}}
imagePullSecrets:
  {{- range .Values.imagePullSecrets }}
  - name: {{ quote . }}
  {{- else }} []
  {{- end }}
{{- end }}

{{/* Takes the values of `node` or `store`. */}}
{{- define "cupj.scheduling" -}}
nodeSelector: {{ toJson .nodeSelector }}
tolerations: {{ toJson .tolerations }}
priorityClassName: {{ quote .priorityClassName }}
{{- end }}

{{/* A container's securityContext. Takes its uid. */}}
{{- define "cupj.unprivileged" -}}
securityContext:
  runAsUser: {{ . }}
  runAsGroup: 65532
  runAsNonRoot: {{ ne . 0 }}
  allowPrivilegeEscalation: false
  capabilities: {drop: [ALL]}
  readOnlyRootFilesystem: true
  seccompProfile: {type: RuntimeDefault}
{{- end }}

{{/* For an init container that runs one short command. */}}
{{- define "cupj.smallResources" -}}
resources:
  requests: {cpu: 250m, memory: 128Mi}
  limits: {cpu: 250m, memory: 128Mi}
{{- end }}

{{/* Not empty if this release has daemons, and they have a store. */}}
{{- define "cupj.usesStore" -}}
{{ if and .Values.store.enabled (or (eq .Values.mode "pod") .Values.node.install) }}yes{{ end }}
{{- end }}

{{- define "cupj.storeSecret" -}}
{{ .Values.store.existingSecret | default (print (include "cupj.name" .) "-store") | quote }}
{{- end }}
