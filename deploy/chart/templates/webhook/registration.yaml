{{- include "podip-observer.readValues" . -}}
{{- if include "podip-observer.usesWebhook" . -}}
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: podip-observer
  {{- /* Without the annotation, AKS leaves kube-system out. */}}
  {{- include "podip-observer.marks" (list . (dict) (dict "admissions.enforcer/disabled" "true")) | nindent 2 }}
webhooks:
  {{- range $name, $rule := include "podip-observer.rules" . | fromYaml }}
  {{- /* The timeout also covers the apiserver's own encoding of the pod. So a large pod can get a second, longer try. */}}
  {{- range $isRetry := ternary (list false true) (list false) ($rule.retriesLargePods | default false) }}
  - name: {{ $name }}{{ if $isRetry }}-of-large-pod{{ end }}.podip-observer.internal
    admissionReviewVersions: [v1]
    sideEffects: None
    # A fault here must never block kubelet or a pod.
    failurePolicy: Ignore
    timeoutSeconds: {{ ternary 4 1 $isRetry }}
    reinvocationPolicy: {{ $rule.reinvocationPolicy }}
    # The webhook's pods add caBundle.
    clientConfig:
      service:
        namespace: {{ include "podip-observer.namespace" $ | toYaml }}
        name: {{ include "podip-observer.name" $ }}-webhook
        path: /{{ $name }}
    rules:
      {{- include "podip-observer.podWrites" $rule | nindent 6 }}
    matchConditions:
      - name: needs-a-change
        expression: |-
          {{- include (printf "podip-observer.%s.match" $name) $ | nindent 10 }}
          {{- if $isRetry }}
          && !request.dryRun && size('%s'.format([object])) > 100000
          {{- end }}
  {{- end }}
  {{- end }}
{{- end }}
