# Rendered from deploy/chart by `cargo xtask manifests`. Do not edit.
---
# RBAC on pods/status also allows changing the labels and phase of any pod in the cluster.
# This narrows it to the daemon's own fields, on the pods of the node that its token names.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: podip-observer-confine
  labels:
    app.kubernetes.io/instance: podip-observer
    app.kubernetes.io/name: podip-observer
    app.kubernetes.io/part-of: podip-observer
    app.kubernetes.io/version: 0.4.0
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [""]
        apiVersions: [v1]
        operations: [UPDATE]
        resources: [pods/status]
  # The apiserver converts both pods anew for each stage of a policy. So the match condition holds
  # all five rules, which ends an allowed write there, and the validations only name the broken one.
  matchConditions:
    - name: the-daemon-breaks-a-rule
      expression: >-
        request.userInfo.username.startsWith('system:serviceaccount:') && request.userInfo.username.endsWith('podip-observer') && !(
        oldObject.spec.?nodeName.orValue('') != '' &&
        request.userInfo.?extra[?'authentication.kubernetes.io/node-name'][?0].orValue('') == oldObject.spec.nodeName &&
        dyn(object.status).all(k, k in ["conditions","podIP","podIPs"] ||
        (k in dyn(oldObject.status) ? dyn(oldObject.status)[k] == dyn(object.status)[k] : k in ["hostIP","hostIPs"])) &&
        dyn(oldObject.status).all(k, k in ["conditions","podIP","podIPs"] || k in dyn(object.status)) &&
        object.status.?conditions.orValue([]).filter(c, !(c.type in ['podip-observer/Published', 'Ready'])) ==
        oldObject.status.?conditions.orValue([]).filter(c, !(c.type in ['podip-observer/Published', 'Ready'])) &&
        (object.status.?conditions.orValue([]).filter(c, c.type == 'Ready') == oldObject.status.?conditions.orValue([]).filter(c, c.type == 'Ready') ||
        object.status.?conditions.orValue([]).filter(c, c.type == 'Ready').map(c, c.status) == oldObject.status.?conditions.orValue([]).filter(c, c.type == 'Ready').map(c, 'False')) &&
        dyn(object.metadata).all(k, k in ["annotations","managedFields"] ||
        (k in dyn(oldObject.metadata) ? dyn(oldObject.metadata)[k] == dyn(object.metadata)[k] : false)) &&
        dyn(oldObject.metadata).all(k, k in ["annotations","managedFields"] || k in dyn(object.metadata)) &&
        (object.metadata.?annotations == oldObject.metadata.?annotations ||
        (size(object.metadata.?annotations.orValue({})) <= 1024 && size(oldObject.metadata.?annotations.orValue({})) <= 1024
        ? object.metadata.?annotations.orValue({}).all(k, k in ["podip-observer/pod-ips","podip-observer/sandbox-id","cni.projectcalico.org/podIP","cni.projectcalico.org/podIPs"] ||
        (k in oldObject.metadata.?annotations.orValue({}) ? oldObject.metadata.?annotations.orValue({})[k] == object.metadata.?annotations.orValue({})[k] : false)) &&
        oldObject.metadata.?annotations.orValue({}).all(k, k in ["podip-observer/pod-ips","podip-observer/sandbox-id","cni.projectcalico.org/podIP","cni.projectcalico.org/podIPs"] || k in object.metadata.?annotations.orValue({}))
        : size(object.metadata.?annotations.orValue({})) < size(oldObject.metadata.?annotations.orValue({})) &&
        size(object.metadata.?annotations.orValue({})) - size(["podip-observer/pod-ips","podip-observer/sandbox-id","cni.projectcalico.org/podIP","cni.projectcalico.org/podIPs"].filter(k, k in object.metadata.?annotations.orValue({}))) ==
        size(oldObject.metadata.?annotations.orValue({})) - size(["podip-observer/pod-ips","podip-observer/sandbox-id","cni.projectcalico.org/podIP","cni.projectcalico.org/podIPs"].filter(k, k in oldObject.metadata.?annotations.orValue({}))))))
  validations:
    - message: podip-observer may write only to pods of its own node
      expression: >-
        oldObject.spec.?nodeName.orValue('') != '' &&
        request.userInfo.?extra[?'authentication.kubernetes.io/node-name'][?0].orValue('') == oldObject.spec.nodeName
    - message: podip-observer may change no status field but those of its publish modes
      expression: >-
        dyn(object.status).all(k, k in ["conditions","podIP","podIPs"] ||
        (k in dyn(oldObject.status) ? dyn(oldObject.status)[k] == dyn(object.status)[k] : k in ["hostIP","hostIPs"])) &&
        dyn(oldObject.status).all(k, k in ["conditions","podIP","podIPs"] || k in dyn(object.status))
    - message: podip-observer may change no condition but its own, and Ready only to false
      expression: >-
        object.status.?conditions.orValue([]).filter(c, !(c.type in ['podip-observer/Published', 'Ready'])) ==
        oldObject.status.?conditions.orValue([]).filter(c, !(c.type in ['podip-observer/Published', 'Ready'])) &&
        (object.status.?conditions.orValue([]).filter(c, c.type == 'Ready') == oldObject.status.?conditions.orValue([]).filter(c, c.type == 'Ready') ||
        object.status.?conditions.orValue([]).filter(c, c.type == 'Ready').map(c, c.status) == oldObject.status.?conditions.orValue([]).filter(c, c.type == 'Ready').map(c, 'False'))
    - message: podip-observer may change no metadata but annotations
      expression: >-
        dyn(object.metadata).all(k, k in ["annotations","managedFields"] ||
        (k in dyn(oldObject.metadata) ? dyn(oldObject.metadata)[k] == dyn(object.metadata)[k] : false)) &&
        dyn(oldObject.metadata).all(k, k in ["annotations","managedFields"] || k in dyn(object.metadata))
    - message: podip-observer may change no annotation but those of its publish modes
      expression: >-
        (object.metadata.?annotations == oldObject.metadata.?annotations ||
        (size(object.metadata.?annotations.orValue({})) <= 1024 && size(oldObject.metadata.?annotations.orValue({})) <= 1024
        ? object.metadata.?annotations.orValue({}).all(k, k in ["podip-observer/pod-ips","podip-observer/sandbox-id","cni.projectcalico.org/podIP","cni.projectcalico.org/podIPs"] ||
        (k in oldObject.metadata.?annotations.orValue({}) ? oldObject.metadata.?annotations.orValue({})[k] == object.metadata.?annotations.orValue({})[k] : false)) &&
        oldObject.metadata.?annotations.orValue({}).all(k, k in ["podip-observer/pod-ips","podip-observer/sandbox-id","cni.projectcalico.org/podIP","cni.projectcalico.org/podIPs"] || k in object.metadata.?annotations.orValue({}))
        : size(object.metadata.?annotations.orValue({})) < size(oldObject.metadata.?annotations.orValue({})) &&
        size(object.metadata.?annotations.orValue({})) - size(["podip-observer/pod-ips","podip-observer/sandbox-id","cni.projectcalico.org/podIP","cni.projectcalico.org/podIPs"].filter(k, k in object.metadata.?annotations.orValue({}))) ==
        size(oldObject.metadata.?annotations.orValue({})) - size(["podip-observer/pod-ips","podip-observer/sandbox-id","cni.projectcalico.org/podIP","cni.projectcalico.org/podIPs"].filter(k, k in oldObject.metadata.?annotations.orValue({})))))
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: podip-observer-confine
  labels:
    app.kubernetes.io/instance: podip-observer
    app.kubernetes.io/name: podip-observer
    app.kubernetes.io/part-of: podip-observer
    app.kubernetes.io/version: 0.4.0
