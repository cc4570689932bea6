{{- include "podip-observer.readValues" . -}}
{{- with .Values.monitoring.alerts }}
{{- if .enabled }}
{{- $alerts := . }}
{{- $group := ($.Files.Get "files/alerts.yaml" | fromYaml).groups | first }}
{{- $rules := list }}
{{- $unknown := .disabled }}
{{- range $rule := $group.rules }}
{{- $unknown = without $unknown $rule.alert }}
{{- $_ := mergeOverwrite $rule.labels $alerts.ruleLabels }}
{{- with $alerts.runbookURL }}
{{- $_ := set $rule.annotations "runbook_url" (printf "%s#%s" . (lower $rule.alert)) }}
{{- end }}
{{- if not (has $rule.alert $alerts.disabled) }}
{{- $rules = append $rules $rule }}
{{- end }}
{{- end }}
{{- with $unknown }}
{{- fail (printf "monitoring.alerts.disabled names %s, which is no alert of this chart" (first .)) }}
{{- end -}}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ include "podip-observer.name" $ | toYaml }}
  namespace: {{ .namespace | default (include "podip-observer.namespace" $) | toYaml }}
  {{- include "podip-observer.marks" (list $ .labels .annotations) | nindent 2 }}
spec:
  groups:
    {{- list (set $group "rules" $rules) | toYaml | nindent 4 }}
{{- end }}
{{- end }}
