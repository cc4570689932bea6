{{- with .Values.monitoring.podMonitor }}
{{- if .enabled -}}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: podip-observer
  namespace: {{ $.Release.Namespace }}
  labels:
    {{- include "podip-observer.labelsWith" (list $ .labels) | nindent 4 }}
spec:
  # The dashboard and the alerts rely on job="podip-observer" and on `node`.
  jobLabel: app.kubernetes.io/name
  selector:
    matchLabels:
      {{- include "podip-observer.selector" $ | nindent 6 }}
  podMetricsEndpoints:
    - port: metrics
      interval: {{ .interval }}
      relabelings:
        - action: replace
          sourceLabels: [__meta_kubernetes_pod_node_name]
          targetLabel: node
{{- end }}
{{- end }}