spec:
  policyName: podip-observer-confine
  validationActions: [Deny]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: podip-observer-confine-events
  labels:
    app.kubernetes.io/instance: podip-observer
    app.kubernetes.io/name: podip-observer
    app.kubernetes.io/part-of: podip-observer
    app.kubernetes.io/version: 0.4.0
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
      expression: request.userInfo.username.startsWith('system:serviceaccount:') && request.userInfo.username.endsWith('podip-observer')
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
    app.kubernetes.io/instance: podip-observer
    app.kubernetes.io/name: podip-observer
    app.kubernetes.io/part-of: podip-observer
    app.kubernetes.io/version: 0.4.0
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
    app.kubernetes.io/instance: podip-observer
    app.kubernetes.io/name: podip-observer
    app.kubernetes.io/part-of: podip-observer
    app.kubernetes.io/version: 0.4.0
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: podip-observer
  labels:
    app.kubernetes.io/instance: podip-observer
    app.kubernetes.io/name: podip-observer
    app.kubernetes.io/part-of: podip-observer
    app.kubernetes.io/version: 0.4.0
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [get, list, watch]
  - apiGroups: [""]
    resources: [pods/status]
    verbs: [patch]
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: podip-observer
  labels:
    app.kubernetes.io/instance: podip-observer
    app.kubernetes.io/name: podip-observer
    app.kubernetes.io/part-of: podip-observer
    app.kubernetes.io/version: 0.4.0
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: podip-observer
subjects:
  - kind: ServiceAccount
    name: podip-observer
    namespace: kube-system
