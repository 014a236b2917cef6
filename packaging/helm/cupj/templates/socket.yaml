{{- /*
Pods reach the node's socket through a claim, which every level of Pod Security allows. A pod that
could write there could put a socket of its own in the daemon's place. Neither the volume's access
mode nor its mount options stop that, so a policy does. An ephemeral volume also leads to a claim,
POD-VOLUME, and is never read-only. The dot keeps this claim from being one: no volume's name has any.
*/}}
{{- if eq .Values.mode "node" }}
{{- $claim := print (include "cupj.name" .) ".socket" }}
{{- $volume := print $claim "." .Release.Namespace }}
{{- $labels := include "cupj.labels" (list . "socket") }}
apiVersion: v1
kind: PersistentVolume
metadata:
  name: {{ $volume }}
  labels: {{- $labels | nindent 4 }}
spec:
  local: {path: {{ quote .Values.node.socketFolder }}}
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
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ $volume }}
  labels: {{- $labels | nindent 4 }}
spec:
  matchConstraints:
    namespaceSelector:
      matchLabels: {kubernetes.io/metadata.name: {{ quote .Release.Namespace }}}
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}
  validations:
    - message: the claim {{ $claim }} must be readOnly
      expression: >-
        object.spec.?volumes.orValue([]).all(volume,
          volume.?persistentVolumeClaim.claimName.orValue('') != '{{ $claim }}' ||
          volume.persistentVolumeClaim.?readOnly.orValue(false))
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ $volume }}
  labels: {{- $labels | nindent 4 }}
spec:
  policyName: {{ $volume }}
  validationActions: [Deny]
{{- end }}
