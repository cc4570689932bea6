{{- include "podip-observer.readValues" . -}}
{{- with .Values.monitoring.podMonitor }}
{{- if .enabled -}}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: {{ include "podip-observer.name" $ | toYaml }}
  namespace: {{ .namespace | default (include "podip-observer.namespace" $) | toYaml }}
  {{- include "podip-observer.marks" (list $ .labels .annotations) | nindent 2 }}
spec:
  # The dashboard and the alerts rely on job="podip-observer" and on `node`.
  jobLabel: app.kubernetes.io/name
  {{- /* Without this it looks in its own namespace, wherever kustomize puts it. */}}
  {{- if .namespace }}
  namespaceSelector:
    matchNames: [{{ include "podip-observer.namespace" $ | quote }}]
  {{- end }}
  selector:
    matchLabels:
      {{- include "podip-observer.selector" $ | nindent 6 }}
  podMetricsEndpoints:
    - port: metrics
      interval: {{ .interval }}
      {{- with .scrapeTimeout }}
      scrapeTimeout: {{ . }}
      {{- end }}
      {{- with .metricRelabelings }}
      metricRelabelings:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      relabelings:
        - action: replace
          sourceLabels: [__meta_kubernetes_pod_node_name]
          targetLabel: node
        {{- with .relabelings }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
{{- end }}
{{- end }}
