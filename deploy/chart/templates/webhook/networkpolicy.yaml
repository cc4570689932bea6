{{- include "podip-observer.readValues" . -}}
{{- $webhook := .Values.webhook }}
{{- if and .Values.networkPolicy.enabled (include "podip-observer.usesWebhook" .) (not $webhook.hostNetwork) -}}
# For a namespace that denies traffic by default.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ include "podip-observer.name" . }}-webhook
  namespace: {{ include "podip-observer.namespace" . | toYaml }}
  {{- include "podip-observer.marks" (list . (dict "app.kubernetes.io/name" "podip-observer-webhook")) | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/name: podip-observer-webhook
  policyTypes: [Ingress, Egress]
  # No selector can name the apiserver or kubelet. Their calls come from any node, or through a proxy's pod.
  ingress:
    - ports:
        - {protocol: TCP, port: {{ $webhook.port }}}
  # Policies see the address and port behind the `kubernetes` Service, which differ between clusters.
  egress:
    - {}
{{- end }}
