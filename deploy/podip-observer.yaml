# Rendered from deploy/chart by `cargo xtask manifests`. Do not edit.
---
# RBAC on pods/status also allows changing the labels and phase of any pod in the cluster.
# This narrows it to the daemon's own fields, on the pods of the node that its token names.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: podip-observer-confine
  labels:
    app.kubernetes.io/name: podip-observer
    app.kubernetes.io/version: "0.2.0"
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [""]
        apiVersions: [v1]
        operations: [UPDATE]
        resources: [pods/status]
  # The apiserver converts both pods anew for each stage of a policy. So the match condition holds
  # all four rules, which ends an allowed write there, and the validations only name the broken one.
  matchConditions:
    - name: the-daemon-breaks-a-rule
      expression: >-
        request.userInfo.username == 'system:serviceaccount:kube-system:podip-observer' && !(
        oldObject.spec.?nodeName.orValue('') != '' &&
        request.userInfo.?extra[?'authentication.kubernetes.io/node-name'][?0].orValue('') == oldObject.spec.nodeName &&
        dyn(object.status).all(k, k in ["podIP","podIPs"] ||
        (k in dyn(oldObject.status) ? dyn(oldObject.status)[k] == dyn(object.status)[k] : k in ["hostIP","hostIPs"])) &&
        dyn(oldObject.status).all(k, k in ["podIP","podIPs"] || k in dyn(object.status)) &&
        dyn(object.metadata).all(k, k in ["annotations","managedFields"] ||
        (k in dyn(oldObject.metadata) ? dyn(oldObject.metadata)[k] == dyn(object.metadata)[k] : false)) &&
        dyn(oldObject.metadata).all(k, k in ["annotations","managedFields"] || k in dyn(object.metadata)) &&
        object.metadata.?annotations.orValue({}).all(k, k in ["podip-observer/pod-ips","podip-observer/sandbox-id","cni.projectcalico.org/podIP","cni.projectcalico.org/podIPs"] ||
        (k in oldObject.metadata.?annotations.orValue({}) ? oldObject.metadata.?annotations.orValue({})[k] == object.metadata.?annotations.orValue({})[k] : false)) &&
        oldObject.metadata.?annotations.orValue({}).all(k, k in ["podip-observer/pod-ips","podip-observer/sandbox-id","cni.projectcalico.org/podIP","cni.projectcalico.org/podIPs"] || k in object.metadata.?annotations.orValue({})))
  validations:
    - message: podip-observer may write only to pods of its own node
      expression: >-
        oldObject.spec.?nodeName.orValue('') != '' &&
        request.userInfo.?extra[?'authentication.kubernetes.io/node-name'][?0].orValue('') == oldObject.spec.nodeName
    - message: podip-observer may change no status field but those of its publish modes
      expression: >-
        dyn(object.status).all(k, k in ["podIP","podIPs"] ||
        (k in dyn(oldObject.status) ? dyn(oldObject.status)[k] == dyn(object.status)[k] : k in ["hostIP","hostIPs"])) &&
        dyn(oldObject.status).all(k, k in ["podIP","podIPs"] || k in dyn(object.status))
    - message: podip-observer may change no metadata but annotations
      expression: >-
        dyn(object.metadata).all(k, k in ["annotations","managedFields"] ||
        (k in dyn(oldObject.metadata) ? dyn(oldObject.metadata)[k] == dyn(object.metadata)[k] : false)) &&
        dyn(oldObject.metadata).all(k, k in ["annotations","managedFields"] || k in dyn(object.metadata))
    - message: podip-observer may change no annotation but those of its publish modes
      expression: >-
        object.metadata.?annotations.orValue({}).all(k, k in ["podip-observer/pod-ips","podip-observer/sandbox-id","cni.projectcalico.org/podIP","cni.projectcalico.org/podIPs"] ||
        (k in oldObject.metadata.?annotations.orValue({}) ? oldObject.metadata.?annotations.orValue({})[k] == object.metadata.?annotations.orValue({})[k] : false)) &&
        oldObject.metadata.?annotations.orValue({}).all(k, k in ["podip-observer/pod-ips","podip-observer/sandbox-id","cni.projectcalico.org/podIP","cni.projectcalico.org/podIPs"] || k in object.metadata.?annotations.orValue({}))
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: podip-observer-confine
  labels:
    app.kubernetes.io/name: podip-observer
    app.kubernetes.io/version: "0.2.0"
spec:
  policyName: podip-observer-confine
  validationActions: [Deny]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: podip-observer-confine-events
  labels:
    app.kubernetes.io/name: podip-observer
    app.kubernetes.io/version: "0.2.0"
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [""]
        apiVersions: [v1]
        operations: [CREATE]
        resources: [events]
  matchConditions:
    - name: the-daemon
      expression: request.userInfo.username == 'system:serviceaccount:kube-system:podip-observer'
  validations:
    - message: podip-observer may report only on pods, and only as its own node
      expression: >-
        object.involvedObject.?kind.orValue('') == 'Pod' && object.?source.?component.orValue('') == 'podip-observer' &&
        object.source.?host.orValue('none') == request.userInfo.?extra[?'authentication.kubernetes.io/node-name'][?0].orValue('')
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: podip-observer-confine-events
  labels:
    app.kubernetes.io/name: podip-observer
    app.kubernetes.io/version: "0.2.0"
