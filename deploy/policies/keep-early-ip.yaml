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
    - name: differs
      expression: "!has(object.status.podIPs) || object.status.podIPs != oldObject.status.podIPs"
  variables:
    - name: sandbox
      expression: object.status.?conditions.orValue([]).filter(c, c.type == 'PodReadyToStartContainers')
    - name: oldSandbox
      expression: oldObject.status.?conditions.orValue([]).filter(c, c.type == 'PodReadyToStartContainers')
    - name: containers
      expression: object.status.?initContainerStatuses.orValue([]) + object.status.?containerStatuses.orValue([])
    - name: oldContainers
      expression: oldObject.status.?initContainerStatuses.orValue([]) + oldObject.status.?containerStatuses.orValue([])
    - name: knowsNoIP
      expression: "!has(object.status.podIPs) || variables.sandbox.exists(c, c.status == 'False')"
    # From 1.36 kubelet announces a new sandbox by changing this condition alone, and repeats that
    # status until the containers have started. The reason marks the repeats; kubelet removes it.
    - name: announcesSandbox
      expression: >-
        variables.sandbox.exists(c, variables.oldSandbox.exists(old, old.status != c.status ||
        old.?lastTransitionTime != c.?lastTransitionTime || old.?reason.orValue('') == 'EarlyIPKept'))
    # A new sandbox replaces every container, so a status that shows the same ones predates it.
    # Containers that only wait can look the same before and after, and prove nothing.
    - name: showsFormerContainers
      expression: >-
        variables.containers.map(c, c.?containerID.orValue('')) == variables.oldContainers.map(c, c.?containerID.orValue('')) &&
        variables.containers.map(c, c.state) == variables.oldContainers.map(c, c.state) &&
        (variables.containers.exists(c, has(c.state.running)) ||
        (size(variables.containers) > 0 && variables.containers.all(c, has(c.state.terminated))))
    # The list holds plain maps: a typed object there fails the request, whatever the failurePolicy.
    - name: earlyIPs
      expression: "oldObject.status.podIPs.map(p, {'ip': p.ip})"
  mutations:
    - patchType: JSONPatch
      jsonPatch:
        expression: >-
          (variables.knowsNoIP || (variables.announcesSandbox && variables.showsFormerContainers)
          ? [JSONPatch{op: 'add', path: '/status/podIP', value: oldObject.status.podIP},
          JSONPatch{op: 'add', path: '/status/podIPs', value: variables.earlyIPs}] : []) +
          (!variables.knowsNoIP && variables.announcesSandbox && variables.showsFormerContainers
          ? [JSONPatch{op: 'add', value: 'EarlyIPKept', path: '/status/conditions/' +
          string(object.status.conditions.map(c, string(c.type)).indexOf('PodReadyToStartContainers')) + '/reason'}] : [])
---
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingAdmissionPolicyBinding
metadata:
  name: podip-observer-keep-early-ip
  labels:
    app.kubernetes.io/name: podip-observer
    app.kubernetes.io/version: "0.1.0"
spec:
  policyName: podip-observer-keep-early-ip
