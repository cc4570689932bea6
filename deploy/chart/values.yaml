image:
  # The name inside the archive that `cargo xtask image` builds. Change it after pushing to a registry.
  repository: localhost/podip-observer
  # Defaults to the chart's appVersion.
  tag: ""
  # "sha256:..."; used in place of the tag.
  digest: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# Either names the release's objects in place of podip-observer. No label changes with it.
nameOverride: ""
fullnameOverride: ""
namespaceOverride: ""
# For every object and pod.
commonLabels: {}
commonAnnotations: {}

serviceAccount:
  create: true
  # Defaults to the DaemonSet's name. Admission policies confine it, so nothing else may use it.
  name: ""
  annotations: {}
rbac:
  create: true
# Lets the webhook and `helm test` work in a namespace that denies traffic by default.
networkPolicy:
  enabled: true

# Where on the Pod object an IP is written: status, annotation, calico, aws. The last two imply annotation.
# auto is status, and calico where Calico is installed; it can be combined with others.
# [none] only observes, and gets no write permission.
publish: [auto]
# address writes as soon as the IP is assigned. set-up waits until the whole CNI chain has succeeded,
# for plugins that update the pod themselves. auto is set-up on a node whose chain has Istio's plugin,
# and else address. The socket is early either way.
writeAfter: auto
# Only pods in these namespaces are written to and held; an empty list means all. In every list of
# namespaces, * stands for any characters.
includeNamespaces: []
# Pods in these namespaces are never written to. The socket still serves them.
excludeNamespaces: []
# Which family comes first in podIPs: auto, ipv4 or ipv6.
primaryFamily: auto
# Keeps the IPs of hostNetwork pods on their node's current IPs. Installs an admission rule,
# and lets the daemon read nodes.
followHostIP: false
# Tells a pod's owner through Events when its IP was late or in conflict, or it missed the gate or was refused.
events: true
# The key of a taint that new nodes start with. Each daemon removes it from its own node once it is
# ready, and gets the right to do so.
startupTaint: ""

# Holds each new pod until its IP is in force, as the last plugin of the CNI chain; see docs/gate.md.
gate:
  enabled: false
  # Refuses a sandbox whose IP is not in force at the timeout, or while the daemon is away.
  strict: false
  # If any are given, only their pods are refused.
  strictNamespaces: []
  # Their pods are held but never refused. The release's namespace is always among them.
  lenientNamespaces: [kube-system]
  # The policy engine that must show that it polices each pod: none, calico, kube-router or
  # kube-network-policies. `kubectl podip-observer fleet` shows which one each node has.
  engine: none
  # The longest hold; at most 20s. Empty means 5s, and 15s under strict.
  timeout: ""
  # A strict gate lets pods through once its node has had no daemon's pod for so long; or never.
  orphanTimeout: 20m
  # A daemon is not ready while its strict entry in the CNI chain would not outlive a reboot.
  requirePersistence: true
  # How long after the write a policy engine needs to apply it.
  settle: 0s
  # Dataplanes on the socket that must acknowledge each pod.
  subscribers: []
  # Holds a pod up to 5s longer, until the Services in its annotation podip-observer/await-peers
  # accept its connections. The daemons may then read Services and EndpointSlices.
  awaitPeers: false

policies:
  # Denies the daemon any write but to its own fields on its own node's pods, its Events and its taint.
  confine: true
  # The next two are admission rules. auto installs one if the publish modes have a use for it.
  # Stops kubelet from erasing an IP that it does not know yet.
  keepEarlyIP: auto
  # Drops the daemon's annotations when anybody else sets them.
  stripAnnotations: auto
  # The rules run as mutating policies of this version: v1, v1beta1 or v1alpha1. With none they run
  # in a webhook. auto asks the cluster, and means none if that serves no version or cannot be asked.
  mutatingAPIVersion: auto

# Where the rules run in a webhook.
webhook:
  replicas: 2
  # Private GKE clusters let the control plane reach pods on this port.
  port: 10250
  # For a control plane that cannot reach pods. It needs another port, as 10250 is kubelet's.
  hostNetwork: false
  resources:
    requests:
      cpu: 50m
      memory: 16Mi
    limits:
      memory: 128Mi
  priorityClassName: system-cluster-critical
  nodeSelector:
    kubernetes.io/os: linux
  tolerations:
    - key: CriticalAddonsOnly
      operator: Exists
    - key: node-role.kubernetes.io/control-plane
      operator: Exists
  affinity: {}

