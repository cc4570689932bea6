{{- if .Values.policies.confine -}}
{{- $writesStatus := not (empty (include "podip-observer.writesStatus" .)) }}
{{- $ipFields := ternary (list "podIP" "podIPs") (list) $writesStatus }}
{{- $hostFields := ternary (list "hostIP" "hostIPs") (list) $writesStatus }}
{{- $annotations := include "podip-observer.writtenAnnotations" . | fromJsonArray }}
{{- $ownNode := "oldObject.spec.?nodeName.orValue('') != '' &&\nrequest.userInfo.?extra[?'authentication.kubernetes.io/node-name'][?0].orValue('') == oldObject.spec.nodeName" }}
{{- $status := include "podip-observer.changesOnly" (dict "map" "dyn(%s.status)" "keys" $ipFields "additions" $hostFields) }}
{{- $metadata := include "podip-observer.changesOnly" (dict "map" "dyn(%s.metadata)" "keys" (list "annotations" "managedFields")) }}
{{- $ownKeys := include "podip-observer.changesOnly" (dict "map" "%s.metadata.?annotations.orValue({})" "keys" $annotations) -}}
# RBAC on pods/status also allows changing the labels and phase of any pod in the cluster.
# This narrows it to the daemon's own fields, on the pods of the node that its token names.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: podip-observer-confine
  labels:
    {{- include "podip-observer.labels" . | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [""]
        apiVersions: [v1]
        operations: [UPDATE]
        resources: [pods/status]
  # The apiserver converts both pods anew for each stage of a policy. So the match condition holds
  # all four rules, which ends an allowed write there, and the validations only name the broken one.
  matchConditions:
    - name: the-daemon-breaks-a-rule
      expression: >-
        request.userInfo.username == '{{ include "podip-observer.username" . }}' && !(
        {{- list $ownNode $status $metadata $ownKeys | join " &&\n" | nindent 8 }})
  validations:
    - message: podip-observer may write only to pods of its own node
      expression: >-
        {{- $ownNode | nindent 8 }}
    - message: podip-observer may change no status field but those of its publish modes
      expression: >-
        {{- $status | nindent 8 }}
    - message: podip-observer may change no metadata but annotations
      expression: >-
        {{- $metadata | nindent 8 }}
    - message: podip-observer may change no annotation but those of its publish modes
      expression: >-
        {{- $ownKeys | nindent 8 }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: podip-observer-confine
  labels:
    {{- include "podip-observer.labels" . | nindent 4 }}
spec:
  policyName: podip-observer-confine
  validationActions: [Deny]
{{- end }}
