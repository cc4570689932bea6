{{- if .Values.policies.confine -}}
{{- $writesStatus := not (empty (include "podip-observer.writesStatus" .)) -}}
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
  matchConditions:
    - name: from-the-daemon
      expression: request.userInfo.username == '{{ include "podip-observer.username" . }}'
  variables:
    - name: statusFields
      expression: '{{ ternary (list "podIP" "podIPs") (list) $writesStatus | toJson }}'
    - name: fieldsToFill
      expression: '{{ ternary (list "hostIP" "hostIPs") (list) $writesStatus | toJson }}'
    - name: annotationKeys
      expression: '{{ include "podip-observer.writtenAnnotations" . }}'
    - name: tokenNode
      expression: request.userInfo.?extra[?'authentication.kubernetes.io/node-name'][?0].orValue('')
    - name: status
      expression: dyn(object.status)
    - name: oldStatus
      expression: dyn(oldObject.status)
    - name: metadata
      expression: dyn(object.metadata)
    - name: oldMetadata
      expression: dyn(oldObject.metadata)
    - name: annotations
      expression: object.metadata.?annotations.orValue({})
    - name: oldAnnotations
      expression: oldObject.metadata.?annotations.orValue({})
  validations:
    - message: podip-observer may write only to pods of its own node
      expression: variables.tokenNode != '' && variables.tokenNode == oldObject.spec.?nodeName.orValue('')
    - message: podip-observer may change no status field but those of its publish modes
      expression: >-
        variables.status.all(k, k in variables.statusFields ||
        (k in variables.oldStatus ? variables.oldStatus[k] == variables.status[k] : k in variables.fieldsToFill)) &&
        variables.oldStatus.all(k, k in variables.statusFields || k in variables.status)
    - message: podip-observer may change no metadata but annotations
      expression: >-
        variables.metadata.all(k, k in ['annotations', 'managedFields'] ||
        (k in variables.oldMetadata && variables.oldMetadata[k] == variables.metadata[k])) &&
        variables.oldMetadata.all(k, k in ['annotations', 'managedFields'] || k in variables.metadata)
    - message: podip-observer may change no annotation but those of its publish modes
      expression: >-
        variables.annotations.all(k, k in variables.annotationKeys ||
        (k in variables.oldAnnotations && variables.oldAnnotations[k] == variables.annotations[k])) &&
        variables.oldAnnotations.all(k, k in variables.annotationKeys || k in variables.annotations)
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
