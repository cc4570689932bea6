apiVersion: v1
kind: ServiceAccount
metadata:
  name: podip-observer
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "podip-observer.labels" . | nindent 4 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: podip-observer
  labels:
    {{- include "podip-observer.labels" . | nindent 4 }}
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
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: podip-observer
  labels:
    {{- include "podip-observer.labels" . | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: podip-observer
subjects:
  - kind: ServiceAccount
    name: podip-observer
    namespace: {{ .Release.Namespace }}
