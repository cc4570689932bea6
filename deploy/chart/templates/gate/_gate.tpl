{{/* off, on or strict. */}}
{{- define "podip-observer.gateMode" -}}
{{- if not .Values.gate.enabled }}off{{ else if .Values.gate.strict }}strict{{ else }}on{{ end }}
{{- end }}

{{- define "podip-observer.gateEngine" -}}
{{- if .Values.gate.enabled }}{{ .Values.gate.engine }}{{ end }}
{{- end }}

{{/* Takes the root context and the release's namespace, in which the webhook must be able to start. */}}
{{- define "podip-observer.lenientNamespaces" -}}
{{- append (first .).Values.gate.lenientNamespaces (last .) | join "," }}
{{- end }}

{{/* Kubelet fills in the namespace, since kustomize can move the pod but changes no variable. */}}
{{- define "podip-observer.gateSettings" -}}
{{- if .Values.gate.enabled }}
GATE: {{ include "podip-observer.gateMode" . | quote }}
GATE_CONFIG_MAP: $(POD_NAMESPACE)/podip-observer-gate
GATE_ENGINE: {{ include "podip-observer.gateEngine" . | quote }}
GATE_TIMEOUT: {{ quote .Values.gate.timeout }}
GATE_SETTLE: {{ quote .Values.gate.settle }}
GATE_SUBSCRIBERS: {{ join "," .Values.gate.subscribers | quote }}
{{- if .Values.gate.strict }}
GATE_LENIENT_NAMESPACES: {{ include "podip-observer.lenientNamespaces" (list . "$(POD_NAMESPACE)") | quote }}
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
{{- $settle := include "podip-observer.milliseconds" .Values.gate.settle | int64 }}
{{- $timeout := include "podip-observer.milliseconds" .Values.gate.timeout | int64 }}
{{- if gt $timeout 20000 }}
{{- fail "gate.timeout must be at most 20s, or kubelet could take the runtime for dead" }}
{{- end }}
{{- if ge $settle $timeout }}
{{- fail "gate.settle must be shorter than gate.timeout, or no hold could end in time" }}
{{- end }}
{{- /* As in the daemon, a lenient pattern must match the excluded one as if that were a name. */}}
{{- $lenient := include "podip-observer.lenientNamespaces" (list . (include "podip-observer.namespace" .)) | replace "," "|" | replace "*" ".*" | printf "^(%s)$" }}
{{- range .Values.excludeNamespaces }}
{{- if and $.Values.gate.strict (not (regexMatch $lenient .)) }}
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
namespace: {{ include "podip-observer.namespace" . | toYaml }}
{{ include "podip-observer.marks" (list . (dict) $hook) }}
{{- end }}
