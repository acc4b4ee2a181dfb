apiVersion: v1
kind: Service
metadata:
  name: {{ include "kvroute.name" . }}
  labels: {{ include "kvroute.labels" . }}
spec:
  type: {{ .Values.service.type }}
  selector: {{ include "kvroute.labels" . }}
  ports:
    - {name: http, port: {{ .Values.service.port }}, targetPort: data}
    {{- if .Values.picker.enabled }}
    - {name: grpc-picker, port: 9002, targetPort: picker, appProtocol: {{ .Values.picker.tlsSecret | empty | ternary "kubernetes.io/h2c" "http2" }}}
    {{- end }}
---
# By this name the routers find each other, ready or not, and Prometheus finds them.
apiVersion: v1
kind: Service
metadata:
  name: {{ include "kvroute.name" . }}-peers
  labels: {{ include "kvroute.labels" . }}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {{ include "kvroute.labels" . }}
  ports:
    - {name: control, port: 7002}