# The daemon finds the runtime's socket and folders on each node. These paths on the node override that.
runtime:
  # containerd, k3s, rke2, k0s, microk8s and crio mean the same as auto.
  preset: auto
  socket: ""
  cniConfDirectory: ""
  cniBinDirectory: ""
  # For nodes whose security module denies /proc/1/root: a folder in the daemon's container, below
  # which extraVolumes and extraVolumeMounts put the node's folders.
  hostRoot: ""

kernel:
  # auto, fentry, kprobe or netlink.
  probes: auto
  # A BTF file on the node, for a kernel without /sys/kernel/btf/vmlinux.
  btfFile: ""
  ringSizeKiB: 1024

apiserver:
  # For nodes where the `kubernetes` Service does not work until the CNI does.
  url: ""
  # Each node's limit on writes.
  writeQPS: 100
  writeBurst: 500
  # Keeps the daemons out of the scheduler's priority level, and queues each namespace's writes apart.
  flowSchema:
    enabled: true
    priorityLevel: workload-low

# The gRPC socket for local dataplanes, observer.sock.
socket:
  directory: /run/podip-observer
  # A numeric group that may connect besides root.
  groupID: null
  maxSubscribers: 256

# /healthz, /readyz and /metrics, on the node's network.
listen:
  # Empty for every address. 127.0.0.1 keeps the metrics on the node.
  address: ""
  port: 9784

log:
  # json or text.
  format: json
  level: info

security:
  # false runs with the capabilities below and the runtime's default seccomp profile.
  privileged: true
  # Add SYS_RESOURCE before Linux 5.11. The chart adds SYS_PTRACE, and CHOWN with socket.groupID.
  capabilities: [BPF, PERFMON, NET_ADMIN, NET_BROADCAST, SYS_ADMIN, SYS_NICE]

monitoring:
  # Needs the Prometheus Operator.
  podMonitor:
    enabled: false
    # This and the next two namespaces default to the release's.
    namespace: ""
    labels: {}
    annotations: {}
    interval: 30s
    scrapeTimeout: ""
    relabelings: []
    metricRelabelings: []
  # A PrometheusRule; needs the Prometheus Operator.
  alerts:
    enabled: false
    namespace: ""
    labels: {}
    annotations: {}
    # Added to every alert, for routing. A severity here replaces the alert's own.
    ruleLabels: {}
    # The names of alerts to leave out.
    disabled: []
    # Where your copy of docs/alerts.md is. Each alert then gets a runbook_url.
    runbookURL: ""
  # A ConfigMap for Grafana's dashboard sidecar.
  dashboard:
    enabled: false
    namespace: ""
    labels:
      grafana_dashboard: "1"
    annotations: {}

# The memory request covers ordinary use, and the limit all that docs/bounds.md allows.
# No CPU limit: throttling would delay IPs just when many pods start.
resources:
  requests:
    cpu: 50m
    memory: 32Mi
  limits:
    memory: 128Mi

priorityClassName: system-node-critical
nodeSelector:
  kubernetes.io/os: linux
tolerations:
  - operator: Exists
# A daemon would stay Pending on a virtual node, and the rollout would never end.
affinity:
  nodeAffinity:
    requiredDuringSchedulingIgnoredDuringExecution:
      nodeSelectorTerms:
        - matchExpressions:
            - {key: eks.amazonaws.com/compute-type, operator: NotIn, values: [fargate]}
            - {key: type, operator: NotIn, values: [virtual-kubelet]}
podLabels: {}
podAnnotations: {}
daemonSetAnnotations: {}

# There is no surge: two daemons cannot share a node's port and socket.
updateStrategy:
  type: RollingUpdate
  # The usual rollingUpdate.maxUnavailable is taken too, and comes first.
  maxUnavailable: 10%
minReadySeconds: 0
revisionHistoryLimit: 10

# More flags and variables for `podip-observer run`.
extraArgs: []
extraEnv: []
extraVolumes: []
extraVolumeMounts: []
