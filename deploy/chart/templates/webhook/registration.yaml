{{- if include "podip-observer.usesWebhook" . -}}
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: podip-observer
  labels:
    {{- include "podip-observer.labels" . | nindent 4 }}
  annotations:
    # Otherwise AKS leaves kube-system out.
    admissions.enforcer/disabled: "true"
webhooks:
  {{- range $name, $rule := include "podip-observer.rules" . | fromYaml }}
  - name: {{ $name }}.podip-observer.internal
    admissionReviewVersions: [v1]
    sideEffects: None
    # A fault here must never block kubelet or a pod.
    failurePolicy: Ignore
    timeoutSeconds: 1
    reinvocationPolicy: {{ $rule.reinvocationPolicy }}
    # The webhook's pods add caBundle.
    clientConfig:
      service:
        namespace: {{ $.Release.Namespace }}
        name: podip-observer-webhook
        path: /{{ $name }}
    rules:
      {{- include "podip-observer.podWrites" $rule | nindent 6 }}
    matchConditions:
      - name: needs-a-change
        expression: |-
          {{- include (printf "podip-observer.%s.match" $name) $ | nindent 10 }}
  {{- end }}
{{- end }}
