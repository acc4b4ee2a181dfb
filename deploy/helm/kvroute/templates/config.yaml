apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "kvroute.name" . }}
  labels: {{ include "kvroute.labels" . }}
data:
  kvroute.json: |
    {{- include "kvroute.config" . | nindent 4 }}
  {{- range $name, $text := .Values.scripts }}
  {{ printf "%s.lua" (trimSuffix ".lua" $name) | toJson }}: {{ toJson $text }}
  {{- end }}
{{- if not .Values.auth.controlSecret }}
{{- /* An upgrade keeps the token, or old and new routers could not hear each other. */}}
{{- $old := lookup "v1" "Secret" .Release.Namespace (include "kvroute.name" .) }}
---
apiVersion: v1
kind: Secret
metadata:
  name: {{ include "kvroute.name" . }}
  labels: {{ include "kvroute.labels" . }}
data:
  token: {{ dig "data" "token" (randAlphaNum 48 | b64enc) $old }}
{{- end }}
