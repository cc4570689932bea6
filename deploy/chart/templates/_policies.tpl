{{/* What the values mean for the policies. A template that answers yes or no gives "true" or nothing. */}}

{{- define "podip-observer.writesStatus" -}}
{{- if or (has "status" .Values.publish) (has "auto" .Values.publish) }}true{{ end }}
{{- end }}

{{/*
The annotations that the daemon may change, as a JSON list. Every writing mode has our two keys: the
daemon removes them from pods that carry them, and during an upgrade a 0.3 daemon still adds them.
*/}}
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
CEL that holds if a write changes no annotations but those that it takes. The apiserver's time for a
loop grows with the square of its length, to seconds for 30,000 keys. So a pod with more than 1,024,
to which the daemon adds none, is only checked for this: some of ours go, and the count of the others stays.
*/}}
{{- define "podip-observer.changesOnlyAnnotations" -}}
{{- $map := "%s.metadata.?annotations.orValue({})" }}
{{- $new := printf $map "object" }}
{{- $old := printf $map "oldObject" -}}
(object.metadata.?annotations == oldObject.metadata.?annotations ||
(size({{ $new }}) <= 1024 && size({{ $old }}) <= 1024
? {{ include "podip-observer.changesOnly" (dict "map" $map "keys" .) }}
: size({{ $new }}) < size({{ $old }}) &&
size({{ $new }}) - size({{ toJson . }}.filter(k, k in {{ $new }})) ==
size({{ $old }}) - size({{ toJson . }}.filter(k, k in {{ $old }}))))
{{- end }}

{{/*
CEL that holds for a service account. Takes the root context and the account's name. For a name of ours
the namespace and a prefix are left open, because kustomize changes those without changing any
expression. Any other name could be somebody else's too.
*/}}
{{- define "podip-observer.isAccount" -}}
{{- $name := last . }}
{{- if has $name (list "podip-observer" "podip-observer-webhook") -}}
request.userInfo.username.startsWith('system:serviceaccount:') && request.userInfo.username.endsWith('{{ $name }}')
{{- else -}}
request.userInfo.username == 'system:serviceaccount:{{ include "podip-observer.namespace" (first .) }}:{{ $name }}'
{{- end }}
{{- end }}

{{- define "podip-observer.isDaemon" -}}
{{ include "podip-observer.isAccount" (list . (include "podip-observer.account" .)) }}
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
{{- $value := first . }}
{{- if or (eq $value "true") (and (eq $value "auto") (last .)) }}true{{ end }}
{{- end }}

{{- define "podip-observer.keepsEarlyIP" -}}
{{- include "podip-observer.isOn" (list .Values.policies.keepEarlyIP (include "podip-observer.writesStatus" .)) }}
{{- end }}

{{/* The rules that change other people's writes to pods, by name. Each has a file in rules/. */}}
{{- define "podip-observer.rules" -}}
{{- if include "podip-observer.keepsEarlyIP" . }}
keep-early-ip: {operations: [UPDATE], resources: [pods/status], reinvocationPolicy: Never, retriesLargePods: true}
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
