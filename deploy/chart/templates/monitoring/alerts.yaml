{{- with .Values.monitoring.alerts }}
{{- if .enabled -}}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: podip-observer
  namespace: {{ $.Release.Namespace }}
  labels:
    {{- include "podip-observer.labelsWith" (list $ .labels) | nindent 4 }}
spec:
  {{- $.Files.Get "files/alerts.yaml" | trim | nindent 2 }}
{{- end }}
{{- end }}
