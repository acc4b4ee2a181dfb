{{- $name := include "kvroute.name" . }}
{{- $config := include "kvroute.config" . | fromJson }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $name }}
  labels: {{ include "kvroute.labels" . }}
spec:
  replicas: {{ .Values.replicas }}
  # A new router takes the prefix index from one that is still running.
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  selector:
    matchLabels: {{ include "kvroute.labels" . }}
  template:
    metadata:
      labels: {{ include "kvroute.labels" . }}
      annotations:
        # The routers reload most keys by themselves. A change of one of these replaces them.
        kvroute/fixed-config: {{ pick $config "listen" "control" "picker" "threads" "registry" "knowledge" "prefix" "limits" "tls" "cluster" "estimates" "plugins" "health" "timeouts" | toJson | sha256sum }}
    spec:
      serviceAccountName: {{ $name }}
      terminationGracePeriodSeconds: {{ add (ceil $config.timeouts.shutdown_delay_s) (ceil $config.timeouts.drain_s) 10 }}
      # Or a Service called kvroute would set KVROUTE_ variables.
      enableServiceLinks: false
      imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
      nodeSelector: {{ toJson .Values.nodeSelector }}
      tolerations: {{ toJson .Values.tolerations }}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{ include "kvroute.labels" . }}
      containers:
        - name: kvroute
          image: {{ printf "%s:%v" .Values.image.repository (.Values.image.tag | default .Chart.Version) | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args: [serve, --config, /config/kvroute.json, --watch]
          ports:
            - {name: data, containerPort: 7001}
            - {name: control, containerPort: 7002}
            {{- if .Values.picker.enabled }}
            - {name: picker, containerPort: 9002}
            {{- end }}
          env:
            - name: KVROUTE_TOKEN
              valueFrom:
                secretKeyRef: {name: {{ .Values.auth.controlSecret | default $name }}, key: token}
            {{- range .Values.env }}
            - {{ toJson . }}
            {{- end }}
          {{- /* A router without workers must still get the requests that wait for them, and a gateway needs its picker. */}}
          readinessProbe:
            {{- if or .Values.picker.enabled (contains "\"wait_s\"" (toJson ($config.models | default dict))) }}
            httpGet: {path: /healthz, port: control}
            {{- else }}
            httpGet: {path: /readyz, port: control}
            {{- end }}
            periodSeconds: 2
            failureThreshold: 2
          livenessProbe:
            httpGet: {path: /healthz, port: control}
            initialDelaySeconds: 20
            timeoutSeconds: 5
          resources: {{ toJson .Values.resources }}
          securityContext:
            runAsNonRoot: true
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
          volumeMounts:
            - {name: config, mountPath: /config, readOnly: true}
            {{- if .Values.auth.secret }}
            - {name: auth, mountPath: /auth, readOnly: true}
            {{- end }}
            {{- if .Values.auth.tenantsSecret }}
            - {name: tenants, mountPath: /tenants, readOnly: true}
            {{- end }}
            {{- if .Values.picker.tlsSecret }}
            - {name: picker, mountPath: /picker, readOnly: true}
            {{- end }}
      volumes:
        - {name: config, configMap: {name: {{ $name }}}}
        {{- with .Values.auth.secret }}
        - {name: auth, secret: {secretName: {{ . }}}}
        {{- end }}
        {{- with .Values.auth.tenantsSecret }}
        - {name: tenants, secret: {secretName: {{ . }}}}
        {{- end }}
        {{- with .Values.picker.tlsSecret }}
        - {name: picker, secret: {secretName: {{ . }}}}
        {{- end }}
{{- if .Values.podDisruptionBudget.enabled }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ $name }}
  labels: {{ include "kvroute.labels" . }}
spec:
  maxUnavailable: {{ .Values.podDisruptionBudget.maxUnavailable }}
  selector:
    matchLabels: {{ include "kvroute.labels" . }}
{{- end }}
