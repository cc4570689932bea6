{{- include "podip-observer.readValues" . -}}
{{- if include "podip-observer.usesWebhook" . -}}
# With the right to patch its registration, the webhook could have any request in the cluster sent
# to it, and rewrite it. This narrows that right to the certificates, whatever policies.confine says.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: podip-observer-confine-webhook
  {{- include "podip-observer.marks" (list .) | nindent 2 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [admissionregistration.k8s.io]
        apiVersions: ["*"]
        operations: [UPDATE]
        resources: [mutatingwebhookconfigurations]
  matchConditions:
    - name: the-webhook
      expression: {{ include "podip-observer.isAccount" (list . (printf "%s-webhook" (include "podip-observer.name" .))) }}
  validations:
    - message: podip-observer's webhook may change nothing of its registration but caBundle
      expression: >-
        {{- include "podip-observer.changesOnly" (dict "map" "dyn(%s.metadata)" "keys" (list "managedFields" "generation")) | nindent 8 }} &&
        object.?webhooks.orValue([]).map(w, w.name) == oldObject.webhooks.map(w, w.name) &&
        object.webhooks.all(now, oldObject.webhooks.exists(old,
        {{- include "podip-observer.changesOnly" (dict "map" "dyn(%s)" "of" (list "now" "old") "keys" (list "clientConfig")) | nindent 8 }} &&
        {{- include "podip-observer.changesOnly" (dict "map" "dyn(%s.clientConfig)" "of" (list "now" "old") "keys" (list "caBundle")) | nindent 8 }}))
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: podip-observer-confine-webhook
  {{- include "podip-observer.marks" (list .) | nindent 2 }}
spec:
  policyName: podip-observer-confine-webhook
  validationActions: [Deny]
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ include "podip-observer.name" . }}-webhook
  namespace: {{ include "podip-observer.namespace" . | toYaml }}
  {{- include "podip-observer.marks" (list .) | nindent 2 }}
{{- if .Values.rbac.create }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "podip-observer.name" . }}-webhook
  {{- include "podip-observer.marks" (list .) | nindent 2 }}
rules:
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations]
    resourceNames: [podip-observer]
    verbs: [list, watch, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ include "podip-observer.name" . }}-webhook
  {{- include "podip-observer.marks" (list .) | nindent 2 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: {{ include "podip-observer.name" . }}-webhook
subjects:
  - kind: ServiceAccount
    name: {{ include "podip-observer.name" . }}-webhook
    namespace: {{ include "podip-observer.namespace" . | toYaml }}
{{- end }}
{{- end }}
