{{- include "podip-observer.readValues" . -}}
{{- if .Values.serviceAccount.create }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ include "podip-observer.account" . | toYaml }}
  namespace: {{ include "podip-observer.namespace" . | toYaml }}
  {{- include "podip-observer.marks" (list . (dict) .Values.serviceAccount.annotations) | nindent 2 }}
{{- end }}
{{- if .Values.rbac.create }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "podip-observer.name" . | toYaml }}
  {{- include "podip-observer.marks" (list .) | nindent 2 }}
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [get, list, watch]
  {{- if not (has "none" .Values.publish) }}
  - apiGroups: [""]
    resources: [pods/status]
    verbs: [patch]
  {{- end }}
  {{- if include "podip-observer.sendsEvents" . }}
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
  {{- end }}
  {{- if or .Values.followHostIP .Values.startupTaint }}
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get, list, watch{{ if .Values.startupTaint }}, patch{{ end }}]
  {{- else if .Values.gate.enabled }}
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get]
  {{- end }}
  {{- if has (include "podip-observer.gateEngine" .) (list "kube-router" "kube-network-policies") }}
  - apiGroups: [networking.k8s.io]
    resources: [networkpolicies]
    verbs: [list]
  {{- end }}
  {{- if and .Values.gate.enabled .Values.gate.awaitPeers }}
  - apiGroups: [""]
    resources: [services]
    verbs: [get]
  - apiGroups: [discovery.k8s.io]
    resources: [endpointslices]
    verbs: [list]
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ include "podip-observer.name" . | toYaml }}
  {{- include "podip-observer.marks" (list .) | nindent 2 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: {{ include "podip-observer.name" . | toYaml }}
subjects:
  - kind: ServiceAccount
    name: {{ include "podip-observer.account" . | toYaml }}
    namespace: {{ include "podip-observer.namespace" . | toYaml }}
{{- end }}
