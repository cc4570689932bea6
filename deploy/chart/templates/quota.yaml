{{- include "podip-observer.readValues" . -}}
{{- if ne (include "podip-observer.namespace" .) "kube-system" -}}
# Outside kube-system, GKE admits a pod of these priority classes only under a quota. This one limits nothing.
apiVersion: v1
kind: ResourceQuota
metadata:
  name: {{ include "podip-observer.name" . }}-critical-pods
  namespace: {{ include "podip-observer.namespace" . | toYaml }}
  {{- include "podip-observer.marks" (list .) | nindent 2 }}
spec:
  hard:
    pods: 1G
  scopeSelector:
    matchExpressions:
      - scopeName: PriorityClass
        operator: In
        values: [system-node-critical, system-cluster-critical]
{{- end }}
