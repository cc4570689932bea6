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
    - name: forges
      expression: >-
        has(object.metadata.annotations) && ['podip-observer/pod-ips', 'podip-observer/sandbox-id', 'podip-observer/node-ips'].exists(k,
        k in object.metadata.annotations &&
        (oldObject == null || oldObject.metadata.?annotations[?k] != object.metadata.?annotations[?k]))
  variables:
    - name: before
      expression: "oldObject != null && has(oldObject.metadata.annotations) ? oldObject.metadata.annotations : {}"
    - name: changed
      expression: >-
        (['podip-observer/pod-ips', 'podip-observer/sandbox-id', 'podip-observer/node-ips'] +
        ['cni.projectcalico.org/podIP', 'cni.projectcalico.org/podIPs', 'vpc.amazonaws.com/pod-ips']).filter(k,
        k in object.metadata.annotations &&
        !(k in variables.before && variables.before[k] == object.metadata.annotations[k]))
    # A pod has at most two IPs. The limit keeps a long value from exhausting the policy's budget.
    - name: forgedIPs
      expression: >-
        'podip-observer/pod-ips' in variables.changed
        ? object.metadata.annotations['podip-observer/pod-ips'].split(',', 3).map(ip, ip.trim()).filter(ip, ip != '') : []
    # Calico's and AWS's keys go with a receipt that they match: without it the daemon could not
    # tell that they were copied, and would leave the other pod's IP in them.
    - name: forged
      expression: >-
        variables.changed.filter(k, k.startsWith('podip-observer/') ||
        object.metadata.annotations[k].split(',', 3).all(item,
        variables.forgedIPs.exists(ip, item.trim() in [string(ip), string(ip) + '/32', string(ip) + '/128'])))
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
