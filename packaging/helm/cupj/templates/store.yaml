{{- if and (include "cupj.usesStore" .) (not .Values.store.url) }}
{{- $labels := include "cupj.labels" (list . "store") }}
apiVersion: v1
kind: Service
metadata:
  name: {{ include "cupj.name" . }}-store
  labels: {{- $labels | nindent 4 }}
spec:
  selector: {{- $labels | nindent 4 }}
  ports:
    - {name: valkey, port: 6379}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ include "cupj.name" . }}-store
  labels: {{- $labels | nindent 4 }}
spec:
  # Two at once would be two caches.
  strategy: {type: Recreate}
  selector:
    matchLabels: {{- $labels | nindent 6 }}
  template:
    metadata:
      labels: {{- $labels | nindent 8 }}
      annotations: {{ toJson .Values.store.podAnnotations }}
    spec:
      automountServiceAccountToken: false
      {{- include "cupj.pullSecrets" . | nindent 6 }}
      {{- include "cupj.scheduling" .Values.store | nindent 6 }}
      containers:
        - name: valkey
          image: {{ quote .Values.store.image }}
          # The password goes in as the last rule, and as a hash, so that no list of processes shows it.
          command:
            - sh
            - -c
            - exec valkey-server "$@" "#$(tr -d '\r\n' </etc/cupj/password | sha256sum | cut -c-64)"
            - sh
          args: [
            --protected-mode, "no",
            --maxmemory, {{ .Values.store.maxMemory }},
            --maxmemory-policy, allkeys-lru,
            --save, "",
            --user, default, "off",
            --user, cupj, "on", "~cupj:*",
            +eval, +hvals, +exists, +hset, +hlen, +hkeys, +hdel, +expire, +set, +get, +pexpire, +del]
          ports:
            - {name: valkey, containerPort: 6379}
          readinessProbe:
            tcpSocket: {port: valkey}
            periodSeconds: 2
          livenessProbe:
            tcpSocket: {port: valkey}
          resources: {{ toJson .Values.store.resources }}
          {{- include "cupj.unprivileged" 65532 | nindent 10 }}
          volumeMounts:
            - {name: password, mountPath: /etc/cupj, readOnly: true}
      volumes:
        - name: password
          secret:
            secretName: {{ include "cupj.storeSecret" . }}
            items: [{key: password, path: password}]
{{- end }}
