{{- /* Refuses values that do not go together. values.schema.json checks each by itself. */}}
{{- with .Values.store }}
  {{- if and (or .caSecret .certSecret) (not (hasPrefix "rediss://" (.url | default ""))) }}
    {{- fail "store.caSecret and store.certSecret need a store.url that starts with rediss://" }}
  {{- end }}
  {{- if regexMatch "://[^/]*:[^/]*@" (.url | default "") }}
    {{- fail "store.url must hold no password: put that into the Secret of store.existingSecret" }}
  {{- end }}
  {{- if and .url .usePassword (not .existingSecret) }}
    {{- fail "store.url needs store.existingSecret with the store's password, or store.usePassword: false" }}
  {{- end }}
  {{- if not (or .url .usePassword) }}
    {{- fail "store.usePassword: false needs store.url, since the chart's own Valkey has a password" }}
  {{- end }}
{{- end }}

{{- if has (print (include "cupj.name" .) "-store") (.Values.tenants | default list) }}
  {{- fail "a tenant cannot have the name of the store's Secret" }}
{{- end }}

{{- /* The DaemonSet changes the folder's group and mode, so it must be nobody else's. */}}
{{- $folder := clean .Values.node.socketFolder }}
{{- if or (has $folder (list "/run/cupj" "/var/run/cupj")) (not (contains "cupj" (base $folder))) }}
  {{- fail "node.socketFolder must be a folder for the chart alone, with cupj in its name, and not /run/cupj, which a node's own service uses" }}
{{- end }}
