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
