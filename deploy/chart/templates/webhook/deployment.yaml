{{- include "podip-observer.readValues" . -}}
{{- if include "podip-observer.usesWebhook" . }}
{{- $webhook := .Values.webhook }}
{{- $selector := "app.kubernetes.io/name: podip-observer-webhook" }}
{{- $marks := include "podip-observer.marks" (list . (fromYaml $selector)) }}
{{- if and $webhook.hostNetwork (eq $webhook.port "10250") }}
{{- fail "with webhook.hostNetwork, webhook.port cannot be 10250, which is kubelet's; choose another that the control plane can reach, such as 10260" }}
{{- end }}
{{- if and $webhook.hostNetwork (eq $webhook.port .Values.listen.port) }}
{{- fail "with webhook.hostNetwork, webhook.port must differ from listen.port" }}
{{- end -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ include "podip-observer.name" . }}-webhook
  namespace: {{ include "podip-observer.namespace" . | toYaml }}
  {{- $marks | nindent 2 }}
spec:
  replicas: {{ $webhook.replicas }}
  revisionHistoryLimit: {{ .Values.revisionHistoryLimit }}
  selector:
    matchLabels:
      {{ $selector }}
  strategy:
    rollingUpdate:
      # On the node's network a new replica may need the port of the one that it replaces.
      maxUnavailable: {{ ternary 1 0 $webhook.hostNetwork }}
      maxSurge: 1
  template:
    metadata:
      {{- $marks | nindent 6 }}
    spec:
      serviceAccountName: {{ include "podip-observer.name" . }}-webhook
      {{- with $webhook.priorityClassName }}
      priorityClassName: {{ toYaml . }}
      {{- end }}
      hostNetwork: {{ $webhook.hostNetwork }}
      # It needs no cluster DNS, and so does not wait for it.
      dnsPolicy: Default
      enableServiceLinks: false
      terminationGracePeriodSeconds: 10
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              {{ $selector }}
      {{- range $field := list "nodeSelector" "tolerations" "affinity" }}
      {{- with get $webhook $field }}
      {{ $field }}:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- end }}
      {{- with .Values.imagePullSecrets }}
      imagePullSecrets:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      containers:
        - name: webhook
          image: {{ include "podip-observer.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            - webhook
            - --listen={{ $webhook.port }}
            - --log-format={{ .Values.log.format }}
            - --log-level={{ .Values.log.level }}
            {{- with .Values.apiserver.url }}
            - {{ printf "--apiserver=%s" . | quote }}
            {{- end }}
          env:
            - name: PODIP_OBSERVER_POD_NAME
              valueFrom:
                fieldRef:
                  fieldPath: metadata.name
          ports:
            - name: https
              containerPort: {{ $webhook.port }}
          # It answers only once the apiserver trusts its certificate.
          startupProbe:
            httpGet: {scheme: HTTPS, port: https, path: /healthz}
            periodSeconds: 1
            failureThreshold: 300
          readinessProbe:
            httpGet: {scheme: HTTPS, port: https, path: /healthz}
            periodSeconds: 5
            timeoutSeconds: 2
          livenessProbe:
            httpGet: {scheme: HTTPS, port: https, path: /healthz}
            timeoutSeconds: 5
            failureThreshold: 6
          resources:
            {{- toYaml $webhook.resources | nindent 12 }}
          securityContext:
            {{- include "podip-observer.unprivileged" . | nindent 12 }}
          terminationMessagePolicy: FallbackToLogsOnError
---
apiVersion: v1
kind: Service
metadata:
  name: {{ include "podip-observer.name" . }}-webhook
  namespace: {{ include "podip-observer.namespace" . | toYaml }}
  {{- $marks | nindent 2 }}
spec:
  selector:
    {{ $selector }}
  ports:
    - name: https
      port: 443
      targetPort: https
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ include "podip-observer.name" . }}-webhook
  namespace: {{ include "podip-observer.namespace" . | toYaml }}
  {{- $marks | nindent 2 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{ $selector }}
{{- end }}
