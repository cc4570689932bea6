# Rendered from deploy/chart by `cargo xtask manifests`. Do not edit.
---
# Kubelet keeps a hostNetwork pod's podIPs as they were when it started. This makes them follow
# its hostIPs. With --host-network follow, the daemon prompts kubelet to write them at once.
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingAdmissionPolicy
metadata:
  name: podip-observer-follow-host-ip
  labels:
    app.kubernetes.io/name: podip-observer
    app.kubernetes.io/version: "0.2.0"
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
    - name: host-network
      expression: has(object.spec.hostNetwork) && object.spec.hostNetwork == true
    - name: differs
      expression: >-
        has(object.status.hostIPs) && has(object.status.podIPs) &&
        object.status.podIPs.map(p, p.ip) != object.status.hostIPs.map(h, h.ip)
  mutations:
    - patchType: JSONPatch
      jsonPatch:
        expression: >-
          [JSONPatch{op: 'add', path: '/status/podIP', value: object.status.hostIPs[0].ip},
          JSONPatch{op: 'add', path: '/status/podIPs', value: object.status.hostIPs.map(h, {'ip': h.ip})}]
---
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingAdmissionPolicyBinding
metadata:
  name: podip-observer-follow-host-ip
  labels:
    app.kubernetes.io/name: podip-observer
    app.kubernetes.io/version: "0.2.0"
spec:
  policyName: podip-observer-follow-host-ip
