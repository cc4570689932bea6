{{/* off, on or strict. */}}
{{- define "podip-observer.gateMode" -}}
{{- if not .Values.gate.enabled }}off{{ else if .Values.gate.strict }}strict{{ else }}on{{ end }}
{{- end }}

{{- define "podip-observer.gateEngine" -}}
{{- if .Values.gate.enabled }}{{ .Values.gate.engine | default "none" }}{{ end }}
{{- end }}

{{/* The release's own, so that the webhook and the uninstall hook can start. */}}
{{- define "podip-observer.lenientNamespaces" -}}
{{- append (.Values.gate.lenientNamespaces | default list) (include "podip-observer.namespace" .) | uniq | join "," }}
{{- end }}

{{/* An install that has had the gate on keeps the mounts, so that its daemons can leave the chain. */}}
{{- define "podip-observer.mountsCNI" -}}
{{- if .Values.gate.enabled }}true
{{- else }}
{{- range dig "spec" "template" "spec" "volumes" (list) (lookup "apps/v1" "DaemonSet" (include "podip-observer.namespace" .) (include "podip-observer.name" .)) }}
{{- if eq .name "cni-conf" }}true{{ end }}
{{- end }}
{{- end }}
{{- end }}

{{/*
The node's directories that the gate needs, by the names of their volumes. Each is mounted at its own
path, since the runtime reads these paths in the gate's entry.
*/}}
{{- define "podip-observer.gateDirectories" -}}
{{- if include "podip-observer.mountsCNI" . }}
{{- $presets := dict
  "k3s" (list "/var/lib/rancher/k3s/agent/etc/cni/net.d" "/var/lib/rancher/k3s/data/cni")
  "microk8s" (list "/var/snap/microk8s/current/args/cni-network" "/var/snap/microk8s/current/opt/cni/bin") }}
{{- $preset := get $presets .Values.runtime.preset | default (list "/etc/cni/net.d" "/opt/cni/bin") }}
cni-conf: {{ .Values.runtime.cniConfDirectory | default (first $preset) | clean | quote }}
cni-bin: {{ .Values.runtime.cniBinDirectory | default (last $preset) | clean | quote }}
{{- end }}
{{- if .Values.gate.enabled }}
gate-socket: /run/podip-observer-gate
{{- end }}
{{- if eq (include "podip-observer.gateEngine" .) "calico" }}
calico: /var/run/calico
{{- end }}
{{- end }}

{{- define "podip-observer.gateSettings" -}}
{{- $directories := include "podip-observer.gateDirectories" . | fromYaml }}
{{- if hasKey $directories "cni-conf" }}
CNI_CONF_DIR: {{ get $directories "cni-conf" | quote }}
CNI_BIN_DIR: {{ get $directories "cni-bin" | quote }}
{{- end }}
{{- if .Values.gate.enabled }}
GATE: {{ include "podip-observer.gateMode" . | quote }}
GATE_CONFIG_MAP: {{ printf "%s/podip-observer-gate" (include "podip-observer.namespace" .) | quote }}
GATE_ENGINE: {{ include "podip-observer.gateEngine" . | quote }}
GATE_TIMEOUT: {{ .Values.gate.timeout | default "5s" | quote }}
GATE_SETTLE: {{ .Values.gate.settle | default "0s" | quote }}
GATE_SUBSCRIBERS: {{ join "," .Values.gate.subscribers | quote }}
{{- if .Values.gate.strict }}
GATE_LENIENT_NAMESPACES: {{ include "podip-observer.lenientNamespaces" . | quote }}
GATE_AWAITS_KEEP_RULE: {{ ternary "off" "on" (empty (include "podip-observer.keepsEarlyIP" .)) | quote }}
{{- end }}
{{- end }}
{{- end }}

{{- define "podip-observer.validateGate" -}}
{{- if .Values.gate.enabled }}
{{- $engine := include "podip-observer.gateEngine" . }}
{{- if and (eq $engine "kube-router") (not (include "podip-observer.writesStatus" .)) }}
{{- fail "kube-router reads only a pod's status, so with gate.engine=kube-router publish must include status or auto" }}
{{- end }}
{{- if and (has "none" .Values.publish) (not .Values.gate.subscribers) (eq $engine "none") }}
{{- fail "with publish: [none] the gate has nothing to wait for but gate.subscribers, which is empty" }}
{{- end }}
{{- $settle := include "podip-observer.milliseconds" (.Values.gate.settle | default 0) | float64 }}
{{- $timeout := include "podip-observer.milliseconds" (.Values.gate.timeout | default 5) | float64 }}
{{- if gt $timeout 20000.0 }}
{{- fail "gate.timeout must be at most 20s, or kubelet could take the runtime for dead" }}
{{- end }}
{{- if ge $settle $timeout }}
{{- fail "gate.settle must be shorter than gate.timeout, or no hold could end in time" }}
{{- end }}
{{- $lenient := include "podip-observer.lenientNamespaces" . | splitList "," }}
{{- range .Values.excludeNamespaces }}
{{- if and $.Values.gate.strict (not (has . $lenient)) }}
{{- fail (printf "no pod of the excluded namespace %s could pass a strict gate; add it to gate.lenientNamespaces" .) }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}

{{- define "podip-observer.uninstallMetadata" -}}
{{- $hook := dict
  "helm.sh/hook" "pre-delete"
  "helm.sh/hook-delete-policy" "before-hook-creation,hook-succeeded,hook-failed" -}}
name: {{ include "podip-observer.name" . }}-uninstall
namespace: {{ include "podip-observer.namespace" . }}
{{ include "podip-observer.marks" (list . (dict) $hook) }}
{{- end }}
