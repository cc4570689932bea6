{{- include "podip-observer.readValues" . -}}
{{- with .Values.monitoring.dashboard }}
{{- if .enabled -}}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "podip-observer.name" $ }}-dashboard
  namespace: {{ .namespace | default (include "podip-observer.namespace" $) | toYaml }}
  {{- include "podip-observer.marks" (list $ .labels .annotations) | nindent 2 }}
data:
  podip-observer.json: |
    {{- $.Files.Get "files/dashboard.json" | trim | nindent 4 }}
{{- end }}
{{- end }}
