# Rendered from deploy/chart by `cargo xtask manifests`. Do not edit.
---
# Drops the daemon's annotations when anybody else adds them, and undoes changes to them. Denying
# such writes would break restores and copied pods. Removing one is allowed, which `cleanup` needs,
# and podip-observer/publish belongs to the pod's author.
apiVersion: admissionregistration.k8s.io/v1beta1
kind: MutatingAdmissionPolicy
metadata:
  name: podip-observer-strip-annotations
  labels:
    app.kubernetes.io/name: podip-observer
    app.kubernetes.io/version: "0.2.0"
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
    - name: forges
      expression: >-
        has(object.metadata.annotations) && ['podip-observer/pod-ips', 'podip-observer/sandbox-id', 'podip-observer/node-ips'].exists(k,
        k in object.metadata.annotations && (oldObject == null || oldObject.metadata.?annotations[?k] != object.metadata.?annotations[?k]))
  mutations:
    # Calico's and AWS's keys go with a receipt that they match: without it the daemon could not tell
    # that they were copied. A pod has at most two IPs, and splitting no further keeps a long value
    # from exhausting the policy's budget.
    - patchType: JSONPatch
      jsonPatch:
        expression: >-
          (['podip-observer/pod-ips', 'podip-observer/sandbox-id', 'podip-observer/node-ips'] +
          ['cni.projectcalico.org/podIP', 'cni.projectcalico.org/podIPs', 'vpc.amazonaws.com/pod-ips'].filter(k,
          'podip-observer/pod-ips' in object.metadata.annotations && (oldObject == null || oldObject.metadata.?annotations[?'podip-observer/pod-ips'] != object.metadata.?annotations[?'podip-observer/pod-ips']) &&
          object.metadata.annotations[?k].orValue('').split(',', 3).all(item, item.trim() != '' &&
          object.metadata.annotations['podip-observer/pod-ips'].split(',', 3).exists(ip,
          item.trim() in [ip.trim(), ip.trim() + '/32', ip.trim() + '/128']))))
          .filter(k, k in object.metadata.annotations && (oldObject == null || oldObject.metadata.?annotations[?k] != object.metadata.?annotations[?k]))
          .map(k, oldObject != null && oldObject.metadata.?annotations[?k].hasValue()
          ? JSONPatch{op: 'replace', path: '/metadata/annotations/' + jsonpatch.escapeKey(k), value: oldObject.metadata.annotations[k]}
          : JSONPatch{op: 'remove', path: '/metadata/annotations/' + jsonpatch.escapeKey(k)})
---
apiVersion: admissionregistration.k8s.io/v1beta1
kind: MutatingAdmissionPolicyBinding
metadata:
  name: podip-observer-strip-annotations
  labels:
    app.kubernetes.io/name: podip-observer
    app.kubernetes.io/version: "0.2.0"
spec:
  policyName: podip-observer-strip-annotations
