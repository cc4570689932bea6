//! Every metric. None has a per-pod label, and every label value is exported from the start.

use observer_core::{
    Cause, GateOutcome, GateState, Health, Loss, Named, Outcome, Part, PeerOutcome, Protection,
    Rebuild, Tier, VariantNames, Verdict,
};
use prometheus_client::{
    encoding::text,
    metrics::{
        TypedMetric,
        counter::Counter,
        family::Family,
        gauge::Gauge,
        histogram::{Histogram, exponential_buckets},
    },
    registry::{Metric, Registry},
};
use tracing_appender::non_blocking::ErrorCounter;

use super::process::Process;
use crate::{clients::Limit, runtime::Method};

/// A metric with one label.
pub struct Labelled<M> {
    label: &'static str,
    family: Family<[(&'static str, &'static str); 1], M>,
}

impl<M: Default + Clone> Labelled<M> {
    pub fn get(&self, value: &'static str) -> M {
        self.family.get_or_create_owned(&[(self.label, value)])
    }
}

pub struct Metrics {
    registry: Registry,
    early_identity: Gauge,
    ready: Gauge,
    runtime_connected: Gauge,
    apiserver_connected: Gauge,
    sandboxes: Labelled<Gauge>,
    pub subscribers: Gauge,
    pods: Gauge,
    tasks: Gauge,
    erasure_protection: Labelled<Gauge>,
    problem: Labelled<Gauge>,
    gate: Labelled<Gauge>,
    pub gate_releases: Labelled<Counter>,
    pub gate_peers: Labelled<Counter>,
    pub gate_last_miss: Gauge,
    pub gate_hold: Histogram,
    pub starts: Labelled<Counter>,
    pub late_starts: Labelled<Counter>,
    pub events: Labelled<Counter>,
    pub attributions: Labelled<Counter>,
    pub address_to_socket: Histogram,
    pub address_to_apiserver: Histogram,
    pub kubelet_lag: Histogram,
    pub writes: Labelled<Counter>,
    pub erasures: Counter,
    pub retractions: Counter,
    pub disagreements: Labelled<Counter>,
    pub lost_events: Labelled<Counter>,
    pub rebuilds: Labelled<Counter>,
    pub runtime_requests: Labelled<Counter>,
    pub subscriber_disconnects: Labelled<Counter>,
    pub socket_refusals: Labelled<Counter>,
    pub health_port_refusals: Labelled<Counter>,
    pub muted_events: Counter,
    dropped_log_lines: (Counter, ErrorCounter),
}

struct Registrar(Registry);

impl Registrar {
    fn add<M: Metric + Clone>(&mut self, name: &str, help: &str, metric: M) -> M {
        self.0
            .register(format!("podip_observer_{name}"), help, metric.clone());
        metric
    }

    fn plain<M: Metric + Clone + Default>(&mut self, name: &str, help: &str) -> M {
        self.add(name, help, M::default())
    }

    /// Buckets that double from `first` seconds.
    fn seconds(&mut self, name: &str, help: &str, first: f64, buckets: u16) -> Histogram {
        self.add(
            name,
            help,
            Histogram::new(exponential_buckets(first, 2.0, buckets)),
        )
    }