spec:
  policyName: podip-observer-confine-events
  validationActions: [Deny]
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: podip-observer
  namespace: kube-system
  labels:
    app.kubernetes.io/name: podip-observer
    app.kubernetes.io/version: "0.2.0"
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: podip-observer
  labels:
    app.kubernetes.io/name: podip-observer
    app.kubernetes.io/version: "0.2.0"
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [get, list, watch]
  - apiGroups: [""]
    resources: [pods/status]
    verbs: [patch]
  # To report whether kubelet's erasures are prevented.
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingadmissionpolicies, mutatingadmissionpolicybindings]
    resourceNames: [podip-observer-keep-early-ip]
    verbs: [get]
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: podip-observer
  labels:
    app.kubernetes.io/name: podip-observer
    app.kubernetes.io/version: "0.2.0"
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: podip-observer
subjects:
  - kind: ServiceAccount
    name: podip-observer
    namespace: kube-system
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: podip-observer
  namespace: kube-system
  labels:
    app.kubernetes.io/name: podip-observer
    app.kubernetes.io/version: "0.2.0"
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: podip-observer
  updateStrategy:
    type: RollingUpdate
    rollingUpdate:
      maxUnavailable: 10%
  template:
    metadata:
      labels:
        app.kubernetes.io/name: podip-observer
        app.kubernetes.io/version: 0.2.0
    spec:
      serviceAccountName: podip-observer
      priorityClassName: system-node-critical
      # To start before the CNI and cluster DNS do, and to hear the node's rtnetlink.
      hostNetwork: true
      dnsPolicy: Default
      # To learn the runtime's PID from its socket.
      hostPID: true
      enableServiceLinks: false
      terminationGracePeriodSeconds: 10
      nodeSelector:
        kubernetes.io/os: linux
      tolerations:
        - operator: Exists
      containers:
        - name: podip-observer
          image: "localhost/podip-observer:0.2.0"
          imagePullPolicy: IfNotPresent
          args:
            - run
          # Variables rather than flags, so that `podip-observer check` in this container sees them too.
          env:
            - name: NODE_NAME
              valueFrom:
                fieldRef:
                  fieldPath: spec.nodeName
            - name: PODIP_OBSERVER_CRI_SOCKET
              value: "/run/containerd/containerd.sock"
            - name: PODIP_OBSERVER_LISTEN
              value: ":9784"
            - name: PODIP_OBSERVER_LOG_FORMAT
              value: "json"
            - name: PODIP_OBSERVER_LOG_LEVEL
              value: "info"
            - name: PODIP_OBSERVER_MAX_SUBSCRIBERS
              value: "256"
            - name: PODIP_OBSERVER_PRIMARY_FAMILY
              value: "auto"
            - name: PODIP_OBSERVER_PROBES
              value: "auto"
            - name: PODIP_OBSERVER_RING_SIZE
              value: "1024"
            - name: PODIP_OBSERVER_WRITE_AFTER
              value: "address"
            - name: PODIP_OBSERVER_WRITE_BURST
              value: "500"
            - name: PODIP_OBSERVER_WRITE_QPS
              value: "100"
          ports:
            - name: metrics
              containerPort: 9784
          # Only the first readiness depends on the apiserver, so that a broken rollout stops.
          startupProbe:
            httpGet:
              path: /healthz
              port: metrics
            periodSeconds: 1
            failureThreshold: 120
          livenessProbe:
            httpGet:
              path: /healthz
              port: metrics
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet:
              path: /readyz
              port: metrics
            periodSeconds: 5
            timeoutSeconds: 5
          resources:
            limits:
              memory: 128Mi
            requests:
              cpu: 50m
              memory: 32Mi
          securityContext:
            runAsUser: 0
            readOnlyRootFilesystem: true
            privileged: true
          terminationMessagePolicy: FallbackToLogsOnError
          # Directories, not socket files: a restart replaces the file.
          volumeMounts:
            - name: socket
              mountPath: /run/podip-observer
            # containerd mounts container roots below its socket's directory. Without propagation
            # this container would keep them mounted after their pods are gone.
            - name: runtime
              mountPath: "/run/containerd"
              mountPropagation: HostToContainer
              readOnly: true
            - name: netns
              mountPath: "/var/run/netns"
              mountPropagation: HostToContainer
              readOnly: true
      volumes:
        - name: socket
          hostPath:
            path: "/run/podip-observer"
            type: DirectoryOrCreate
        - name: runtime
          hostPath:
            path: "/run/containerd"
            type: Directory
        # It does not exist until the node's first pod with a network of its own.
        - name: netns
          hostPath:
            path: "/var/run/netns"
            type: DirectoryOrCreate