---
# In kube-system the daemons would share a priority level with the scheduler, and elsewhere they would
# all be one flow. A flow is a user or a namespace, and all daemons are one user.
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
metadata:
  name: podip-observer
  labels:
    app.kubernetes.io/instance: podip-observer
    app.kubernetes.io/name: podip-observer
    app.kubernetes.io/part-of: podip-observer
    app.kubernetes.io/version: 0.4.0
spec:
  # Just ahead of the rule for all accounts of kube-system.
  matchingPrecedence: 850
  priorityLevelConfiguration:
    name: "workload-low"
  distinguisherMethod:
    type: ByNamespace
  rules:
    # Kustomize moves this subject only with deploy/kustomize/references.yaml.
    - subjects:
        - kind: ServiceAccount
          serviceAccount:
            name: podip-observer
            namespace: kube-system
      resourceRules:
        - verbs: ["*"]
          apiGroups: ["*"]
          resources: ["*"]
          namespaces: ["*"]
          clusterScope: true
---
# Daemons take the gate out of the CNI chain when this says off or is deleted. It reaches them before
# an upgrade or an uninstall ends them.
apiVersion: v1
kind: ConfigMap
metadata:
  name: podip-observer-gate
  namespace: kube-system
  labels:
    app.kubernetes.io/instance: podip-observer
    app.kubernetes.io/name: podip-observer
    app.kubernetes.io/part-of: podip-observer
    app.kubernetes.io/version: 0.4.0
