{{- include "podip-observer.readValues" . -}}
{{- /*
Takes the gate out of each node's CNI chain while the daemons still run. `helm template` cannot look
anything up, and so leaves this out: applied with kubectl, the Job would run at once.
*/}}
{{- if and .Values.gate.enabled (lookup "v1" "Namespace" "" "kube-system") }}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "podip-observer.uninstallMetadata" . | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "podip-observer.uninstallMetadata" . | nindent 2 }}
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [list]
  - apiGroups: [""]
    resources: [pods/exec]
    verbs: [get, create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- include "podip-observer.uninstallMetadata" . | nindent 2 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: {{ include "podip-observer.name" . }}-uninstall
subjects:
  - kind: ServiceAccount
    name: {{ include "podip-observer.name" . }}-uninstall
    namespace: {{ include "podip-observer.namespace" . | toYaml }}
---
apiVersion: batch/v1
kind: Job
metadata:
  {{- include "podip-observer.uninstallMetadata" . | nindent 2 }}
    helm.sh/hook-weight: "1"
spec:
  backoffLimit: 2
  activeDeadlineSeconds: 240
  template:
    metadata:
      {{- include "podip-observer.marks" (list . (dict "app.kubernetes.io/name" "podip-observer-uninstall")) | nindent 6 }}
    spec:
      serviceAccountName: {{ include "podip-observer.name" . }}-uninstall
      restartPolicy: Never
      # So that neither the gate nor a network policy is in its way.
      hostNetwork: true
      dnsPolicy: Default
      enableServiceLinks: false
      {{- range $field := list "nodeSelector" "affinity" "imagePullSecrets" }}
      {{- with get $.Values $field }}
      {{ $field }}:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- end }}
      # A node that is down has a NoExecute taint, and the Job would never run there.
      tolerations:
        - operator: Exists
          effect: NoSchedule
      containers:
        - name: uninstall
          image: {{ include "podip-observer.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            - cleanup
            - --only-gate
            - --all-nodes
            - --best-effort
            - --daemon-namespace={{ include "podip-observer.namespace" . }}
            {{- with .Values.apiserver.url }}
            - {{ printf "--apiserver=%s" . | quote }}
            {{- end }}
          resources:
            {{- toYaml .Values.resources | nindent 12 }}
          securityContext:
            {{- include "podip-observer.unprivileged" . | nindent 12 }}
{{- end }}
