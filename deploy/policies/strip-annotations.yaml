# Rendered from deploy/chart by `cargo xtask manifests`. Do not edit.
---
# Drops the daemon's annotations when anybody else adds them, and undoes changes to them. Denying
# such writes would break restores and copied pods. Removing one is allowed, which `cleanup` needs,
# and podip-observer/publish belongs to the pod's author.
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingAdmissionPolicy
metadata:
  name: podip-observer-strip-annotations
  labels:
    app.kubernetes.io/name: podip-observer
    app.kubernetes.io/version: "0.1.0"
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
      expression: request.userInfo.username != 'system:serviceaccount:kube-system:podip-observer'
    - name: annotated
      expression: has(object.metadata.annotations)
  variables:
    - name: before
      expression: "oldObject != null && has(oldObject.metadata.annotations) ? oldObject.metadata.annotations : {}"
    - name: forged
      expression: >-
        ['podip-observer/pod-ips', 'podip-observer/sandbox-id', 'podip-observer/node-ips'].filter(k,
        k in object.metadata.annotations &&
        !(k in variables.before && variables.before[k] == object.metadata.annotations[k]))
  mutations:
    - patchType: JSONPatch
      jsonPatch:
        expression: >-
          variables.forged.map(k, k in variables.before
          ? JSONPatch{op: 'replace', path: '/metadata/annotations/' + jsonpatch.escapeKey(k), value: variables.before[k]}
          : JSONPatch{op: 'remove', path: '/metadata/annotations/' + jsonpatch.escapeKey(k)})
---
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingAdmissionPolicyBinding
metadata:
  name: podip-observer-strip-annotations
  labels:
    app.kubernetes.io/name: podip-observer
    app.kubernetes.io/version: "0.1.0"
spec:
  policyName: podip-observer-strip-annotations
