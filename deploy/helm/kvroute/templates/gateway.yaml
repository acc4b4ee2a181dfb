{{- $name := include "kvroute.name" . }}
{{- $needsPool := "the picker needs discovery.inference_pool, the name of its InferencePool" }}
{{- if and .Values.picker.enabled .Values.picker.selector }}
apiVersion: inference.networking.k8s.io/v1
kind: InferencePool
metadata:
  name: {{ required $needsPool .Values.discovery.inference_pool }}
  labels: {{ include "kvroute.labels" . }}
spec:
  selector:
    matchLabels:
      {{- range $label, $value := .Values.picker.selector }}
      {{ quote $label }}: {{ quote $value }}
      {{- end }}
  targetPorts:
    {{- range .Values.picker.targetPorts }}
    - number: {{ . }}
    {{- end }}
  # Failing open would let requests past the tenants' keys and limits.
  endpointPickerRef: {name: {{ $name }}, port: {number: 9002}, failureMode: FailClose}
{{- end }}
{{- if .Values.route.gateway }}
---
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata:
  name: {{ $name }}
  labels: {{ include "kvroute.labels" . }}
spec:
  parentRefs:
    - {name: {{ .Values.route.gateway }}, namespace: {{ .Values.route.namespace | default .Release.Namespace }}}
  hostnames: {{ toJson .Values.route.hostnames }}
  rules:
    # The router has its own, and a gateway's usual one would cut long replies off.
    - timeouts: {request: 0s}
      backendRefs:
        {{- if .Values.picker.enabled }}
        - {group: inference.networking.k8s.io, kind: InferencePool, name: {{ required $needsPool .Values.discovery.inference_pool }}}
        {{- else }}
        - {name: {{ $name }}, port: {{ .Values.service.port }}}
        {{- end }}
{{- end }}
