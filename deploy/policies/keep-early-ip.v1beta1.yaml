# Rendered from deploy/chart by `cargo xtask manifests`. Do not edit.
---
# While kubelet itself reports no ready sandbox, the IP in its writes is missing or stale.
# This keeps the early one, for as long as the daemon's annotation vouches for it.
apiVersion: admissionregistration.k8s.io/v1beta1
kind: MutatingAdmissionPolicy
metadata:
  name: podip-observer-keep-early-ip
  labels:
    app.kubernetes.io/name: podip-observer
    app.kubernetes.io/version: "0.1.0"
spec:
  # A fault here must never block kubelet.
  failurePolicy: Ignore
  reinvocationPolicy: Never
  matchConstraints:
    resourceRules:
      - apiGroups: [""]
        apiVersions: [v1]
        operations: [UPDATE]
        resources: [pods/status]
  matchConditions:
    - name: from-kubelet
      expression: "'system:nodes' in request.userInfo.groups"
    - name: alive
      expression: object.status.phase in ['Pending', 'Running'] && !has(object.metadata.deletionTimestamp)
    - name: published-early
      expression: >-
        has(oldObject.status.podIPs) &&
        oldObject.metadata.?annotations[?'podip-observer/pod-ips'].orValue('') ==
        oldObject.status.podIPs.map(p, p.ip).join(',')
    - name: no-ready-sandbox
      expression: >-
        (object.status.phase == 'Pending' && !has(object.status.podIPs)) ||
        object.status.?conditions.orValue([]).exists(c, c.type == 'PodReadyToStartContainers' && c.status == 'False')
  mutations:
    - patchType: JSONPatch
      jsonPatch:
        expression: >-
          [JSONPatch{op: 'add', path: '/status/podIP', value: oldObject.status.podIP},
          JSONPatch{op: 'add', path: '/status/podIPs', value: oldObject.status.podIPs.map(p, {'ip': p.ip})}]
---
apiVersion: admissionregistration.k8s.io/v1beta1
kind: MutatingAdmissionPolicyBinding
metadata:
  name: podip-observer-keep-early-ip
  labels:
    app.kubernetes.io/name: podip-observer
    app.kubernetes.io/version: "0.1.0"
spec:
  policyName: podip-observer-keep-early-ip
