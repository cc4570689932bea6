{{- include "podip-observer.readValues" . -}}
{{- if .Values.policies.confine -}}
{{- $writesStatus := not (empty (include "podip-observer.writesStatus" .)) }}
{{- $ipFields := ternary (list "conditions" "podIP" "podIPs") (list "conditions") $writesStatus }}
{{- $hostFields := ternary (list "hostIP" "hostIPs") (list) $writesStatus }}
{{- $annotations := include "podip-observer.writtenAnnotations" . | fromJsonArray }}
{{- $ownNode := "oldObject.spec.?nodeName.orValue('') != '' &&\nrequest.userInfo.?extra[?'authentication.kubernetes.io/node-name'][?0].orValue('') == oldObject.spec.nodeName" }}
{{- $status := include "podip-observer.changesOnly" (dict "map" "dyn(%s.status)" "keys" $ipFields "additions" $hostFields) }}
{{- $others := "%s.status.?conditions.orValue([]).filter(c, !(c.type in ['podip-observer/Published', 'Ready']))" }}
{{- $ready := "%s.status.?conditions.orValue([]).filter(c, c.type == 'Ready')" }}
{{- $notReady := printf "%s.map(c, c.status) == %s.map(c, 'False')" (printf $ready "object") (printf $ready "oldObject") }}
{{- $conditions := printf "%s ==\n%s &&\n(%s == %s ||\n%s)" (printf $others "object") (printf $others "oldObject") (printf $ready "object") (printf $ready "oldObject") (ternary $notReady "false" $writesStatus) }}
{{- $metadata := include "podip-observer.changesOnly" (dict "map" "dyn(%s.metadata)" "keys" (list "annotations" "managedFields")) }}
{{- $ownKeys := include "podip-observer.changesOnlyAnnotations" $annotations -}}
# RBAC on pods/status also allows changing the labels and phase of any pod in the cluster.
# This narrows it to the daemon's own fields, on the pods of the node that its token names.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: podip-observer-confine
  {{- include "podip-observer.marks" (list .) | nindent 2 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [""]
        apiVersions: [v1]
        operations: [UPDATE]
        resources: [pods/status]
  # The apiserver converts both pods anew for each stage of a policy. So the match condition holds
  # all five rules, which ends an allowed write there, and the validations only name the broken one.
  matchConditions:
    - name: the-daemon-breaks-a-rule
      expression: >-
        {{ include "podip-observer.isDaemon" . }} && !(
        {{- list $ownNode $status $conditions $metadata $ownKeys | join " &&\n" | nindent 8 }})
  validations:
    - message: podip-observer may write only to pods of its own node
      expression: >-
        {{- $ownNode | nindent 8 }}
    - message: podip-observer may change no status field but those of its publish modes
      expression: >-
        {{- $status | nindent 8 }}
    - message: podip-observer may change no condition but its own, and Ready only to false
      expression: >-
        {{- $conditions | nindent 8 }}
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
  {{- include "podip-observer.marks" (list .) | nindent 2 }}
spec:
  policyName: podip-observer-confine
  validationActions: [Deny]
{{- end }}
