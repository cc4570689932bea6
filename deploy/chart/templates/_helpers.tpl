{{/* Admission policies, the webhook's registration and the gate's ConfigMap keep the names that the daemon knows. */}}
{{- define "podip-observer.name" -}}
{{ .Values.fullnameOverride | default .Values.nameOverride | default "podip-observer" }}
{{- end }}

{{- define "podip-observer.namespace" -}}
{{ .Values.namespaceOverride | default .Release.Namespace }}
{{- end }}

{{- define "podip-observer.account" -}}
{{ .Values.serviceAccount.name | default (include "podip-observer.name" .) }}
{{- end }}

{{/* The kubectl plugin finds the daemons by this label, so no value changes it. */}}
{{- define "podip-observer.selector" -}}
app.kubernetes.io/name: podip-observer
{{- end }}

{{/* Takes the root context and a map of further labels. */}}
{{- define "podip-observer.labels" -}}
{{- $root := first . }}
{{- $own := dict
  "app.kubernetes.io/name" "podip-observer"
  "app.kubernetes.io/instance" $root.Release.Name
  "app.kubernetes.io/part-of" "podip-observer"
  "app.kubernetes.io/version" $root.Chart.AppVersion }}
{{- merge (dict) (last . | default dict) $root.Values.commonLabels $own | toYaml }}
{{- end }}

{{/* An object's labels and annotations. Takes the root context, and then any further labels and annotations. */}}
{{- define "podip-observer.marks" -}}
{{- $given := concat . (list (dict) (dict)) -}}
labels:
  {{- include "podip-observer.labels" (slice $given 0 2) | nindent 2 }}
{{- with merge (dict) (index $given 2 | default dict) (first .).Values.commonAnnotations }}
annotations:
  {{- toYaml . | nindent 2 }}
{{- end }}
{{- end }}

{{/* The security context of every container but the daemon's. */}}
{{- define "podip-observer.unprivileged" -}}
runAsNonRoot: true
runAsUser: 65532
runAsGroup: 65532
allowPrivilegeEscalation: false
readOnlyRootFilesystem: true
capabilities:
  drop: [ALL]
seccompProfile:
  type: RuntimeDefault
{{- end }}

{{- define "podip-observer.image" -}}
{{- with .Values.image }}
{{- if .digest }}{{ .repository }}@{{ .digest }}
{{- else }}{{ .repository }}:{{ .tag | default $.Chart.AppVersion }}
{{- end }}
{{- end }}
{{- end }}

{{- define "podip-observer.sendsEvents" -}}
{{- if and .Values.events (not (has "none" .Values.publish)) }}true{{ end }}
{{- end }}

{{- define "podip-observer.listen" -}}
{{- with .Values.listen }}
{{- if contains ":" .address }}[{{ .address }}]{{ else }}{{ .address }}{{ end }}:{{ .port }}
{{- end }}
{{- end }}

{{- define "podip-observer.probeTarget" -}}
port: metrics
{{- if not (has .Values.listen.address (list "" "::" "0.0.0.0")) }}
host: {{ .Values.listen.address | quote }}
{{- end }}
{{- end }}

{{/* Refuses values that contradict each other. */}}
{{- define "podip-observer.validate" -}}
{{- if not .Values.publish }}
{{- fail "publish cannot be empty: write auto, or none to observe only" }}
{{- end }}
{{- $observesOnly := has "none" .Values.publish }}
{{- if and $observesOnly (gt (len .Values.publish) 1) }}
{{- fail "publish: none cannot be combined with another mode" }}
{{- end }}
{{- if and $observesOnly .Values.followHostIP }}
{{- fail "followHostIP writes to pods, so it cannot be combined with publish: [none]" }}
{{- end }}
{{- include "podip-observer.validateGate" . }}
{{- if and (eq .Values.policies.keepEarlyIP "true") (not (include "podip-observer.writesStatus" .)) }}
{{- fail "policies.keepEarlyIP keeps an IP in the pod's status, so publish must include status or auto" }}
{{- end }}
{{- if and .Values.monitoring.podMonitor.enabled (or (hasPrefix "127." .Values.listen.address) (eq .Values.listen.address "::1")) }}
{{- fail "monitoring.podMonitor scrapes the node's IP, so listen.address cannot be a loopback address" }}
{{- end }}
{{- range $value := list "podLabels" "commonLabels" }}
{{- if hasKey (get $.Values $value) "app.kubernetes.io/name" }}
{{- fail (printf "%s cannot set app.kubernetes.io/name, which selects the DaemonSet's pods" $value) }}
{{- end }}
{{- end }}
{{- if has (include "podip-observer.account" .) (list "default" (printf "%s-webhook" (include "podip-observer.name" .))) }}
{{- fail "the daemon needs a service account of its own, since admission policies confine it; change serviceAccount.name" }}
{{- end }}
{{- end }}
