image:
  # Set this to where you pushed the image.
  repository: userdata-scrubber
  # Empty means the chart's appVersion.
  tag: ""
  # A digest, as in sha256:..., wins over the tag.
  digest: ""
  # A whole reference, as in example.com/name:tag, wins over all three.
  ref: ""
  pullPolicy: IfNotPresent
  # Names of Secrets in this namespace.
  pullSecrets: []

# One replica leads. A second one takes over sooner if the first one's node fails.
replicas: 1

# The lowest layer of the opt-in: annotation keys without their prefix, as in
# {mode: dry-run}. With none, only annotated classes, pools and Machines are touched.
defaults: {}
# Lowers every `enforce` to `dry-run`.
dryRun: false
# 0 forbids restarts.
maxConcurrentRestarts: 1
# Keys of further taints that a node loses as it bootstraps. A trailing * matches a prefix.
startupTaints: []
# Further flags of `userdata-scrubber run`, as in [--drain-timeout=20m]. The values above win over them.
extraArgs: []
# Further environment variables, such as HTTPS_PROXY, as in a container's `env`.
extraEnv: []

# Carries out `guest-copies: wipe` with a pod on the node, which needs no guest agent and works on AWS, GCP and Azure.
# It adds a DaemonSet to kube-system of the target cluster, so set it for target.rbacOnly too.
nodeWipe:
  enabled: false
  # Names of Secrets in that kube-system, with which the nodes pull the image.
  pullSecrets: []

# The cluster that has the Nodes. By default it is the one that has the Machines.
target:
  # A Secret in this namespace with a kubeconfig for a separate target cluster, and its key.
  kubeconfigSecret: ""
  kubeconfigKey: kubeconfig
  # Install only the controller's identity and rights. Use it on a separate target cluster.
  rbacOnly: false

# For a shoot's control plane namespace. The Gardener extension sets these by itself.
gardener:
  enabled: false
  # The Cluster's annotation generic-token-kubeconfig.secret.gardener.cloud/name has this name.
  genericTokenKubeconfigSecret: generic-token-kubeconfig

# An evicted controller leaves a stopped VM waiting, so the priority is high:
# system-cluster-critical, or gardener-system-300 under Gardener. "" sets none.
# priorityClassName: ""

# The request covers 1,000 machines, and 5,000 take up to 85 MiB.
resources:
  requests:
    cpu: 10m
    memory: 64Mi
  limits:
    memory: 256Mi

nodeSelector: {}
tolerations: []
affinity: {}
podLabels: {}
podAnnotations: {}

uninstall:
  # How long `helm uninstall` waits for restarts under way. Give Helm's own --timeout as much.
  timeout: 30m

# The first two need the Prometheus operator's CRDs. Under Gardener all three are on.
monitoring:
  serviceMonitor: false
  alerts: false
  dashboard: false
  # Labels by which your Prometheus selects the ServiceMonitor and the rules.
  labels: {}
  # Keep this below the machine health timeout (10 minutes by default), after which the machine is replaced.
  stoppedVMAlertSeconds: 360
