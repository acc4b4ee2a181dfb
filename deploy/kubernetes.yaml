# Three routers in front of the pods of a Service called vllm. docs/scaling.md says what to change. First:
#   kubectl create secret generic kvroute --from-literal=token="$(openssl rand -hex 32)"
apiVersion: v1
kind: ConfigMap
metadata: {name: kvroute}
data:
  kvroute.yaml: |
    listen: "[::]:7001"
    control: {listen: "[::]:7002", token_env: KVROUTE_TOKEN}
    threads: 2
    log: {format: json}
    timeouts: {shutdown_delay_s: 10, drain_s: 120}
    cluster: {peers: ["kvroute-peers:7002"]}
    pools:
      - name: default
        discovery:
          kubernetes: {service: vllm, port: 8000}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: kvroute}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: kvroute}
rules:
  - apiGroups: [discovery.k8s.io]
    resources: [endpointslices]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: kvroute}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: kvroute}
subjects:
  - {kind: ServiceAccount, name: kvroute}
---
apiVersion: v1
kind: Service
metadata: {name: kvroute}
spec:
  selector: {app: kvroute}
  ports:
    - {name: http, port: 80, targetPort: data}
---
# By this name the routers find each other, ready or not.
apiVersion: v1
kind: Service
metadata: {name: kvroute-peers}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {app: kvroute}
  ports:
    - {name: control, port: 7002}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: kvroute}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app: kvroute}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: kvroute}
spec:
  replicas: 3
  # A new router takes the prefix index from one that is still running.
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  selector:
    matchLabels: {app: kvroute}
  template:
    metadata:
      labels: {app: kvroute}
    spec:
      serviceAccountName: kvroute
      # More than shutdown_delay_s and drain_s together.
      terminationGracePeriodSeconds: 140
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app: kvroute}
      containers:
        - name: kvroute
          image: kvroute:TAG
          args: [serve, --config, /config/kvroute.yaml, --watch]
          ports:
            - {name: data, containerPort: 7001}
            - {name: control, containerPort: 7002}
          env:
            - name: KVROUTE_TOKEN
              valueFrom:
                secretKeyRef: {name: kvroute, key: token}
          readinessProbe:
            httpGet: {path: /readyz, port: control}
            periodSeconds: 2
            failureThreshold: 2
          livenessProbe:
            httpGet: {path: /healthz, port: control}
            initialDelaySeconds: 20
            timeoutSeconds: 5
          resources:
            requests: {cpu: "2", memory: 512Mi}
            limits: {memory: 2Gi}
          securityContext:
            runAsNonRoot: true
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
          volumeMounts:
            - {name: config, mountPath: /config, readOnly: true}
      # Or the Service called kvroute would set KVROUTE_ variables.
      enableServiceLinks: false
      volumes:
        - name: config
          configMap: {name: kvroute}
