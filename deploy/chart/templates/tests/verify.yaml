{{- include "podip-observer.readValues" . -}}
{{- /*
`helm test` runs a short `verify`. Its namespace and its rights exist only while it runs, and its pod
stays for its log. `helm template` leaves this out: applied with kubectl, it would run at once.
*/}}
{{- if lookup "v1" "Namespace" "" "kube-system" }}
{{- $name := printf "%s-test" (include "podip-observer.name" .) }}
{{- $home := include "podip-observer.namespace" . }}
{{- $labels := dict "app.kubernetes.io/name" "podip-observer-test" }}
{{- $hook := dict "helm.sh/hook" "test" "helm.sh/hook-delete-policy" "before-hook-creation,hook-succeeded,hook-failed" }}
{{- $marks := include "podip-observer.marks" (list . $labels $hook) }}
{{- $secrets := list }}
{{- range .Values.imagePullSecrets }}
{{- $secrets = append $secrets .name }}
{{- end }}
apiVersion: v1
kind: Namespace
metadata:
  name: {{ $name }}
  {{- include "podip-observer.marks" (list . (merge (dict "pod-security.kubernetes.io/enforce" "restricted") $labels) $hook) | nindent 2 }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $name }}
  namespace: {{ toYaml $home }}
  {{- $marks | nindent 2 }}
{{- $inHome := list (dict "apiGroups" (list "") "resources" (list "pods") "verbs" (list "get" "list")) }}
{{- with $secrets }}
{{- $inHome = append $inHome (dict "apiGroups" (list "") "resources" (list "secrets") "resourceNames" . "verbs" (list "get")) }}
{{- end }}
{{- $inTrial := list (dict
  "apiGroups" (list "" "networking.k8s.io")
  "resources" (list "pods" "networkpolicies" "secrets" "events" "serviceaccounts")
  "verbs" (list "get" "list" "create" "deletecollection")) }}
{{- if and .Values.gate.enabled .Values.gate.awaitPeers }}
{{- $inTrial = concat $inTrial (list
  (dict "apiGroups" (list "") "resources" (list "services") "verbs" (list "create" "deletecollection"))
  (dict "apiGroups" (list "discovery.k8s.io") "resources" (list "endpointslices") "verbs" (list "list"))) }}
{{- end }}
{{- $inCluster := list (dict "apiGroups" (list "") "resources" (list "nodes") "verbs" (list "get")) }}
{{- range $namespace, $rules := dict $home $inHome $name $inTrial "" $inCluster }}
{{- $kind := ternary "ClusterRole" "Role" (empty $namespace) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata:
  name: {{ $name }}
  namespace: {{ quote $namespace }}
  {{- $marks | nindent 2 }}
rules:
  {{- toYaml $rules | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata:
  name: {{ $name }}
  namespace: {{ quote $namespace }}
  {{- $marks | nindent 2 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: {{ $kind }}
  name: {{ $name }}
subjects:
  - kind: ServiceAccount
    name: {{ $name }}
    namespace: {{ toYaml $home }}
{{- end }}
{{- if .Values.networkPolicy.enabled }}
---
# The pod calls the apiserver, which no selector can name.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ $name }}
  namespace: {{ toYaml $home }}
  {{- $marks | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- toYaml $labels | nindent 6 }}
  policyTypes: [Egress]
  egress:
    - {}
{{- end }}
---
apiVersion: v1
kind: Pod
metadata:
  name: {{ $name }}
  namespace: {{ toYaml $home }}
  {{- include "podip-observer.marks" (list . $labels (dict "helm.sh/hook" "test" "helm.sh/hook-weight" "1")) | nindent 2 }}
spec:
  serviceAccountName: {{ $name }}
  restartPolicy: Never
  enableServiceLinks: false
  {{- range $field := list "nodeSelector" "affinity" "imagePullSecrets" }}
  {{- with get $.Values $field }}
  {{ $field }}:
    {{- toYaml . | nindent 4 }}
  {{- end }}
  {{- end }}
  containers:
    - name: verify
      image: {{ include "podip-observer.image" . | quote }}
      imagePullPolicy: {{ .Values.image.pullPolicy }}
      args:
        - verify
        - --singles=1
        - --burst=0
        - --hooks=1
        - --namespace={{ $name }}
        - --daemon-namespace={{ $home }}
      resources:
        {{- toYaml .Values.resources | nindent 8 }}
      securityContext:
        {{- include "podip-observer.unprivileged" . | nindent 8 }}
{{- end }}