data:
  gate: "off"
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: podip-observer
  namespace: kube-system
  labels:
    app.kubernetes.io/instance: podip-observer
    app.kubernetes.io/name: podip-observer
    app.kubernetes.io/part-of: podip-observer
    app.kubernetes.io/version: 0.4.0
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: podip-observer
  minReadySeconds: 0
  revisionHistoryLimit: 10
  updateStrategy:
    type: RollingUpdate
    rollingUpdate:
      maxUnavailable: 10%
  template:
    metadata:
      labels:
        app.kubernetes.io/instance: podip-observer
        app.kubernetes.io/name: podip-observer
        app.kubernetes.io/part-of: podip-observer
        app.kubernetes.io/version: 0.4.0
        podip-observer/gate: "off"
    spec:
      serviceAccountName: podip-observer
      priorityClassName: system-node-critical
      # To start before the CNI and cluster DNS do, and to hear the node's rtnetlink.
      hostNetwork: true
      dnsPolicy: Default
      # To learn the runtime's PID from its socket, and to open the node's files below /proc/1/root.
      hostPID: true
      enableServiceLinks: false
      terminationGracePeriodSeconds: 10
      nodeSelector:
        kubernetes.io/os: linux
      tolerations:
        - operator: Exists
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
            - matchExpressions:
              - key: eks.amazonaws.com/compute-type
                operator: NotIn
                values:
                - fargate
              - key: type
                operator: NotIn
                values:
                - virtual-kubelet
      containers:
        - name: podip-observer
          image: "localhost/podip-observer:0.4.0"
          imagePullPolicy: IfNotPresent
          args:
            - run
          # Variables rather than flags, so that `podip-observer check` in this container sees them too.
          env:
            - name: NODE_NAME
              valueFrom:
                fieldRef:
                  fieldPath: spec.nodeName
            # The right runtime is the one that lists this pod.
            - name: PODIP_OBSERVER_POD_UID
              valueFrom:
                fieldRef:
                  fieldPath: metadata.uid
            - name: PODIP_OBSERVER_EXPECT_CONFINEMENT
              value: "on"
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
      volumes:
        - name: socket
          hostPath:
            path: "/run/podip-observer"
            type: DirectoryOrCreate
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: podip-observer-webhook
  namespace: kube-system
  labels:
    app.kubernetes.io/instance: podip-observer
    app.kubernetes.io/name: podip-observer
    app.kubernetes.io/part-of: podip-observer
    app.kubernetes.io/version: 0.4.0
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: podip-observer-webhook
  labels:
    app.kubernetes.io/instance: podip-observer
    app.kubernetes.io/name: podip-observer
    app.kubernetes.io/part-of: podip-observer
    app.kubernetes.io/version: 0.4.0
