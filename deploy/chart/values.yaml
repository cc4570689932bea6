image:
  # The name inside the archive that `cargo xtask image` builds. Change it after pushing to a registry.
  repository: localhost/podip-observer
  # Defaults to the chart's appVersion.
  tag: ""
  # "sha256:..."; used in place of the tag.
  digest: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# Where on the Pod object an IP is written: status, annotation, calico, aws. Each implies annotation.
# auto is status and annotation, and calico where Calico is installed; it can be combined with others.
# [none] only observes, and gets no write permission.
publish: [auto]
# address writes as soon as the IP is assigned. set-up waits until the whole CNI chain has succeeded,
# for plugins that update the pod themselves and for Istio ambient. The socket is early either way.
writeAfter: address
# Pods in these namespaces are never written to. The socket still serves them.
excludeNamespaces: []
# Which family comes first in podIPs: auto, ipv4 or ipv6.
primaryFamily: auto
# Keeps the IPs of hostNetwork pods on their node's current IPs. Installs an admission rule,
# and lets the daemon read nodes.
followHostIP: false
# Tells a pod's owner through Events when its IP was late or in conflict, or the gate timed out.
events: true
# The key of a taint that new nodes start with. Each daemon removes it from its own node once it is
# ready, and gets the right to do so.
startupTaint: ""

# Holds each new pod until its IP is in force. It needs NRI; see docs/gate.md.
gate:
  enabled: false
  nriSocket: /var/run/nri/nri.sock
  # Counted from the address's assignment.
  timeout: 1s
  # How long after the write a policy engine needs to apply it.
  settle: 0s
  # Dataplanes on the socket that must acknowledge each pod.
  subscribers: []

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

# The webhook's replicas, port, hostNetwork, resources, priorityClassName, nodeSelector, tolerations
# and affinity. Each replaces its default in files/webhook-defaults.yaml.
webhook: {}

runtime:
  # containerd, k3s, rke2, k0s, microk8s or crio.
  preset: containerd
  # The CRI socket's path on the node; used in place of the preset's.
  socket: ""
  # Where the runtime keeps the network namespaces of pods.
  netnsDirectory: /var/run/netns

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
  # Add SYS_RESOURCE before Linux 5.11. CHOWN is added when socket.groupID is set.
  capabilities: [BPF, PERFMON, NET_ADMIN, NET_BROADCAST, SYS_ADMIN, SYS_NICE]

monitoring:
  # Needs the Prometheus Operator.
  podMonitor:
    enabled: false
    interval: 30s
    labels: {}
  # A PrometheusRule; needs the Prometheus Operator.
  alerts:
    enabled: false
    labels: {}
  # A ConfigMap for Grafana's dashboard sidecar.
  dashboard:
    enabled: false
    # Defaults to the release's namespace.
    namespace: ""
    labels:
      grafana_dashboard: "1"

# The memory request covers ordinary use, and the limit all that docs/limits.md allows.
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
affinity: {}
podLabels: {}
podAnnotations: {}

# There is no surge: two daemons cannot share a node's port and socket.
updateStrategy:
  type: RollingUpdate
  maxUnavailable: 10%

# More flags and variables for `podip-observer run`.
extraArgs: []
extraEnv: []
