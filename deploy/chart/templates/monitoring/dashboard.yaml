{{- with .Values.monitoring.dashboard }}
{{- if .enabled -}}
apiVersion: v1
kind: ConfigMap
metadata:
  name: podip-observer-dashboard
  namespace: {{ .namespace | default $.Release.Namespace }}
  labels:
    {{- include "podip-observer.labelsWith" (list $ .labels) | nindent 4 }}
data:
  podip-observer.json: |
    {{- $.Files.Get "files/dashboard.json" | trim | nindent 4 }}
{{- end }}
{{- end }}
