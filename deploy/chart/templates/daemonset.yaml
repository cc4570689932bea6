{{- include "podip-observer.readValues" . -}}
{{- include "podip-observer.validate" . }}
{{- /* SYS_PTRACE opens /proc/1/root. */}}
{{- $capabilities := append .Values.security.capabilities "SYS_PTRACE" }}
{{- /* The gate keeps the owner of a CNI list that it edits. */}}
{{- if or .Values.socket.groupID .Values.gate.enabled }}
{{- $capabilities = append $capabilities "CHOWN" }}
{{- end -}}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: {{ include "podip-observer.name" . | toYaml }}
  namespace: {{ include "podip-observer.namespace" . | toYaml }}
  {{- include "podip-observer.marks" (list . (dict) .Values.daemonSetAnnotations) | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "podip-observer.selector" . | nindent 6 }}
  minReadySeconds: {{ .Values.minReadySeconds }}
  revisionHistoryLimit: {{ .Values.revisionHistoryLimit }}
  updateStrategy:
    type: {{ .Values.updateStrategy.type }}
    {{- if eq .Values.updateStrategy.type "RollingUpdate" }}
    rollingUpdate:
      maxUnavailable: {{ .Values.updateStrategy.rollingUpdate.maxUnavailable | default .Values.updateStrategy.maxUnavailable }}
    {{- end }}
  template:
    metadata:
      {{- $labels := merge (dict "podip-observer/gate" (include "podip-observer.gateMode" .)) .Values.podLabels }}
      {{- include "podip-observer.marks" (list . $labels .Values.podAnnotations) | nindent 6 }}
    spec:
      serviceAccountName: {{ include "podip-observer.account" . | toYaml }}
      {{- with .Values.priorityClassName }}
      priorityClassName: {{ toYaml . }}
      {{- end }}
      # To start before the CNI and cluster DNS do, and to hear the node's rtnetlink.
      hostNetwork: true
      dnsPolicy: Default
      # To learn the runtime's PID from its socket, and to open the node's files below /proc/1/root.
      hostPID: true
      enableServiceLinks: false
      terminationGracePeriodSeconds: 10
      {{- range $field := list "nodeSelector" "tolerations" "affinity" "imagePullSecrets" }}
      {{- with get $.Values $field }}
      {{ $field }}:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- end }}
      containers:
        - name: podip-observer
          image: {{ include "podip-observer.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            - run
            {{- range .Values.extraArgs }}
            - {{ quote . }}
            {{- end }}
          # Variables rather than flags, so that `podip-observer check` in this container sees them too.
          env:
            - name: NODE_NAME
              valueFrom:
                fieldRef:
                  fieldPath: spec.nodeName
            # The right runtime is the one that lists this pod.
            - name: PODIP_OBSERVER_POD_UID
              valueFrom:
                fieldRef:
                  fieldPath: metadata.uid
            {{- if .Values.gate.enabled }}
            - name: POD_NAMESPACE
              valueFrom:
                fieldRef:
                  fieldPath: metadata.namespace
            # The gate's plugin reads this label too, so one change turns the gate off whether or not the daemon runs.
            - name: PODIP_OBSERVER_GATE
              valueFrom:
                fieldRef:
                  fieldPath: metadata.labels['podip-observer/gate']
            {{- end }}
            {{- range $flag, $value := include "podip-observer.settings" . | fromYaml }}
            - name: PODIP_OBSERVER_{{ $flag }}
              value: {{ quote $value }}
            {{- end }}
            {{- with .Values.extraEnv }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          ports:
            - name: metrics
              containerPort: {{ .Values.listen.port }}
          # Only the first readiness depends on the apiserver, so that a broken rollout stops.
          startupProbe:
            httpGet:
              path: /healthz
              {{- include "podip-observer.probeTarget" . | nindent 14 }}
            periodSeconds: 1
            failureThreshold: 120
          livenessProbe:
            httpGet:
              path: /healthz
              {{- include "podip-observer.probeTarget" . | nindent 14 }}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet:
              path: /readyz
              {{- include "podip-observer.probeTarget" . | nindent 14 }}
            periodSeconds: 5
            timeoutSeconds: 5
          {{- if .Values.gate.enabled }}
          # An uninstall deletes the gate's ConfigMap after the DaemonSet, and the daemon must see that.
          lifecycle:
            preStop:
              sleep:
                seconds: 3
          {{- end }}
          resources:
            {{- toYaml .Values.resources | nindent 12 }}
          securityContext:
            runAsUser: 0
            readOnlyRootFilesystem: true
            {{- if .Values.security.privileged }}
            privileged: true
            {{- else }}
            capabilities:
              drop: [ALL]
              add: {{ uniq $capabilities | toJson }}
            seccompProfile:
              type: RuntimeDefault
            # The default profiles keep a container from the runtime's socket and from other processes' /proc entries.
            appArmorProfile:
              type: Unconfined
            seLinuxOptions:
              type: spc_t
            {{- end }}
          terminationMessagePolicy: FallbackToLogsOnError
          # Directories, not socket files: a restart replaces the file.
          volumeMounts:
            - name: socket
              mountPath: /run/podip-observer
            {{- if .Values.gate.enabled }}
            - name: gate-socket
              mountPath: /run/podip-observer-gate
            {{- end }}
            {{- with .Values.extraVolumeMounts }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
      volumes:
        - name: socket
          hostPath:
            path: {{ quote .Values.socket.directory }}
            type: DirectoryOrCreate
        {{- if .Values.gate.enabled }}
        - name: gate-socket
          hostPath:
            path: /run/podip-observer-gate
            type: DirectoryOrCreate
        {{- end }}
        {{- with .Values.extraVolumes }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
