# Rendered from deploy/chart by `cargo xtask manifests`. Do not edit.
---
# Kubelet writes the status that it worked out before the sandbox existed, with no IP or with the
# previous sandbox's. This keeps the early IP through those writes, for as long as the daemon's
# annotation vouches for it. An IP that kubelet may have read from a ready sandbox always wins.
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingAdmissionPolicy
metadata:
  name: podip-observer-keep-early-ip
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
    - name: alive
      expression: object.status.phase in ['Pending', 'Running'] && !has(object.metadata.deletionTimestamp)
    - name: published-early
      expression: >-
        has(oldObject.status.podIPs) &&
        oldObject.metadata.?annotations[?'podip-observer/pod-ips'].orValue('') ==
        oldObject.status.podIPs.map(p, p.ip).join(',')
    - name: differs
      expression: "!has(object.status.podIPs) || object.status.podIPs != oldObject.status.podIPs"
    # From 1.36 kubelet announces a new sandbox by changing one condition, and repeats that status
    # until the containers have started. Our reason marks the repeats; kubelet removes it later.
    - name: no-sandbox-or-a-new-one
      expression: >-
        !has(object.status.podIPs) || object.status.?conditions.orValue([]).exists(c, c.type == 'PodReadyToStartContainers' && c.status == 'False') ||
        object.status.?conditions.orValue([]).exists(c, c.type == 'PodReadyToStartContainers' &&
        oldObject.status.?conditions.orValue([]).exists(old, old.type == c.type && (old.status != c.status ||
        old.?lastTransitionTime != c.?lastTransitionTime || old.?reason.orValue('') == 'EarlyIPKept')))
    # A new sandbox replaces every container, so a status that shows the same ones predates it.
    # Containers that only wait can look the same before and after, and prove nothing.
    - name: no-sandbox-or-the-former-containers
      expression: >-
        !has(object.status.podIPs) || object.status.?conditions.orValue([]).exists(c, c.type == 'PodReadyToStartContainers' && c.status == 'False') ||
        [object.status.?initContainerStatuses.orValue([]) + object.status.?containerStatuses.orValue([])].all(now,
        [oldObject.status.?initContainerStatuses.orValue([]) + oldObject.status.?containerStatuses.orValue([])].all(old,
        now.map(c, c.?containerID.orValue('')) == old.map(c, c.?containerID.orValue('')) &&
        now.map(c, c.state) == old.map(c, c.state) &&
        (now.exists(c, has(c.state.running)) || (size(now) > 0 && now.all(c, has(c.state.terminated))))))
  mutations:
    # The list holds plain maps: a typed object there fails the request, whatever the failurePolicy.
    - patchType: JSONPatch
      jsonPatch:
        expression: >-
          [JSONPatch{op: 'add', path: '/status/podIP', value: oldObject.status.podIP},
          JSONPatch{op: 'add', path: '/status/podIPs', value: oldObject.status.podIPs.map(p, {'ip': p.ip})}] +
          (!has(object.status.podIPs) || object.status.?conditions.orValue([]).exists(c, c.type == 'PodReadyToStartContainers' && c.status == 'False')
          ? [] : [JSONPatch{op: 'add', value: 'EarlyIPKept', path: '/status/conditions/' +
          string(object.status.conditions.map(c, string(c.type)).indexOf('PodReadyToStartContainers')) + '/reason'}])
---
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingAdmissionPolicyBinding
metadata:
  name: podip-observer-keep-early-ip
  labels:
    app.kubernetes.io/name: podip-observer
    app.kubernetes.io/version: "0.2.0"
spec:
  policyName: podip-observer-keep-early-ip
