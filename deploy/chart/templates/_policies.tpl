{{/* What the values mean for the policies. A template that answers yes or no gives "true" or nothing. */}}

{{- define "podip-observer.writesStatus" -}}
{{- if or (has "status" .Values.publish) (has "auto" .Values.publish) }}true{{ end }}
{{- end }}

{{/* The annotations that the chosen modes write, as a JSON list. */}}
{{- define "podip-observer.writtenAnnotations" -}}
{{- $keys := list }}
{{- if not (has "none" .Values.publish) }}
{{- $keys = list "podip-observer/pod-ips" "podip-observer/sandbox-id" }}
{{- end }}
{{- if .Values.followHostIP }}
{{- $keys = append $keys "podip-observer/node-ips" }}
{{- end }}
{{- /* With auto, Calico may be installed later than this chart. */}}
{{- if or (has "calico" .Values.publish) (has "auto" .Values.publish) }}
{{- $keys = concat $keys (list "cni.projectcalico.org/podIP" "cni.projectcalico.org/podIPs") }}
{{- end }}
{{- if has "aws" .Values.publish }}
{{- $keys = append $keys "vpc.amazonaws.com/pod-ips" }}
{{- end }}
{{- toJson $keys }}
{{- end }}

{{/*
CEL that holds if a write changes nothing in a map but `keys`, and adds nothing else but `additions`.
`map` is the map's expression, with %s for the object. `of` can name other objects, the new one first.
*/}}
{{- define "podip-observer.changesOnly" -}}
{{- $new := printf .map (.of | default (list "object") | first) }}
{{- $old := printf .map (.of | default (list "oldObject") | last) -}}
{{ $new }}.all(k, k in {{ toJson .keys }} ||
(k in {{ $old }} ? {{ $old }}[k] == {{ $new }}[k] : {{ with .additions }}k in {{ toJson . }}{{ else }}false{{ end }})) &&
{{ $old }}.all(k, k in {{ toJson .keys }} || k in {{ $new }})
{{- end }}

{{/*
CEL that holds for a service account with this name. Its namespace and a prefix are left open,
because kustomize changes those without changing any expression.
*/}}
{{- define "podip-observer.isAccount" -}}
request.userInfo.username.startsWith('system:serviceaccount:') && request.userInfo.username.endsWith('{{ . }}')
{{- end }}

{{/* The version of MutatingAdmissionPolicy that the values name, or the newest served, or nothing. */}}
{{- define "podip-observer.mutatingVersion" -}}
{{- $version := "" }}
{{- range list "v1alpha1" "v1beta1" "v1" }}
{{- if $.Capabilities.APIVersions.Has (printf "admissionregistration.k8s.io/%s/MutatingAdmissionPolicy" .) }}
{{- $version = . }}
{{- end }}
{{- end }}
{{- with .Values.policies.mutatingAPIVersion }}
{{- if eq . "auto" }}{{ $version }}{{ else if ne . "none" }}{{ . }}{{ end }}
{{- end }}
{{- end }}

{{/* Takes a value of true, false or auto, and whether the rule would be of use. */}}
{{- define "podip-observer.isOn" -}}
{{- $value := first . | toString }}
{{- if or (eq $value "true") (and (eq $value "auto") (last .)) }}true{{ end }}
{{- end }}

{{- define "podip-observer.keepsEarlyIP" -}}
{{- include "podip-observer.isOn" (list .Values.policies.keepEarlyIP (include "podip-observer.writesStatus" .)) }}
{{- end }}

{{/* The rules that change other people's writes to pods, by name. Each has a file in rules/. */}}
{{- define "podip-observer.rules" -}}
{{- if include "podip-observer.keepsEarlyIP" . }}
keep-early-ip: {operations: [UPDATE], resources: [pods/status], reinvocationPolicy: Never}
{{- end }}
{{- if .Values.followHostIP }}
follow-host-ip: {operations: [UPDATE], resources: [pods/status], reinvocationPolicy: Never}
{{- end }}
{{- if include "podip-observer.isOn" (list .Values.policies.stripAnnotations (not (has "none" .Values.publish))) }}
strip-annotations: {operations: [CREATE, UPDATE], resources: [pods, pods/status], reinvocationPolicy: IfNeeded}
{{- end }}
{{- end }}

{{/* Takes one of those rules. */}}
{{- define "podip-observer.podWrites" -}}
- apiGroups: [""]
  apiVersions: [v1]
  operations: [{{ join ", " .operations }}]
  resources: [{{ join ", " .resources }}]
{{- end }}

{{- define "podip-observer.usesWebhook" -}}
{{- if and (include "podip-observer.rules" .) (not (include "podip-observer.mutatingVersion" .)) }}true{{ end }}
{{- end }}

{{/* An upgrade with --reuse-values has none of the webhook's values, so their defaults are in a file. */}}
{{- define "podip-observer.webhookValues" -}}
{{- $values := .Files.Get "files/webhook-defaults.yaml" | fromYaml }}
{{- range $name, $value := .Values.webhook }}
{{- $_ := set $values $name $value }}
{{- end }}
{{- toYaml $values }}
{{- end }}
