{{/* cupjd, as both the DaemonSet and a pod's sidecar run it. */}}

{{/* The container. Takes the chart's context and the metrics' port or 0, as a list. */}}
{{- define "cupj.daemon" -}}
{{- $cupj := first . }}
{{- $port := last . | int -}}
name: cupjd
image: {{ include "cupj.image" $cupj }}
command: [cupjd]
args:
  - --socket=/run/cupj/cupj.sock
  - --cache-dir=/var/cache/cupj
  - --gpu=off
  {{- if $port }}
  - --metrics={{ $port }}
  {{- end }}
  {{- if include "cupj.usesStore" $cupj }}
  {{- include "cupj.storeFlags" $cupj | nindent 2 }}
  {{- end }}
  {{- range $cupj.Values.daemon.flags }}
  - {{ quote . }}
  {{- end }}
env:
  # With a named socket, a probe never starts a daemon of its own.
  - {name: CUPJ_SOCKET, value: /run/cupj/cupj.sock}
{{- if $port }}
ports:
  - {name: cupj-metrics, containerPort: {{ $port }}}
{{- end }}
startupProbe:
  exec: {command: [cupj-client, stats]}
  periodSeconds: 1
  timeoutSeconds: 10
  failureThreshold: 60
livenessProbe:
  exec: {command: [cupj-client, stats]}
  periodSeconds: 20
  timeoutSeconds: 10
resources: {{ toJson $cupj.Values.daemon.resources }}
{{ include "cupj.unprivileged" 65532 }}
volumeMounts:
  - {name: cupj-socket, mountPath: /run/cupj}
  - {name: cupj-cache, mountPath: /var/cache/cupj}
  {{- if include "cupj.usesStore" $cupj }}
  - {name: cupj-store, mountPath: /etc/cupj, readOnly: true}
  {{- end }}
{{- end }}

{{- define "cupj.storeFlags" -}}
{{- $store := .Values.store }}
{{- $own := printf "redis://cupj@%s-store.%s.svc:6379" (include "cupj.name" .) .Release.Namespace -}}
- {{ print "--remote=" ($store.url | default $own) | quote }}
- --remote-key=/etc/cupj/key
{{- if $store.usePassword }}
- --remote-password=/etc/cupj/password
{{- end }}
{{- if $store.caSecret }}
- --remote-ca=/etc/cupj/ca.crt
{{- end }}
{{- if $store.certSecret }}
- --remote-cert=/etc/cupj/tls.crt
- --remote-cert-key=/etc/cupj/tls.key
{{- end }}
{{- end }}

{{/* The volumes that only the daemon mounts. */}}
{{- define "cupj.daemonVolumes" -}}
{{- $store := .Values.store -}}
- {name: cupj-cache, emptyDir: {}}
{{- if include "cupj.usesStore" . }}
- name: cupj-store
  projected:
    sources:
      - secret:
          name: {{ include "cupj.storeSecret" . }}
          items:
            - {key: key, path: key}
            {{- if $store.usePassword }}
            - {key: password, path: password}
            {{- end }}
      {{- with $store.caSecret }}
      - secret:
          name: {{ quote . }}
          items: [{key: ca.crt, path: ca.crt}]
      {{- end }}
      {{- with $store.certSecret }}
      - secret:
          name: {{ quote . }}
          items: [{key: tls.crt, path: tls.crt}, {key: tls.key, path: tls.key}]
      {{- end }}
{{- end }}
{{- end }}
