{{- include "podip-observer.readValues" . -}}
{{- $events := and .Values.policies.confine (include "podip-observer.sendsEvents" .) }}
{{- $ownNode := "request.userInfo.?extra[?'authentication.kubernetes.io/node-name'][?0].orValue('')" }}
{{- $policies := dict }}
{{- if $events }}
{{- $_ := set $policies "events" (dict "operation" "CREATE" "resource" "events" "rules" (dict
  "podip-observer may report only on pods, and only as its own node"
  (printf "object.involvedObject.?kind.orValue('') == 'Pod' && object.?source.?component.orValue('') == 'podip-observer' &&\nobject.source.?host.orValue('none') == %s" $ownNode))) }}
{{- end }}
{{- /* The right to patch every node is too much to grant unconfined, whatever policies.confine says. */}}
{{- with .Values.startupTaint }}
{{- $_ := set $policies "taint" (dict "operation" "UPDATE" "resource" "nodes" "rules" (dict
  "podip-observer may write only to its own node"
  (printf "object.metadata.name == %s" $ownNode)
  "podip-observer may only remove its startup taint"
  (printf "object.spec.?taints.orValue([]) == oldObject.spec.?taints.orValue([]).filter(t, t.key != '%s') &&\n%s &&\n%s" .
    (include "podip-observer.changesOnly" (dict "map" "dyn(%s.spec)" "keys" (list "taints")))
    (include "podip-observer.changesOnly" (dict "map" "dyn(%s.metadata)" "keys" (list "managedFields")))))) }}
{{- end }}
{{- range $name, $policy := $policies }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: podip-observer-confine-{{ $name }}
  {{- include "podip-observer.marks" (list $) | nindent 2 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [""]
        apiVersions: [v1]
        operations: [{{ $policy.operation }}]
        resources: [{{ $policy.resource }}]
  matchConditions:
    - name: the-daemon
      expression: {{ include "podip-observer.isDaemon" $ }}
  validations:
    {{- range $message, $expression := $policy.rules }}
    - message: {{ $message }}
      expression: >-
        {{- $expression | nindent 8 }}
    {{- end }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: podip-observer-confine-{{ $name }}
  {{- include "podip-observer.marks" (list $) | nindent 2 }}
spec:
  policyName: podip-observer-confine-{{ $name }}
  validationActions: [Deny]
{{- end }}