rules:
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations]
    resourceNames: [podip-observer]
    verbs: [list, watch, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: podip-observer-webhook
  labels:
    app.kubernetes.io/instance: podip-observer
    app.kubernetes.io/name: podip-observer
    app.kubernetes.io/part-of: podip-observer
    app.kubernetes.io/version: 0.4.0
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: podip-observer-webhook
subjects:
  - kind: ServiceAccount
    name: podip-observer-webhook
    namespace: kube-system
---
# With the right to patch its registration, the webhook could have any request in the cluster sent
# to it, and rewrite it. This narrows that right to the certificates, whatever policies.confine says.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: podip-observer-confine-webhook
  labels:
    app.kubernetes.io/instance: podip-observer
    app.kubernetes.io/name: podip-observer
    app.kubernetes.io/part-of: podip-observer
    app.kubernetes.io/version: 0.4.0
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [admissionregistration.k8s.io]
        apiVersions: ["*"]
        operations: [UPDATE]
        resources: [mutatingwebhookconfigurations]
  matchConditions:
    - name: the-webhook
      expression: request.userInfo.username.startsWith('system:serviceaccount:') && request.userInfo.username.endsWith('podip-observer-webhook')
  validations:
    - message: podip-observer's webhook may change nothing of its registration but caBundle
      expression: >-
        dyn(object.metadata).all(k, k in ["managedFields","generation"] ||
        (k in dyn(oldObject.metadata) ? dyn(oldObject.metadata)[k] == dyn(object.metadata)[k] : false)) &&
        dyn(oldObject.metadata).all(k, k in ["managedFields","generation"] || k in dyn(object.metadata)) &&
        object.?webhooks.orValue([]).map(w, w.name) == oldObject.webhooks.map(w, w.name) &&
        object.webhooks.all(now, oldObject.webhooks.exists(old,
        dyn(now).all(k, k in ["clientConfig"] ||
        (k in dyn(old) ? dyn(old)[k] == dyn(now)[k] : false)) &&
        dyn(old).all(k, k in ["clientConfig"] || k in dyn(now)) &&
        dyn(now.clientConfig).all(k, k in ["caBundle"] ||
        (k in dyn(old.clientConfig) ? dyn(old.clientConfig)[k] == dyn(now.clientConfig)[k] : false)) &&
        dyn(old.clientConfig).all(k, k in ["caBundle"] || k in dyn(now.clientConfig))))
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: podip-observer-confine-webhook
  labels:
    app.kubernetes.io/instance: podip-observer
    app.kubernetes.io/name: podip-observer
    app.kubernetes.io/part-of: podip-observer
    app.kubernetes.io/version: 0.4.0
spec:
  policyName: podip-observer-confine-webhook
  validationActions: [Deny]
---
# For a namespace that denies traffic by default.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: podip-observer-webhook
  namespace: kube-system
  labels:
    app.kubernetes.io/instance: podip-observer
    app.kubernetes.io/name: podip-observer-webhook
    app.kubernetes.io/part-of: podip-observer
    app.kubernetes.io/version: 0.4.0
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/name: podip-observer-webhook
  policyTypes: [Ingress, Egress]
  # No selector can name the apiserver or kubelet. Their calls come from any node, or through a proxy's pod.
  ingress:
    - ports:
        - {protocol: TCP, port: 10250}
  # Policies see the address and port behind the `kubernetes` Service, which differ between clusters.
  egress:
    - {}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: podip-observer-webhook
  namespace: kube-system
  labels:
    app.kubernetes.io/instance: podip-observer
    app.kubernetes.io/name: podip-observer-webhook
    app.kubernetes.io/part-of: podip-observer
    app.kubernetes.io/version: 0.4.0
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: podip-observer-webhook
---
apiVersion: v1
kind: Service
metadata:
  name: podip-observer-webhook
  namespace: kube-system
  labels:
    app.kubernetes.io/instance: podip-observer
    app.kubernetes.io/name: podip-observer-webhook
    app.kubernetes.io/part-of: podip-observer
    app.kubernetes.io/version: 0.4.0
spec:
  selector:
    app.kubernetes.io/name: podip-observer-webhook
  ports:
    - name: https
      port: 443
      targetPort: https
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: podip-observer-webhook
  namespace: kube-system
  labels:
    app.kubernetes.io/instance: podip-observer
    app.kubernetes.io/name: podip-observer-webhook
    app.kubernetes.io/part-of: podip-observer
    app.kubernetes.io/version: 0.4.0
spec:
  replicas: 2
  revisionHistoryLimit: 10
  selector:
    matchLabels:
      app.kubernetes.io/name: podip-observer-webhook
  strategy:
    rollingUpdate:
      # On the node's network a new replica may need the port of the one that it replaces.
      maxUnavailable: 0
      maxSurge: 1
  template:
    metadata:
      labels:
        app.kubernetes.io/instance: podip-observer
        app.kubernetes.io/name: podip-observer-webhook
        app.kubernetes.io/part-of: podip-observer
        app.kubernetes.io/version: 0.4.0
    spec:
      serviceAccountName: podip-observer-webhook
      priorityClassName: system-cluster-critical
      hostNetwork: false
      # It needs no cluster DNS, and so does not wait for it.
      dnsPolicy: Default
      enableServiceLinks: false
      terminationGracePeriodSeconds: 10
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: podip-observer-webhook
      nodeSelector:
        kubernetes.io/os: linux
      tolerations:
        - key: CriticalAddonsOnly
          operator: Exists
        - key: node-role.kubernetes.io/control-plane
          operator: Exists
      containers:
        - name: webhook
          image: "localhost/podip-observer:0.4.0"
          imagePullPolicy: IfNotPresent
          args:
            - webhook
            - --listen=10250
            - --log-format=json
            - --log-level=info
          env:
            - name: PODIP_OBSERVER_POD_NAME
              valueFrom:
                fieldRef:
                  fieldPath: metadata.name
          ports:
            - name: https
              containerPort: 10250
          # It answers only once the apiserver trusts its certificate.
          startupProbe:
            httpGet: {scheme: HTTPS, port: https, path: /healthz}
            periodSeconds: 1
            failureThreshold: 300
          readinessProbe:
            httpGet: {scheme: HTTPS, port: https, path: /healthz}
            periodSeconds: 5
            timeoutSeconds: 2
          livenessProbe:
            httpGet: {scheme: HTTPS, port: https, path: /healthz}
            timeoutSeconds: 5
            failureThreshold: 6
          resources:
            limits:
              memory: 128Mi
            requests:
              cpu: 50m
              memory: 16Mi
          securityContext:
            runAsNonRoot: true
            runAsUser: 65532
            runAsGroup: 65532
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
            seccompProfile:
              type: RuntimeDefault
          terminationMessagePolicy: FallbackToLogsOnError
---
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: podip-observer
  labels:
    app.kubernetes.io/instance: podip-observer
    app.kubernetes.io/name: podip-observer
    app.kubernetes.io/part-of: podip-observer
    app.kubernetes.io/version: 0.4.0
  annotations:
    admissions.enforcer/disabled: "true"
webhooks:
  - name: keep-early-ip.podip-observer.internal
    admissionReviewVersions: [v1]
    sideEffects: None
    # A fault here must never block kubelet or a pod.
    failurePolicy: Ignore
    timeoutSeconds: 1
    reinvocationPolicy: Never
    # The webhook's pods add caBundle.
    clientConfig:
      service:
        namespace: kube-system
        name: podip-observer-webhook
        path: /keep-early-ip
    rules:
      - apiGroups: [""]
        apiVersions: [v1]
        operations: [UPDATE]
        resources: [pods/status]
    matchConditions:
      - name: needs-a-change
        expression: |-
          object.status.?conditions.orValue([]).filter(c, c.type == 'podip-observer/Published')[?0].optMap(claim,
            request.dryRun && claim.?reason.orValue('') == 'Trial' ||
            !claim.?message.orValue('').endsWith('keeps=0') &&
            'system:nodes' in request.userInfo.groups &&
            object.status.?podIPs != oldObject.status.?podIPs &&
            object.status.?phase.orValue('') in ['Pending', 'Running'] &&
            claim.?message.orValue('').matches(
              '^sandbox=[^ ]* ips=[0-9a-f.:,]* replaced=[0-9a-f.:,]* progress=[0-9]+ keeps=[0-3]$') &&
            [claim.message.split(' ')].all(field,
              field[1] == 'ips=' + oldObject.status.?podIPs.orValue([]).map(p, string(p.ip)).join(',') &&
              field[3] == 'progress=' + string((oldObject.status.?initContainerStatuses.orValue([]) + oldObject.status.?containerStatuses.orValue([])).map(s,
                2 * (int(s.restartCount) + (has(s.containerID) ? 1 : 0)) +
                (s.?state.?waiting.?reason.orValue('ContainerCreating') in ['ContainerCreating', 'PodInitializing'] ? 0 : 1)).sum()) &&
              object.status.?podIPs.optMap(ips, ips.exists(p, p.ip in field[2].substring(9).split(','))).orValue(true) &&
              !(field[1] == 'ips=' &&
                object.status.?conditions.orValue([]).filter(c, c.type == 'PodReadyToStartContainers').exists(c, c.status == 'True') &&
                field[3] != 'progress=' + string((object.status.?initContainerStatuses.orValue([]) + object.status.?containerStatuses.orValue([])).map(s,
                  2 * (int(s.restartCount) + (has(s.containerID) ? 1 : 0)) +
                  (s.?state.?waiting.?reason.orValue('ContainerCreating') in ['ContainerCreating', 'PodInitializing'] ? 0 : 1)).sum())))
          ).orValue(false)
  - name: keep-early-ip-of-large-pod.podip-observer.internal
    admissionReviewVersions: [v1]
    sideEffects: None
    # A fault here must never block kubelet or a pod.
    failurePolicy: Ignore
    timeoutSeconds: 4
    reinvocationPolicy: Never
    # The webhook's pods add caBundle.
    clientConfig:
      service:
        namespace: kube-system
        name: podip-observer-webhook
        path: /keep-early-ip
    rules:
      - apiGroups: [""]
        apiVersions: [v1]
        operations: [UPDATE]
        resources: [pods/status]
    matchConditions:
      - name: needs-a-change
        expression: |-
          object.status.?conditions.orValue([]).filter(c, c.type == 'podip-observer/Published')[?0].optMap(claim,
            request.dryRun && claim.?reason.orValue('') == 'Trial' ||
            !claim.?message.orValue('').endsWith('keeps=0') &&
            'system:nodes' in request.userInfo.groups &&
            object.status.?podIPs != oldObject.status.?podIPs &&
            object.status.?phase.orValue('') in ['Pending', 'Running'] &&
            claim.?message.orValue('').matches(
              '^sandbox=[^ ]* ips=[0-9a-f.:,]* replaced=[0-9a-f.:,]* progress=[0-9]+ keeps=[0-3]$') &&
            [claim.message.split(' ')].all(field,
              field[1] == 'ips=' + oldObject.status.?podIPs.orValue([]).map(p, string(p.ip)).join(',') &&
              field[3] == 'progress=' + string((oldObject.status.?initContainerStatuses.orValue([]) + oldObject.status.?containerStatuses.orValue([])).map(s,
                2 * (int(s.restartCount) + (has(s.containerID) ? 1 : 0)) +
                (s.?state.?waiting.?reason.orValue('ContainerCreating') in ['ContainerCreating', 'PodInitializing'] ? 0 : 1)).sum()) &&
              object.status.?podIPs.optMap(ips, ips.exists(p, p.ip in field[2].substring(9).split(','))).orValue(true) &&
              !(field[1] == 'ips=' &&
                object.status.?conditions.orValue([]).filter(c, c.type == 'PodReadyToStartContainers').exists(c, c.status == 'True') &&
                field[3] != 'progress=' + string((object.status.?initContainerStatuses.orValue([]) + object.status.?containerStatuses.orValue([])).map(s,
                  2 * (int(s.restartCount) + (has(s.containerID) ? 1 : 0)) +
                  (s.?state.?waiting.?reason.orValue('ContainerCreating') in ['ContainerCreating', 'PodInitializing'] ? 0 : 1)).sum())))
          ).orValue(false)
          && !request.dryRun && size('%s'.format([object])) > 100000
  - name: strip-annotations.podip-observer.internal
    admissionReviewVersions: [v1]
    sideEffects: None
    # A fault here must never block kubelet or a pod.
    failurePolicy: Ignore
    timeoutSeconds: 1
    reinvocationPolicy: IfNeeded
    # The webhook's pods add caBundle.
    clientConfig:
      service:
        namespace: kube-system
        name: podip-observer-webhook
        path: /strip-annotations
    rules:
      - apiGroups: [""]
        apiVersions: [v1]
        operations: [CREATE, UPDATE]
        resources: [pods, pods/status]
    matchConditions:
      - name: needs-a-change
        expression: |-
          !(request.?subResource.orValue('') == 'status' && request.userInfo.username.startsWith('system:serviceaccount:') && request.userInfo.username.endsWith('podip-observer')) &&
          has(object.metadata.annotations) && ['podip-observer/pod-ips', 'podip-observer/sandbox-id', 'podip-observer/node-ips'].exists(k,
          k in object.metadata.annotations &&
          (oldObject == null || oldObject.metadata.?annotations[?k] != object.metadata.?annotations[?k]))
