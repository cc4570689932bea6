{{- if include "podip-observer.stripsAnnotations" . -}}
{{- $ours := "['podip-observer/pod-ips', 'podip-observer/sandbox-id', 'podip-observer/node-ips']" }}
{{- /* Not a CEL variable, for the reason given in keep-early-ip.yaml. */}}
{{- $isSet := "%[1]s in object.metadata.annotations && (oldObject == null || oldObject.metadata.?annotations[?%[1]s] != object.metadata.?annotations[?%[1]s])" -}}
# Drops the daemon's annotations when anybody else adds them, and undoes changes to them. Denying
# such writes would break restores and copied pods. Removing one is allowed, which `cleanup` needs,
# and podip-observer/publish belongs to the pod's author.
apiVersion: {{ include "podip-observer.mutatingAPIVersion" . }}
kind: MutatingAdmissionPolicy
metadata:
  name: podip-observer-strip-annotations
  labels:
    {{- include "podip-observer.labels" . | nindent 4 }}
spec:
  # A fault here must never block a pod.
  failurePolicy: Ignore
  reinvocationPolicy: IfNeeded
  matchConstraints:
    resourceRules:
      - apiGroups: [""]
        apiVersions: [v1]
        operations: [CREATE, UPDATE]
        resources: [pods, pods/status]
  matchConditions:
    - name: not-the-daemon
      expression: request.userInfo.username != '{{ include "podip-observer.username" . }}'
    - name: forges
      expression: >-
        has(object.metadata.annotations) && {{ $ours }}.exists(k,
        {{ printf $isSet "k" }})
  mutations:
    # Calico's and AWS's keys go with a receipt that they match: without it the daemon could not tell
    # that they were copied. A pod has at most two IPs, and splitting no further keeps a long value
    # from exhausting the policy's budget.
    - patchType: JSONPatch
      jsonPatch:
        expression: >-
          ({{ $ours }} +
          ['cni.projectcalico.org/podIP', 'cni.projectcalico.org/podIPs', 'vpc.amazonaws.com/pod-ips'].filter(k,
          {{ printf $isSet "'podip-observer/pod-ips'" }} &&
          object.metadata.annotations[?k].orValue('').split(',', 3).all(item, item.trim() != '' &&
          object.metadata.annotations['podip-observer/pod-ips'].split(',', 3).exists(ip,
          item.trim() in [ip.trim(), ip.trim() + '/32', ip.trim() + '/128']))))
          .filter(k, {{ printf $isSet "k" }})
          .map(k, oldObject != null && oldObject.metadata.?annotations[?k].hasValue()
          ? JSONPatch{op: 'replace', path: '/metadata/annotations/' + jsonpatch.escapeKey(k), value: oldObject.metadata.annotations[k]}
          : JSONPatch{op: 'remove', path: '/metadata/annotations/' + jsonpatch.escapeKey(k)})
---
apiVersion: {{ include "podip-observer.mutatingAPIVersion" . }}
kind: MutatingAdmissionPolicyBinding
metadata:
  name: podip-observer-strip-annotations
  labels:
    {{- include "podip-observer.labels" . | nindent 4 }}
spec:
  policyName: podip-observer-strip-annotations
{{- end }}
