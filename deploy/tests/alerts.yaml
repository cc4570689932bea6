# For `promtool test rules`. In each case node "bad" must alert, and node "good" must not.
# `cargo xtask manifests --check` runs it beside a copy of the chart's rules without their descriptions.
rule_files: [rules.json]
evaluation_interval: 1m
tests:
  - name: every target disappears
    interval: 1m
    input_series:
      - {series: 'up{job="podip-observer",node="bad"}', values: 1x20 stale}
    alert_rule_test:
      - {alertname: PodIPObserverAbsent, eval_time: 30m}
      - alertname: PodIPObserverAbsent
        eval_time: 40m
        exp_alerts:
          - exp_labels: {severity: warning, job: podip-observer}
            exp_annotations: {summary: Prometheus finds no podip-observer to scrape.}

  - name: a daemon stays down, another only restarts
    interval: 1m
    input_series:
      - {series: 'up{job="podip-observer",node="bad"}', values: 0x20}
      - {series: 'up{job="podip-observer",node="good"}', values: 1x12 0x7}
      - {series: 'up{job="other",node="good"}', values: 0x20}
    alert_rule_test:
      - alertname: PodIPObserverDown
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, job: podip-observer, node: bad}
            exp_annotations: {summary: podip-observer on bad does not answer.}

  - name: a wrong CRI socket raises one alert, not three
    interval: 1m
    input_series:
      - {series: 'podip_observer_ready{node="bad"}', values: 0x40}
      - {series: 'podip_observer_runtime_connected{node="bad"}', values: 0x40}
      - {series: 'podip_observer_early_identity{node="bad"}', values: 0x40}
      - {series: 'podip_observer_ready{node="good"}', values: 0 1x39}
    alert_rule_test:
      - {alertname: PodIPObserverRuntimeUnreachable, eval_time: 40m}
      - {alertname: PodIPObserverNoEarlyIdentity, eval_time: 40m}
      - alertname: PodIPObserverNotReady
        eval_time: 40m
        exp_alerts:
          - exp_labels: {severity: warning, node: bad}
            exp_annotations: {summary: podip-observer on bad has not finished its first rebuild.}

  - name: the runtime and the apiserver go away, or only restart
    interval: 1m
    input_series:
      - {series: 'podip_observer_ready{node="bad"}', values: 1x20}
      - {series: 'podip_observer_runtime_connected{node="bad"}', values: 1x4 0x15}
      - {series: 'podip_observer_apiserver_connected{node="bad"}', values: 1x4 0x15}
      - {series: 'podip_observer_ready{node="good"}', values: 1x20}
      - {series: 'podip_observer_runtime_connected{node="good"}', values: 1x17 0x2}
      - {series: 'podip_observer_apiserver_connected{node="good"}', values: 1x17 0x2}
    alert_rule_test:
      - alertname: PodIPObserverRuntimeUnreachable
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, node: bad}
            exp_annotations: {summary: podip-observer on bad has lost the container runtime.}
      - alertname: PodIPObserverAPIServerUnreachable
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, node: bad}
            exp_annotations: {summary: podip-observer on bad cannot watch its pods.}

  - name: writes are denied for good, or once during an upgrade
    interval: 1m
    input_series:
      - {series: 'podip_observer_writes_total{node="bad",outcome="denied"}', values: 0+2x20}
      - {series: 'podip_observer_writes_total{node="good",outcome="denied"}', values: 0x17 3x2}
      - {series: 'podip_observer_writes_total{node="good",outcome="ok"}', values: 0+2x20}
    alert_rule_test:
      - alertname: PodIPObserverWritesDenied
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, node: bad, outcome: denied}
            exp_annotations: {summary: The apiserver denies the writes of podip-observer on bad.}

  - name: failures count, conflicts and idleness do not
    interval: 1m
    input_series:
      - {series: 'podip_observer_writes_total{node="bad",outcome="ok"}', values: 0+6x30}
      - {series: 'podip_observer_writes_total{node="bad",outcome="error"}', values: 0+1x30}
      - {series: 'podip_observer_writes_total{node="bad",outcome="throttled"}', values: 0+1x30}
      - {series: 'podip_observer_writes_total{node="good",outcome="ok"}', values: 0+20x30}
      - {series: 'podip_observer_writes_total{node="good",outcome="conflict"}', values: 0+20x30}
      - {series: 'podip_observer_writes_total{node="good",outcome="error"}', values: 0+1x30}
      - {series: 'podip_observer_writes_total{node="idle",outcome="error"}', values: 5x30}
    alert_rule_test:
      - alertname: PodIPObserverWritesFailing
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: warning, node: bad}
            exp_annotations: {summary: 25% of the writes from bad fail or are throttled.}

  - name: half of the IPs are late, or one in twenty
    interval: 1m
    input_series:
      - {series: 'podip_observer_address_to_apiserver_seconds_bucket{node="bad",le="1"}', values: 0+10x30}
      - {series: 'podip_observer_address_to_apiserver_seconds_bucket{node="bad",le="5"}', values: 0+20x30}
      - {series: 'podip_observer_address_to_apiserver_seconds_bucket{node="bad",le="+Inf"}', values: 0+20x30}
      - {series: 'podip_observer_address_to_apiserver_seconds_bucket{node="good",le="1"}', values: 0+19x30}
      - {series: 'podip_observer_address_to_apiserver_seconds_bucket{node="good",le="5"}', values: 0+20x30}
      - {series: 'podip_observer_address_to_apiserver_seconds_bucket{node="good",le="+Inf"}', values: 0+20x30}
    alert_rule_test:
      - alertname: PodIPObserverSlow
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: warning, node: bad}
            exp_annotations: {summary: Over a tenth of the IPs on bad take more than a second to reach the apiserver.}

  - name: one disagreement alerts at once, and passes
    interval: 1m
    input_series:
      - {series: 'podip_observer_disagreements_total{node="bad",between="status"}', values: 0x9 1x30}
      - {series: 'podip_observer_disagreements_total{node="good",between="status"}', values: 0x40}
    alert_rule_test:
      - alertname: PodIPObserverDisagreement
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: warning, node: bad, between: status}
            exp_annotations: {summary: Sources on bad disagree about a pod's IP (status).}
      - {alertname: PodIPObserverDisagreement, eval_time: 30m}

  - name: steady loss alerts, one overflow and recursion misses do not
    interval: 1m
    input_series:
      - {series: 'podip_observer_lost_events_total{node="bad",stage="ring"}', values: 0+5x40}
      - {series: 'podip_observer_lost_events_total{node="good",stage="ring"}', values: 0x34 900x5}
      - {series: 'podip_observer_lost_events_total{node="good",stage="recursion"}', values: 0+5x40}
    alert_rule_test:
      - alertname: PodIPObserverLosingEvents
        eval_time: 40m
        exp_alerts:
          - exp_labels: {severity: warning, node: bad, stage: ring}
            exp_annotations: {summary: podip-observer on bad keeps losing events (ring).}

  - name: a subscriber lags again and again, or once
    interval: 1m
    input_series:
      - {series: 'podip_observer_subscriber_disconnects_total{node="bad",reason="lagged"}', values: 0+1x20}
      - {series: 'podip_observer_subscriber_disconnects_total{node="good",reason="lagged"}', values: 0x14 1x5}
    alert_rule_test:
      - alertname: PodIPObserverDroppingSubscribers
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, node: bad, reason: lagged}
            exp_annotations: {summary: podip-observer on bad keeps dropping subscribers (lagged).}

  - name: CNI calls cannot be seen
    interval: 1m
    input_series:
      - {series: 'podip_observer_early_identity{node="bad"}', values: 0x40}
      - {series: 'podip_observer_runtime_connected{node="bad"}', values: 1x40}
      - {series: 'podip_observer_early_identity{node="good"}', values: 1x40}
      - {series: 'podip_observer_runtime_connected{node="good"}', values: 1x40}
    alert_rule_test:
      - alertname: PodIPObserverNoEarlyIdentity
        eval_time: 40m
        exp_alerts:
          - exp_labels: {severity: info, node: bad}
            exp_annotations: {summary: "podip-observer on bad sees no CNI calls, so IPs wait for the runtime's report."}

  - name: the keep rule fails or is untried, or comes late, or is of no use
    interval: 1m
    input_series:
      - {series: 'podip_observer_erasure_protection{node="bad",state="restored"}', values: 1x40}
      - {series: 'podip_observer_erasure_protection{node="bad",state="unknown"}', values: 0x40}
      - {series: 'podip_observer_erasure_protection{node="blind",state="unknown"}', values: 1x40}
      - {series: 'podip_observer_erasure_protection{node="good",state="restored"}', values: 1x3 0x36}
      - {series: 'podip_observer_erasure_protection{node="good",state="prevented"}', values: 0x3 1x36}
      - {series: 'podip_observer_erasure_protection{node="settled",state="prevented"}', values: 1x40}
      - {series: 'podip_observer_erasure_protection{node="observing",state="none"}', values: 1x40}
    alert_rule_test:
      - {alertname: PodIPObserverUnprotected, eval_time: 4m}
      - alertname: PodIPObserverUnprotected
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, node: bad, state: restored}
            exp_annotations: {summary: Kubelet on bad may erase early IPs (restored).}
          - exp_labels: {severity: warning, node: blind, state: unknown}
            exp_annotations: {summary: Kubelet on blind may erase early IPs (unknown).}

  - name: pods are late, or have opted out
    interval: 1m
    input_series:
      - {series: 'podip_observer_starts_total{node="bad",verdict="early"}', values: 0+3x60}
      - {series: 'podip_observer_starts_total{node="bad",verdict="late"}', values: 0+1x60}
      - {series: 'podip_observer_late_starts_total{node="bad",cause="write-limit"}', values: 0+1x60}
      - {series: 'podip_observer_starts_total{node="good",verdict="late"}', values: 0+1x60}
      - {series: 'podip_observer_late_starts_total{node="good",cause="opted-out"}', values: 0+1x60}
    alert_rule_test:
      - alertname: PodIPObserverPodsLate
        eval_time: 60m
        exp_alerts:
          - exp_labels: {severity: warning, node: bad}
            exp_annotations: {summary: 25% of the pods on bad start before their IP is published.}

  - name: a gate stays out of the chain or refuses and a taint cannot be removed, or a gate only rejoins
    interval: 1m
    input_series:
      - {series: 'podip_observer_gate{node="bad",state="disconnected"}', values: 1x20}
      - {series: 'podip_observer_gate_releases_total{node="bad",cause="refused"}', values: 0+5x20}
      - {series: 'podip_observer_gate_releases_total{node="good",cause="refused"}', values: 0x17 1x2}
      - {series: 'podip_observer_problem{node="bad",part="taint"}', values: 1x20}
      - {series: 'podip_observer_problem{node="bad",part="subscribers"}', values: 1x20}
      - {series: 'podip_observer_problem{node="bad",part="holds"}', values: 1x20}
      - {series: 'podip_observer_gate{node="good",state="disconnected"}', values: 0x18 1x1}
      - {series: 'podip_observer_problem{node="good",part="gate"}', values: 0x18 1x1}
    alert_rule_test:
      - alertname: PodIPObserverGateNotHolding
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, node: bad, state: disconnected}
            exp_annotations: {summary: "The gate on bad is not in the CNI chain, so pods can start before their policy applies."}
      - alertname: PodIPObserverGateRefusing
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, node: bad, cause: refused}
            exp_annotations: {summary: "The strict gate on bad keeps refusing sandboxes, so pods cannot start."}
      - alertname: PodIPObserverProblem
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, node: bad, part: taint}
            exp_annotations: {summary: "podip-observer on bad has a problem (taint), which its status names."}
          - exp_labels: {severity: warning, node: bad, part: subscribers}
            exp_annotations: {summary: "podip-observer on bad has a problem (subscribers), which its status names."}

  - name: a restarted daemon reports missed pods before its first scrape, another has missed none
    interval: 1m
    input_series:
      - {series: 'podip_observer_gate_last_miss_timestamp_seconds{node="bad"}', values: 0x20 _x5 1500x30}
      - {series: 'podip_observer_gate_last_miss_timestamp_seconds{node="good"}', values: 0x56}
    alert_rule_test:
      - alertname: PodIPObserverPodsPastGate
        eval_time: 27m
        exp_alerts:
          - exp_labels: {severity: warning, node: bad}
            exp_annotations: {summary: Pods on bad have started without the gate's guarantee.}
      - {alertname: PodIPObserverPodsPastGate, eval_time: 45m}
