{{- $name := include "kvroute.name" . }}
{{- if .Values.serviceMonitor.enabled }}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ $name }}
  labels: {{ merge (include "kvroute.labels" . | fromJson) .Values.serviceMonitor.labels | toJson }}
spec:
  selector:
    matchLabels: {{ include "kvroute.labels" . }}
  endpoints:
    - {port: control, path: /metrics, interval: {{ .Values.serviceMonitor.interval }}}
{{- end }}
{{- if .Values.alerts.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ $name }}
  labels: {{ merge (include "kvroute.labels" . | fromJson) .Values.alerts.labels | toJson }}
spec:
  {{- .Files.Get "files/alerts.yaml" | nindent 2 }}
{{- end }}
{{- if .Values.keda.enabled }}
{{- if not .Values.keda.models }}{{ fail "keda.models must list a model and the deployment of its workers" }}{{ end }}
{{- range .Values.keda.models }}
---
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: {{ required "each of keda.models needs a deployment" .deployment }}
  labels: {{ include "kvroute.labels" $ }}
spec:
  scaleTargetRef: {name: {{ .deployment }}}
  minReplicaCount: {{ dig "minReplicas" 1 . }}
  maxReplicaCount: {{ dig "maxReplicas" 8 . }}
  triggers:
    - type: prometheus
      metricType: Value  # Saturation is already for each worker.
      metadata:
        serverAddress: {{ $.Values.keda.prometheus }}
        query: {{ printf "max(kvroute_model_saturation{namespace=%q,model=%q})" $.Release.Namespace (required "each of keda.models needs a model" .model) | quote }}
        threshold: {{ $.Values.keda.saturation | quote }}
{{- end }}
{{- end }}
