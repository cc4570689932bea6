# Prometheus rules. They expect job="podip-observer" and a `node` label, which the PodMonitor sets.
# None is critical: without the daemon, pods start as they would have anyway, unless the gate is strict.
# docs/alerts.md says what to do about each.
groups:
  - name: podip-observer
    rules:
      - alert: PodIPObserverAbsent
        expr: absent(up{job="podip-observer"})
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Prometheus finds no podip-observer to scrape.
          description: No other alert of podip-observer can fire meanwhile. Check that Prometheus selects the PodMonitor.
      - alert: PodIPObserverDown
        expr: up{job="podip-observer"} == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: podip-observer on {{ $labels.node }} does not answer.
          description: While it is down, the node's pods wait for kubelet to publish their IPs, and a strict gate refuses them. Run kubectl podip-observer fleet.
      - alert: PodIPObserverNotReady
        expr: podip_observer_ready == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: podip-observer on {{ $labels.node }} has not finished its first rebuild.
          description: It publishes nothing until the runtime has answered. Run kubectl podip-observer check --node {{ $labels.node }}.
      - alert: PodIPObserverRuntimeUnreachable
        # A daemon that never reached the runtime is reported as not ready.
        expr: podip_observer_runtime_connected == 0 and podip_observer_ready == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: podip-observer on {{ $labels.node }} has lost the container runtime.
          description: It keeps the IPs that it knows. Check the node's container runtime.
      - alert: PodIPObserverAPIServerUnreachable
        expr: podip_observer_apiserver_connected == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: podip-observer on {{ $labels.node }} cannot watch its pods.
          description: New IPs reach only the node's socket. Run kubectl podip-observer status --node {{ $labels.node }}.
      - alert: PodIPObserverWritesDenied
        # An upgrade that adds a publish mode can be denied for a moment.
        expr: increase(podip_observer_writes_total{outcome="denied"}[5m]) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The apiserver denies the writes of podip-observer on {{ $labels.node }}.
          description: Those pods wait for kubelet to publish their IPs. The daemon's log has the refusal.
      - alert: PodIPObserverWritesFailing
        expr: >-
          sum without (outcome) (rate(podip_observer_writes_total{outcome=~"error|throttled"}[10m]))
          / sum without (outcome) (rate(podip_observer_writes_total[10m])) > 0.1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of the writes from {{ $labels.node }} fail or are throttled."
          description: IPs are published late meanwhile. Check the apiserver and its flow control.
      - alert: PodIPObserverSlow
        expr: histogram_quantile(0.9, rate(podip_observer_address_to_apiserver_seconds_bucket[10m])) > 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Over a tenth of the IPs on {{ $labels.node }} take more than a second to reach the apiserver.
          description: Pods may start before their policy applies. Check the node's CPU and the apiserver's latency.
      - alert: PodIPObserverPodsLate
        # Opted-out pods, and daemons that only observe, are late by choice.
        expr: >-
          sum without (cause) (increase(podip_observer_late_starts_total{cause!~"opted-out|observe-only"}[30m]))
          / sum without (verdict) (increase(podip_observer_starts_total[30m])) > 0.05
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of the pods on {{ $labels.node }} start before their IP is published."
          description: Their first packets may meet the wrong policy. kubectl podip-observer explain --all lists them with their causes.
      - alert: PodIPObserverGateNotHolding
        expr: podip_observer_gate{state="disconnected"} == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The gate on {{ $labels.node }} is not in the CNI chain, so pods can start before their policy applies.
          description: New pods are not held there. kubectl podip-observer status --node {{ $labels.node }} says why.
      - alert: PodIPObserverPodsPastGate
        # A restarted daemon reports the pods that it missed before its first scrape, which increase() cannot see.
        expr: time() - podip_observer_gate_last_miss_timestamp_seconds < 900
        labels: {severity: warning}
        annotations:
          summary: Pods on {{ $labels.node }} have started without the gate's guarantee.
          description: They timed out or were not held, so they may have run before their policy applied. Each has the Event GateTimedOut or PodNotGated.
      - alert: PodIPObserverGateRefusing
        expr: increase(podip_observer_gate_releases_total{cause="refused"}[2m]) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The strict gate on {{ $labels.node }} keeps refusing sandboxes, so pods cannot start.
          description: Those pods stay Pending. kubectl describe on one of them gives the cause and the cure.
      - alert: PodIPObserverProblem
        # The other parts have alerts of their own.
        expr: podip_observer_problem{part=~"permission|node-name|confinement|backstop|netns-directory|early-addresses|engine|policies|subscribers|taint"} == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: podip-observer on {{ $labels.node }} has a problem ({{ $labels.part }}), which its status names.
          description: kubectl podip-observer status --node {{ $labels.node }} gives the cause and the cure.
      - alert: PodIPObserverUnprotected
        expr: podip_observer_erasure_protection{state=~"restored|unknown"} == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Kubelet on {{ $labels.node }} may erase early IPs ({{ $labels.state }}).
          description: A policy engine may then drop a starting pod's connections. Most often the webhook is down or cannot be reached.
      - alert: PodIPObserverDisagreement
        expr: increase(podip_observer_disagreements_total[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: Sources on {{ $labels.node }} disagree about a pod's IP ({{ $labels.between }}).
          description: Somebody else writes another IP to a pod, or two pods were given the same. The daemon's log names the pod.
      - alert: PodIPObserverLosingEvents
        # Preemptible kernels skip a few probe runs in every burst, which is no fault.
        expr: increase(podip_observer_lost_events_total{stage!="recursion"}[10m]) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: podip-observer on {{ $labels.node }} keeps losing events ({{ $labels.stage }}).
          description: That makes IPs later, but not wrong. For ring and netlink, raise kernel.ringSizeKiB.
      - alert: PodIPObserverDroppingSubscribers
        expr: increase(podip_observer_subscriber_disconnects_total[10m]) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: podip-observer on {{ $labels.node }} keeps dropping subscribers ({{ $labels.reason }}).
          description: A dataplane on the socket falls behind, or there are too many watches.
      - alert: PodIPObserverNoEarlyIdentity
        expr: podip_observer_early_identity == 0 and podip_observer_runtime_connected == 1
        for: 30m
        labels: {severity: info}
        annotations:
          summary: podip-observer on {{ $labels.node }} sees no CNI calls, so IPs wait for the runtime's report.
          description: They still come ahead of a postStart hook. kubectl podip-observer check --node {{ $labels.node }} says what is missing.
