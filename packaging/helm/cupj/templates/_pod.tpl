{{/*
Gives a PodSpec with cupj in it. It takes a dict:

  cupj        this chart's context, which is .Subcharts.cupj in a chart that depends on it
  tenant      the name of the tenant's Secret
  pod         the PodSpec
  containers  the names of those that use cupj; all of them if it is left out
*/}}
{{- define "cupj.pod" -}}
{{- if not .cupj }}
  {{- fail "cupj.pod needs `cupj`, the chart's context, such as .Subcharts.cupj" }}
{{- end }}
{{- if not .tenant }}
  {{- fail "cupj.pod needs `tenant`, the name of the tenant's Secret" }}
{{- end }}
{{- if not (.pod).containers }}
  {{- fail "cupj.pod needs `pod`, a PodSpec with containers" }}
{{- end }}
{{- $pod := deepCopy .pod }}

{{- $byName := dict }}
{{- range $pod.containers }}
  {{- $_ := set $byName (toString .name) . }}
{{- end }}
{{- range .containers | default (keys $byName | sortAlpha) }}
  {{- $container := get $byName . }}
  {{- if not $container }}
    {{- fail (printf "`containers` names %q, and the pod has no such container" .) }}
  {{- end }}
  {{- if not (kindIs "slice" $container.command | and $container.command) }}
    {{- fail (printf "the container %q needs a `command` list, since cupj cannot see its image's entry point" .) }}
  {{- end }}
  {{- include "cupj.prepend" (list $container (include "cupj.containerParts" $.cupj)) }}
{{- end }}
{{- include "cupj.prepend" (list $pod (include "cupj.podParts" .)) }}

{{- /* On the node's network, a pod would not otherwise find the store's Service. */}}
{{- if and $pod.hostNetwork (not $pod.dnsPolicy) (eq .cupj.Values.mode "pod") }}
  {{- $_ := set $pod "dnsPolicy" "ClusterFirstWithHostNet" }}
{{- end }}
{{- toYaml $pod }}
{{- end }}

{{/* Takes a dict and YAML, as a list. Puts each list of the YAML before the dict's of that name. */}}
{{- define "cupj.prepend" -}}
{{- $target := first . }}
{{- range $field, $items := last . | fromYaml }}
  {{- with concat $items (get $target $field | default list) }}
    {{- $_ := set $target $field (eq $field "imagePullSecrets" | ternary (uniq .) .) }}
  {{- end }}
{{- end }}
{{- end }}

{{- define "cupj.containerParts" -}}
command:
  - /opt/cupj/bin/cupj-client
  - run
  {{- range .Values.runFlags }}
  - {{ quote . }}
  {{- end }}
  - --
env:
  - {name: CUPJ_SOCKET, value: /run/cupj/cupj.sock}
  - {name: CUPJ_TENANT_FILE, value: /run/cupj-tenant/secret}
volumeMounts:
  - {name: cupj-programs, mountPath: /opt/cupj, readOnly: true}
  - {name: cupj-socket, mountPath: /run/cupj, readOnly: true}
  - {name: cupj-tenant, mountPath: /run/cupj-tenant, readOnly: true}
{{- end }}

{{/* Takes what cupj.pod does. */}}
{{- define "cupj.podParts" -}}
{{- $hasDaemon := eq .cupj.Values.mode "pod" -}}
{{ include "cupj.pullSecrets" .cupj }}
initContainers:
  - name: cupj-copy
    image: {{ include "cupj.image" .cupj }}
    command:
      - sh
      - -ec
      - |
        cp -R /opt/cupj/bin /opt/cupj/lib /copy
        {{- if not $hasDaemon }}
        # On a new node, the daemon starts at the same time as this pod.
        for _ in $(seq 30); do test -S /run/cupj/cupj.sock && break; sleep 1; done
        {{- end }}
    {{- include "cupj.smallResources" . | nindent 4 }}
    {{- include "cupj.unprivileged" 65532 | nindent 4 }}
    volumeMounts:
      - {name: cupj-programs, mountPath: /copy}
      - {name: cupj-socket, mountPath: /run/cupj, readOnly: true}
  {{- if $hasDaemon }}
  {{- /* Two pods on a node's network could not both have the port. */}}
  {{- $port := .pod.hostNetwork | empty | ternary .cupj.Values.daemon.metricsPort 0 }}
  # It has no readiness probe, since the pod can work without it.
  - restartPolicy: Always
    {{- include "cupj.daemon" (list .cupj $port) | nindent 4 }}
  {{- end }}
volumes:
  - {name: cupj-programs, emptyDir: {}}
  - name: cupj-tenant
    secret:
      secretName: {{ quote .tenant }}
      items: [{key: secret, path: secret}]
  {{- if $hasDaemon }}
  - {name: cupj-socket, emptyDir: {medium: Memory}}
  {{- include "cupj.daemonVolumes" .cupj | nindent 2 }}
  {{- else }}
  - name: cupj-socket
    persistentVolumeClaim: {claimName: {{ include "cupj.name" .cupj }}.socket, readOnly: true}
  {{- end }}
{{- end }}
