{{- include "podip-observer.readValues" . -}}
# Daemons take the gate out of the CNI chain when this says off or is deleted. It reaches them before
# an upgrade or an uninstall ends them.
apiVersion: v1
kind: ConfigMap
metadata:
  name: podip-observer-gate
  namespace: {{ include "podip-observer.namespace" . | toYaml }}
  {{- include "podip-observer.marks" (list .) | nindent 2 }}
data:
  gate: {{ include "podip-observer.gateMode" . | quote }}
{{- if and .Values.gate.enabled .Values.rbac.create }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: podip-observer-gate
  namespace: {{ include "podip-observer.namespace" . | toYaml }}
  {{- include "podip-observer.marks" (list .) | nindent 2 }}
rules:
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [podip-observer-gate]
    verbs: [list, watch]
  # A daemon that is stopped asks whether another will come.
  - apiGroups: [apps]
    resources: [daemonsets]
    verbs: [list]
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: podip-observer-gate
  namespace: {{ include "podip-observer.namespace" . | toYaml }}
  {{- include "podip-observer.marks" (list .) | nindent 2 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: podip-observer-gate
subjects:
  - kind: ServiceAccount
    name: {{ include "podip-observer.account" . | toYaml }}
    namespace: {{ include "podip-observer.namespace" . | toYaml }}
{{- end }}
