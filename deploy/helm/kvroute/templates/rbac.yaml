{{- $name := include "kvroute.name" . }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $name }}
  labels: {{ include "kvroute.labels" . }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ $name }}
  labels: {{ include "kvroute.labels" . }}
rules:
  - {apiGroups: [discovery.k8s.io], resources: [endpointslices], verbs: [list, watch]}
  {{- $config := include "kvroute.config" . }}
  {{- if contains "inference_pool" $config }}
  - {apiGroups: [inference.networking.k8s.io], resources: [inferencepools], verbs: [list, watch]}
  {{- end }}
  {{- if or (contains "role_label" $config) (contains "inference_pool" $config) }}
  - {apiGroups: [""], resources: [pods], verbs: [get, list, watch]}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ $name }}
  labels: {{ include "kvroute.labels" . }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}, namespace: {{ .Release.Namespace }}}
