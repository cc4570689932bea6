{{/* Names are fixed: the policies are cluster-wide, and a node has room for one daemon. */}}
{{- define "podip-observer.selector" -}}
app.kubernetes.io/name: podip-observer
{{- end }}

{{- define "podip-observer.labels" -}}
{{ include "podip-observer.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
{{- end }}

{{/* Takes the root context and a map of further labels. */}}
{{- define "podip-observer.labelsWith" -}}
{{ merge (dict) (last . | default dict) (include "podip-observer.labels" (first .) | fromYaml) | toYaml }}
{{- end }}

{{- define "podip-observer.image" -}}
{{- with .Values.image }}
{{- if .digest }}{{ .repository }}@{{ .digest }}
{{- else }}{{ .repository }}:{{ .tag | default $.Chart.AppVersion }}
{{- end }}
{{- end }}
{{- end }}

{{- define "podip-observer.criSocket" -}}
{{- $presets := dict
  "containerd" "/run/containerd/containerd.sock"
  "k3s" "/run/k3s/containerd/containerd.sock"
  "rke2" "/run/k3s/containerd/containerd.sock"
  "k0s" "/run/k0s/containerd.sock"
  "microk8s" "/var/snap/microk8s/common/run/containerd.sock"
  "crio" "/var/run/crio/crio.sock" }}
{{- .Values.runtime.socket | default (get $presets .Values.runtime.preset) }}
{{- end }}

{{/*
Where the container sees the socket's directory. That is the node's own path, because a runtime may keep
pods' namespaces below it, unless the container's other mounts would end up inside this read-only one.
*/}}
{{- define "podip-observer.runtimeMount" -}}
{{- $directory := include "podip-observer.criSocket" . | dir }}
{{- if has $directory (list "/" "/run" "/var" "/var/run") }}/runtime{{ else }}{{ $directory }}{{ end }}
{{- end }}

{{/* Empty with the gate off. An upgrade with --reuse-values can lack these keys. */}}
{{- define "podip-observer.nriSocket" -}}
{{- if (.Values.gate).enabled }}{{ .Values.gate.nriSocket | default "/var/run/nri/nri.sock" }}{{ end }}
{{- end }}

{{- define "podip-observer.sendsEvents" -}}
{{- if and (ne (toString .Values.events) "false") (not (has "none" .Values.publish)) }}true{{ end }}
{{- end }}

{{- define "podip-observer.listen" -}}
{{- with .Values.listen }}
{{- if contains ":" .address }}[{{ .address }}]{{ else }}{{ .address }}{{ end }}:{{ int .port }}
{{- end }}
{{- end }}

{{- define "podip-observer.probeTarget" -}}
port: metrics
{{- if not (has .Values.listen.address (list "" "::" "0.0.0.0")) }}
host: {{ .Values.listen.address | quote }}
{{- end }}
{{- end }}

{{/* A duration such as 1m30s in milliseconds. A bare number is seconds. */}}
{{- define "podip-observer.milliseconds" -}}
{{- $sum := 0.0 }}
{{- range regexFindAll "[0-9.]+ ?(ms|s|m)?" (toString .) -1 }}
{{- $unit := get (dict "ms" 1 "m" 60000) (regexFind "[a-z]+" .) | default 1000 }}
{{- $sum = addf $sum (mulf (regexFind "[0-9.]+" .) $unit) }}
{{- end }}
{{- $sum }}
{{- end }}

{{/* What the schema cannot explain well: values that contradict each other. */}}
{{- define "podip-observer.validate" -}}
{{- $observesOnly := has "none" .Values.publish }}
{{- if and $observesOnly (gt (len .Values.publish) 1) }}
{{- fail "publish: none cannot be combined with another mode" }}
{{- end }}
{{- if and $observesOnly .Values.followHostIP }}
{{- fail "followHostIP writes to pods, so it cannot be combined with publish: [none]" }}
{{- end }}
{{- if and $observesOnly (.Values.gate).enabled (not (.Values.gate).subscribers) }}
{{- fail "with publish: [none] the gate has nothing to wait for but gate.subscribers, which is empty" }}
{{- end }}
{{- $settle := include "podip-observer.milliseconds" ((.Values.gate).settle | default 0) | float64 }}
{{- $timeout := include "podip-observer.milliseconds" ((.Values.gate).timeout | default 1) | float64 }}
{{- if and (.Values.gate).enabled (ge $settle $timeout) }}
{{- fail "gate.settle must be shorter than gate.timeout, or no hold could end in time" }}
{{- end }}
{{- if and (eq (toString .Values.policies.keepEarlyIP) "true") (not (include "podip-observer.writesStatus" .)) }}
{{- fail "policies.keepEarlyIP keeps an IP in the pod's status, so publish must include status or auto" }}
{{- end }}
{{- if and .Values.monitoring.podMonitor.enabled (or (hasPrefix "127." .Values.listen.address) (eq .Values.listen.address "::1")) }}
{{- fail "monitoring.podMonitor scrapes the node's IP, so listen.address cannot be a loopback address" }}
{{- end }}
{{- if hasKey .Values.podLabels "app.kubernetes.io/name" }}
{{- fail "podLabels cannot set app.kubernetes.io/name, which selects the DaemonSet's pods" }}
{{- end }}
{{- end }}
