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

{{- define "podip-observer.username" -}}
system:serviceaccount:{{ .Release.Namespace }}:podip-observer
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

{{/* The annotations that the chosen modes write, as a CEL list. */}}
{{- define "podip-observer.writtenAnnotations" -}}
{{- $keys := list }}
{{- if not (has "none" .Values.publish) }}
{{- $keys = list "podip-observer/pod-ips" "podip-observer/sandbox-id" }}
{{- end }}
{{- if .Values.followHostIP }}
{{- $keys = append $keys "podip-observer/node-ips" }}
{{- end }}
{{- if has "calico" .Values.publish }}
{{- $keys = concat $keys (list "cni.projectcalico.org/podIP" "cni.projectcalico.org/podIPs") }}
{{- end }}
{{- if has "aws" .Values.publish }}
{{- $keys = append $keys "vpc.amazonaws.com/pod-ips" }}
{{- end }}
{{- toJson $keys }}
{{- end }}

{{- define "podip-observer.mutatingAPIVersion" -}}
{{- include "podip-observer.validate" . }}
{{- $group := "admissionregistration.k8s.io" }}
{{- if ne .Values.policies.mutatingAPIVersion "auto" }}
{{- $group }}/{{ .Values.policies.mutatingAPIVersion }}
{{- else if .Capabilities.APIVersions.Has (print $group "/v1/MutatingAdmissionPolicy") }}
{{- $group }}/v1
{{- else if .Capabilities.APIVersions.Has (print $group "/v1beta1/MutatingAdmissionPolicy") }}
{{- $group }}/v1beta1
{{- else }}
{{- fail "policies.keepEarlyIP, policies.stripAnnotations and followHostIP need MutatingAdmissionPolicy, which this cluster does not serve. It is on from Kubernetes 1.36; on 1.34 and 1.35 start the apiserver with --feature-gates=MutatingAdmissionPolicy=true --runtime-config=admissionregistration.k8s.io/v1beta1=true. To render without a cluster, set policies.mutatingAPIVersion to v1 or v1beta1." }}
{{- end }}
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
{{- if and .Values.policies.keepEarlyIP (not (has "status" .Values.publish)) }}
{{- fail "policies.keepEarlyIP keeps an IP in the pod's status, so publish must include status" }}
{{- end }}
{{- if and .Values.monitoring.podMonitor.enabled (or (hasPrefix "127." .Values.listen.address) (eq .Values.listen.address "::1")) }}
{{- fail "monitoring.podMonitor scrapes the node's IP, so listen.address cannot be a loopback address" }}
{{- end }}
{{- if hasKey .Values.podLabels "app.kubernetes.io/name" }}
{{- fail "podLabels cannot set app.kubernetes.io/name, which selects the DaemonSet's pods" }}
{{- end }}
{{- end }}
