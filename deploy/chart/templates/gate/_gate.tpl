{{/* off, on or strict. */}}
{{- define "podip-observer.gateMode" -}}
{{- if not .Values.gate.enabled }}off{{ else if .Values.gate.strict }}strict{{ else }}on{{ end }}
{{- end }}

{{- define "podip-observer.hasBackstop" -}}
{{- if and .Values.gate.enabled .Values.gate.strict (include "podip-observer.writesStatus" .) }}true{{ end }}
{{- end }}

{{- define "podip-observer.gateTimeout" -}}
{{- .Values.gate.timeout | default (ternary "15s" "5s" .Values.gate.strict) }}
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
GATE_CONFIG_MAP: $(POD_NAMESPACE)/podip-observer-gate
GATE_ENGINE: {{ include "podip-observer.gateEngine" . | quote }}
GATE_TIMEOUT: {{ include "podip-observer.gateTimeout" . | quote }}
GATE_SETTLE: {{ quote .Values.gate.settle }}
GATE_SUBSCRIBERS: {{ join "," .Values.gate.subscribers | quote }}
GATE_AWAIT_PEERS: {{ ternary "on" "off" .Values.gate.awaitPeers | quote }}
{{- if .Values.gate.strict }}
GATE_LENIENT_NAMESPACES: {{ include "podip-observer.lenientNamespaces" (list . "$(POD_NAMESPACE)") | quote }}
GATE_STRICT_NAMESPACES: {{ join "," .Values.gate.strictNamespaces | quote }}
GATE_AWAITS_KEEP_RULE: "on"
GATE_REQUIRE_PERSISTENCE: {{ ternary "on" "off" .Values.gate.requirePersistence | quote }}
GATE_ORPHAN_TIMEOUT: {{ quote .Values.gate.orphanTimeout }}
{{- end }}
{{- end }}
{{- end }}

{{- define "podip-observer.validateGate" -}}
{{- if .Values.gate.enabled }}
{{- $engine := include "podip-observer.gateEngine" . }}
{{- if and (has $engine (list "kube-router" "kube-network-policies")) (not (include "podip-observer.writesStatus" .)) }}
{{- fail (printf "%s reads only a pod's status, so with gate.engine=%s publish must include status or auto" $engine $engine) }}
{{- end }}
{{- if and (has "none" .Values.publish) (not .Values.gate.subscribers) (eq $engine "none") }}
{{- fail "with publish: [none] the gate has nothing to wait for but gate.subscribers, which is empty" }}
{{- end }}
{{- $settle := include "podip-observer.milliseconds" .Values.gate.settle | int64 }}
{{- $timeout := include "podip-observer.gateTimeout" . | include "podip-observer.milliseconds" | int64 }}
{{- if gt $timeout 20000 }}
{{- fail "gate.timeout must be at most 20s, or kubelet could take the runtime for dead" }}
{{- end }}
{{- if ge $settle $timeout }}
{{- fail "gate.settle must be shorter than gate.timeout, or no hold could end in time" }}
{{- end }}
{{- /* As in the daemon, one pattern must match the other as if that were a name. */}}
{{- $lenient := include "podip-observer.lenientNamespaces" (list . (include "podip-observer.namespace" .)) }}
{{- range $excluded := .Values.excludeNamespaces }}
{{- range $strict := $.Values.gate.strictNamespaces | default (list "*") }}
{{- $overlap := include "podip-observer.matching" (list $strict $excluded) | default (include "podip-observer.matching" (list $excluded $strict)) }}
{{- if and $.Values.gate.strict $overlap (not (include "podip-observer.matching" (list $lenient $overlap))) }}
{{- fail (printf "no pod of the excluded namespace %s could pass a strict gate; add it to gate.lenientNamespaces" $overlap) }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}

{{/* Takes patterns with commas between them, and a name. Gives the name if one of them matches it. */}}
{{- define "podip-observer.matching" -}}
{{- if regexMatch (first . | replace "," "|" | replace "*" ".*" | printf "^(%s)$") (last .) }}{{ last . }}{{ end }}
{{- end }}

{{/* One sentence for Helm's notes. */}}
{{- define "podip-observer.gatePromise" -}}
{{- $gate := .Values.gate }}
{{- $awaited := list }}
{{- if ne $gate.engine "none" }}{{ $awaited = append $awaited (print $gate.engine " polices it") }}{{ end }}
{{- with $gate.subscribers }}{{ $awaited = append $awaited (printf "it is acknowledged by %s" (join " and " .)) }}{{ end }}
{{- $inForce := join " and " $awaited | default "its IP is on the apiserver, which does not show that any policy applies" }}
{{- if and $gate.enabled $gate.strict }}
{{- $lenient := include "podip-observer.lenientNamespaces" (list . (include "podip-observer.namespace" .)) | splitList "," | uniq | join ", " -}}
The gate is strict: outside {{ $lenient }}, no pod{{ with $gate.strictNamespaces | default .Values.includeNamespaces }} in {{ join ", " . }}{{ end }} starts before {{ $inForce }}.
New pods stay Pending while a daemon is down. docs/gate.md lists the exceptions, and what to do in an emergency.
{{- else if $gate.enabled -}}
The gate is on: no pod is refused, and while its daemon runs, each waits up to {{ include "podip-observer.gateTimeout" . }} until {{ $inForce }}.
{{- else if $gate.strict -}}
There is NO GATE, and no pod is held: gate.strict does nothing without gate.enabled=true.
{{- end }}
{{- end }}

{{- define "podip-observer.uninstallMetadata" -}}
{{- $hook := dict
  "helm.sh/hook" "pre-delete"
  "helm.sh/hook-output-log-policy" "hook-failed"
  "helm.sh/hook-delete-policy" "before-hook-creation,hook-succeeded,hook-failed" -}}
name: {{ include "podip-observer.name" . }}-uninstall
namespace: {{ include "podip-observer.namespace" . | toYaml }}
{{ include "podip-observer.marks" (list . (dict) $hook) }}
{{- end }}
