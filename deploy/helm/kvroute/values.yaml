replicas: 3
image: {repository: kvroute, tag: "", pullPolicy: IfNotPresent}  # The tag is the chart's version unless given.
imagePullSecrets: []
resources:
  requests: {cpu: "2", memory: 512Mi}
  limits: {memory: 2Gi}
nodeSelector: {}
tolerations: []
service: {type: ClusterIP, port: 80}
podDisruptionBudget: {enabled: true, maxUnavailable: 1}

# The Service whose pods are the workers, in this release's namespace. Set service to "" if `config` lists the workers.
discovery: {service: vllm, port: 8000}

auth:
  # A Secret whose entry `keys` has the clients' keys, one on each line. Without one, and unless tenants have keys,
  # anyone in the cluster may call.
  secret: ""
  # A Secret whose entries appear as files in /tenants, for each tenant's keys_file.
  tenantsSecret: ""
  # A Secret whose entry `token` guards the control port. Without one, the chart makes it.
  controlSecret: ""

# Any keys of the router's config. They are laid over the chart's own.
config: {}
# More environment variables, as in a pod's spec, such as a worker's api_key_env.
env: []

# These two need the Prometheus Operator.
serviceMonitor: {enabled: false, interval: 15s, labels: {}}
alerts: {enabled: false, labels: {}}

# Scales the workers, and not the routers, by their model's saturation. It needs KEDA.
keda:
  enabled: false
  prometheus: http://prometheus-operated:9090
  saturation: 0.8  # The goal.
  models: []       # Each is {model: llama, deployment: vllm, minReplicas: 1, maxReplicas: 8}.
