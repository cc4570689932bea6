{{- include "podip-observer.readValues" . -}}
{{- if .Values.apiserver.flowSchema.enabled -}}
# In kube-system the daemons would share a priority level with the scheduler, and elsewhere they would
# all be one flow. A flow is a user or a namespace, and all daemons are one user.
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
metadata:
  name: {{ include "podip-observer.name" . | toYaml }}
  {{- include "podip-observer.marks" (list .) | nindent 2 }}
spec:
  # Just ahead of the rule for all accounts of kube-system.
  matchingPrecedence: 850
  priorityLevelConfiguration:
    name: {{ quote .Values.apiserver.flowSchema.priorityLevel }}
  distinguisherMethod:
    type: ByNamespace
  rules:
    # Kustomize moves this subject only with deploy/kustomize/references.yaml.
    - subjects:
        - kind: ServiceAccount
          serviceAccount:
            name: {{ include "podip-observer.account" . | toYaml }}
            namespace: {{ include "podip-observer.namespace" . | toYaml }}
      resourceRules:
        - verbs: ["*"]
          apiGroups: ["*"]
          resources: ["*"]
          namespaces: ["*"]
          clusterScope: true
{{- end }}