    fn by<M>(
        &mut self,
        name: &str,
        help: &str,
        label: &'static str,
        values: &[&'static str],
    ) -> Labelled<M>
    where
        M: Metric + TypedMetric + Clone + Default,
    {
        let by = Labelled {
            label,
            family: self.plain(name, help),
        };
        values.iter().for_each(|value| drop::<M>(by.get(value)));
        by
    }
}

impl Metrics {
    pub fn new(tier: Tier, dropped_log_lines: ErrorCounter) -> Self {
        let mut r = Registrar(Registry::default());
        r.0.register_collector(Box::new(Process));
        for (name, help, label, value) in [
            (
                "build_info",
                "The daemon's version",
                "version",
                env!("CARGO_PKG_VERSION"),
            ),
            (
                "tier",
                "Where netns and address events come from",
                "tier",
                tier.name(),
            ),
        ] {
            r.by::<Gauge>(name, help, label, &[]).get(value).set(1);
        }
        let sources = [Tier::VARIANTS, &["cri"]].concat();
        Self {
            early_identity: r.plain("early_identity", "Whether the runtime's CNI calls are seen"),
            ready: r.plain("ready", "Whether the first rebuild has finished"),
            runtime_connected: r.plain("runtime_connected", "Whether the CRI connection is up"),
            apiserver_connected: r.plain("apiserver_connected", "Whether the watch on pods is up"),
            sandboxes: r.by(
                "sandboxes",
                "Sandboxes that own an IP",
                "state",
                &["provisional", "confirmed"],
            ),
            subscribers: r.plain("subscribers", "Open watches on the socket"),
            pods: r.plain("pods", "This node's pods on the apiserver"),
            tasks: r.plain("tasks", "Asynchronous tasks that are alive"),
            erasure_protection: r.by(
                "erasure_protection",
                "What becomes of kubelet's erasures of early IPs",
                "state",
                &Protection::NAMES,
            ),
            problem: r.by(
                "problem",
                "Whether this part has a problem, which status names",
                "part",
                Part::VARIANTS,
            ),
            gate: r.by("gate", "The gate's state", "state", GateState::VARIANTS),
            gate_releases: r.by(
                "gate_releases",
                "Sandboxes by how they came through the gate",
                "cause",
                GateOutcome::VARIANTS,
            ),
            gate_peers: r.by(
                "gate_peers",
                "The peers and endpoints that pods waited for, by how the wait ended",
                "outcome",
                PeerOutcome::VARIANTS,
            ),
            gate_last_miss: r.plain(
                "gate_last_miss_timestamp_seconds",
                "When a pod was last found to have got past the gate",
            ),
            gate_hold: r.seconds(
                "gate_hold_seconds",
                "From the plugin's start to the gate's answer",
                250e-6,
                14,
            ),
            starts: r.by(
                "starts",
                "Sandboxes by whether their IP was published before their app started",
                "verdict",
                Verdict::VARIANTS,
            ),
            late_starts: r.by(
                "late_starts",
                "Late sandboxes by what their IP waited for longest",
                "cause",
                Cause::VARIANTS,
            ),
            events: r.by(
                "events",
                "Kubernetes Events",
                "outcome",
                &["sent", "failed", "dropped"],
            ),
            attributions: r.by(
                "attributions",
                "Records, by where their first IP was seen",
                "source",
                &sources,
            ),
            address_to_socket: r.seconds(
                "address_to_socket_seconds",
                "From an address to the socket",
                25e-6,
                16,
            ),
            address_to_apiserver: r.seconds(
                "address_to_apiserver_seconds",
                "From an address to our write's reply",
                1e-3,
                16,
            ),
            kubelet_lag: r.seconds(
                "kubelet_lag_seconds",
                "From an address to kubelet's own report of it",
                0.025,
                14,
            ),
            writes: r.by(
                "writes",
                "Patches of pods/status",
                "outcome",
                Outcome::VARIANTS,
            ),
            erasures: r.plain(
                "erasures",
                "Published IPs that were erased from a pod's status",
            ),
            retractions: r.plain("retractions", "Writes that took IPs back"),
            disagreements: r.by(
                "disagreements",
                "Conflicting accounts of a pod's IPs",
                "between",
                &["kernel_cri", "status", "annotation"],
            ),
            lost_events: r.by("lost_events", "Kernel events lost", "stage", Loss::VARIANTS),
            rebuilds: r.by(
                "rebuilds",
                "Rebuilds from the runtime and the kernel",
                "reason",
                Rebuild::VARIANTS,
            ),
            runtime_requests: r.by(
                "runtime_requests",
                "Questions to the runtime",
                "method",
                Method::VARIANTS,
            ),
            subscriber_disconnects: r.by(
                "subscriber_disconnects",
                "Subscribers turned away",
                "reason",
                &["lagged", "limit"],
            ),
            socket_refusals: r.by(
                "socket_refusals",
                "Calls refused and connections closed on the socket",
                "limit",
                Limit::VARIANTS,
            ),
            health_port_refusals: r.by(
                "health_port_refusals",
                "Connections closed on the health port",
                "limit",
                &[Limit::Connections.name(), Limit::Silence.name()],
            ),
            muted_events: r.plain(
                "muted_events",
                "Address events of a flooding netns left out",
            ),
            dropped_log_lines: (
                r.plain("dropped_log_lines", "Log lines that nobody read in time"),
                dropped_log_lines,
            ),
            registry: r.0,
        }
    }

    pub fn encode(&self, health: &Health, tasks: usize) -> String {
        self.tasks.set(tasks as i64);
        let (shown, dropped) = &self.dropped_log_lines;
        shown.inc_by((dropped.dropped_lines() as u64).saturating_sub(shown.get()));
        self.early_identity.set(health.early_identity().into());
        self.ready.set(health.ready.into());
        self.runtime_connected.set(health.runtime_answers().into());
        self.apiserver_connected
            .set(health.apiserver_connected.into());
        self.sandboxes
            .get("provisional")
            .set(health.provisional.into());
        self.sandboxes.get("confirmed").set(health.confirmed.into());
        self.pods.set(health.pods as i64);
        for &part in Part::VARIANTS {
            let has_problem = health.problems.keys().any(|it| it.name() == part);
            self.problem.get(part).set(has_problem.into());
        }
        for &state in GateState::VARIANTS {
            self.gate
                .get(state)
                .set((state == health.gate.name()).into());
        }
        for state in Protection::NAMES {
            self.erasure_protection
                .get(state)
                .set((state == health.protection.name()).into());
        }

        let mut body = String::new();
        // Writing to a String cannot fail.
        let _ = text::encode(&mut body, &self.registry);
        body
    }
}
