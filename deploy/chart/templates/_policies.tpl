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
`map` is the map's expression, with %s for the pod.
*/}}
{{- define "podip-observer.changesOnly" -}}
{{- $new := printf .map "object" }}
{{- $old := printf .map "oldObject" -}}
{{ $new }}.all(k, k in {{ toJson .keys }} ||
(k in {{ $old }} ? {{ $old }}[k] == {{ $new }}[k] : {{ with .additions }}k in {{ toJson . }}{{ else }}false{{ end }})) &&
{{ $old }}.all(k, k in {{ toJson .keys }} || k in {{ $new }})
{{- end }}

{{/* The version of MutatingAdmissionPolicy that the values name, or the newest served, or nothing. */}}
{{- define "podip-observer.mutatingVersion" -}}
{{- $version := "" }}
{{- range list "v1alpha1" "v1beta1" "v1" }}
{{- if $.Capabilities.APIVersions.Has (printf "admissionregistration.k8s.io/%s/MutatingAdmissionPolicy" .) }}
{{- $version = . }}
{{- end }}
{{- end }}
{{- with .Values.policies.mutatingAPIVersion }}{{ eq . "auto" | ternary $version . }}{{ end }}
{{- end }}

{{- define "podip-observer.howToServeMutatingPolicies" -}}
It is on from Kubernetes 1.36; on 1.34 and 1.35 start the apiserver with --feature-gates=MutatingAdmissionPolicy=true --runtime-config=admissionregistration.k8s.io/v1beta1=true.
{{- end }}

{{- define "podip-observer.mutatingAPIVersion" -}}
{{- include "podip-observer.validate" . }}
{{- with include "podip-observer.mutatingVersion" . -}}
admissionregistration.k8s.io/{{ . }}
{{- else }}
{{- fail (printf "followHostIP, and policies.keepEarlyIP or policies.stripAnnotations set to true, need MutatingAdmissionPolicy, which this cluster does not serve. %s To render without a cluster, set policies.mutatingAPIVersion to v1 or v1beta1." (include "podip-observer.howToServeMutatingPolicies" .)) }}
{{- end }}
{{- end }}

{{/* Takes the root context, a value of true, false or auto, and whether the policy would be of use. */}}
{{- define "podip-observer.installsPolicy" -}}
{{- $value := index . 1 | toString }}
{{- if or (eq $value "true") (and (eq $value "auto") (last .) (include "podip-observer.mutatingVersion" (first .))) }}true{{ end }}
{{- end }}

{{- define "podip-observer.keepsEarlyIP" -}}
{{- include "podip-observer.installsPolicy" (list . .Values.policies.keepEarlyIP (include "podip-observer.writesStatus" .)) }}
{{- end }}

{{- define "podip-observer.stripsAnnotations" -}}
{{- include "podip-observer.installsPolicy" (list . .Values.policies.stripAnnotations (not (has "none" .Values.publish))) }}
{{- end }}
