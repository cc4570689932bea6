# Prometheus rules. They expect job="podip-observer" and a `node` label, which the PodMonitor sets.
# None is critical: without the daemon, pods start as they would have anyway.
groups:
  - name: podip-observer
    rules:
      - alert: PodIPObserverAbsent
        expr: absent(up{job="podip-observer"})
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Prometheus finds no podip-observer to scrape.
      - alert: PodIPObserverDown
        expr: up{job="podip-observer"} == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: podip-observer on {{ $labels.node }} does not answer.
      - alert: PodIPObserverNotReady
        expr: podip_observer_ready == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: podip-observer on {{ $labels.node }} has not finished its first rebuild.
      - alert: PodIPObserverRuntimeUnreachable
        # A daemon that never reached the runtime is reported as not ready.
        expr: podip_observer_runtime_connected == 0 and podip_observer_ready == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: podip-observer on {{ $labels.node }} has lost the container runtime.
      - alert: PodIPObserverAPIServerUnreachable
        expr: podip_observer_apiserver_connected == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: podip-observer on {{ $labels.node }} cannot watch its pods.
      - alert: PodIPObserverWritesDenied
        # An upgrade that adds a publish mode can be denied for a moment.
        expr: increase(podip_observer_writes_total{outcome="denied"}[5m]) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The apiserver denies the writes of podip-observer on {{ $labels.node }}.
      - alert: PodIPObserverWritesFailing
        expr: >-
          sum without (outcome) (rate(podip_observer_writes_total{outcome=~"error|throttled"}[10m]))
          / sum without (outcome) (rate(podip_observer_writes_total[10m])) > 0.1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of the writes from {{ $labels.node }} fail or are throttled."
      - alert: PodIPObserverSlow
        expr: histogram_quantile(0.9, rate(podip_observer_address_to_apiserver_seconds_bucket[10m])) > 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Over a tenth of the IPs on {{ $labels.node }} take more than a second to reach the apiserver.
      - alert: PodIPObserverPodsLate
        # Opted-out pods, and daemons that only observe, are late by choice.
        expr: >-
          sum without (cause) (increase(podip_observer_late_starts_total{cause!~"opted-out|observe-only"}[30m]))
          / sum without (verdict) (increase(podip_observer_starts_total[30m])) > 0.05
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of the pods on {{ $labels.node }} start before their IP is published."
      - alert: PodIPObserverGateNotHolding
        expr: podip_observer_gate{state=~"open|disconnected"} == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The gate on {{ $labels.node }} is {{ $labels.state }}, so pods can start before their policy applies.
      - alert: PodIPObserverProblem
        # The other parts have alerts of their own.
        expr: podip_observer_problem{part=~"permission|node-name|confinement|netns-directory|early-addresses|taint"} == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: podip-observer on {{ $labels.node }} has a problem ({{ $labels.part }}), which its status names.
      - alert: PodIPObserverUnprotected
        expr: podip_observer_erasure_protection{state=~"restored|unknown"} == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Kubelet on {{ $labels.node }} may erase early IPs ({{ $labels.state }}).
      - alert: PodIPObserverDisagreement
        expr: increase(podip_observer_disagreements_total[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: Sources on {{ $labels.node }} disagree about a pod's IP ({{ $labels.between }}).
      - alert: PodIPObserverLosingEvents
        # Preemptible kernels skip a few probe runs in every burst, which is no fault.
        expr: increase(podip_observer_lost_events_total{stage!="recursion"}[10m]) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: podip-observer on {{ $labels.node }} keeps losing events ({{ $labels.stage }}).
      - alert: PodIPObserverDroppingSubscribers
        expr: increase(podip_observer_subscriber_disconnects_total[10m]) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: podip-observer on {{ $labels.node }} keeps dropping subscribers ({{ $labels.reason }}).
      - alert: PodIPObserverNoEarlyIdentity
        expr: podip_observer_early_identity == 0 and podip_observer_runtime_connected == 1
        for: 30m
        labels: {severity: info}
        annotations:
          summary: podip-observer on {{ $labels.node }} sees no CNI calls, so IPs wait for the runtime's report.
