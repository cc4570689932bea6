{{- include "podip-observer.readValues" . -}}
{{- with $version := include "podip-observer.mutatingVersion" . }}
{{- range $name, $rule := include "podip-observer.rules" $ | fromYaml }}
---
apiVersion: admissionregistration.k8s.io/{{ $version }}
kind: MutatingAdmissionPolicy
metadata:
  name: podip-observer-{{ $name }}
  {{- include "podip-observer.marks" (list $) | nindent 2 }}
spec:
  # A fault here must never block kubelet or a pod.
  failurePolicy: Ignore
  reinvocationPolicy: {{ $rule.reinvocationPolicy }}
  matchConstraints:
    resourceRules:
      {{- include "podip-observer.podWrites" $rule | nindent 6 }}
  matchConditions:
    - name: needs-a-change
      expression: |-
        {{- include (printf "podip-observer.%s.match" $name) $ | nindent 8 }}
  mutations:
    - patchType: JSONPatch
      jsonPatch:
        expression: |-
          {{- include (printf "podip-observer.%s.patch" $name) $ | nindent 10 }}
---
apiVersion: admissionregistration.k8s.io/{{ $version }}
kind: MutatingAdmissionPolicyBinding
metadata:
  name: podip-observer-{{ $name }}
  {{- include "podip-observer.marks" (list $) | nindent 2 }}
spec:
  policyName: podip-observer-{{ $name }}
{{- end }}
{{- end }}
