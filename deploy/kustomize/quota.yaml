# Rendered from deploy/chart by `cargo xtask manifests`. Do not edit.
---
# Outside kube-system, GKE admits a pod of these priority classes only under a quota. This one limits nothing.
apiVersion: v1
kind: ResourceQuota
metadata:
  name: podip-observer-critical-pods
  namespace: podip-observer
  labels:
    app.kubernetes.io/instance: podip-observer
    app.kubernetes.io/name: podip-observer
    app.kubernetes.io/part-of: podip-observer
    app.kubernetes.io/version: 0.4.0
spec:
  hard:
    pods: 1G
  scopeSelector:
    matchExpressions:
      - scopeName: PriorityClass
        operator: In
        values: [system-node-critical, system-cluster-critical]
