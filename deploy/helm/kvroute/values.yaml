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
# With inference_pool, the workers are the pods of the InferencePool of that name, and these two are left out.
discovery: {service: vllm, port: 8000}

# With the name of a Gateway, an HTTPRoute leads from it to the routers, or to their InferencePool if they are its picker.
route: {gateway: "", namespace: "", hostnames: []}

# Makes the routers the endpoint picker of a gateway, on port 9002. It needs allowFrom or clientCertificates.
picker:
  enabled: false
  allowFrom: []              # The addresses and ranges of the gateway's pods.
  tlsSecret: ""              # A Secret with tls.crt and tls.key. Without one, the port speaks plain HTTP/2.
  clientCertificates: false  # Callers need a certificate from that Secret's ca.crt.
  # With the labels of the workers' pods, the chart makes the InferencePool that `discovery` names.
  selector: {}
  targetPorts: [8000]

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
# Policies in Lua, each as name: text, which `config` can then name as a strategy, a stage or a shadow.
scripts: {}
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
