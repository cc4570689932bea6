{{- include "podip-observer.readValues" . -}}
{{- if include "podip-observer.hasBackstop" . -}}
{{- $claims := "claim.?reason.orValue('') == 'Pinned' && claim.status == 'True'" -}}
# A pod can pull its image for minutes after the gate has let it go, and its IP must stay meanwhile.
# This denies an erasure that the keep rule has missed. Kubelet tries again until it knows the IP.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: podip-observer-backstop
  {{- include "podip-observer.marks" (list .) | nindent 2 }}
spec:
  # A broken expression must not stop every status. The daemon's dry run fails then, and the gate refuses.
  failurePolicy: Ignore
  matchConstraints:
    resourceRules:
      {{- include "podip-observer.podWrites" (dict "operations" (list "UPDATE") "resources" (list "pods/status")) | nindent 6 }}
  matchConditions:
    - name: erases-a-pinned-ip
      expression: |-
        {{- include "podip-observer.keep.undoes" (dict "trial" "BackstopTrial" "claims" $claims) | nindent 8 }}
  validations:
    - expression: "false"
      message: this status would erase the pod's IP, which kubelet does not know yet; nothing needs to be done
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: podip-observer-backstop
  {{- include "podip-observer.marks" (list .) | nindent 2 }}
spec:
  policyName: podip-observer-backstop
  validationActions: [Deny]
{{- end }}
