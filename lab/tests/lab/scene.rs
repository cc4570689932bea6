//! The setting of most scenarios: a daemon, a subscriber and a namespace for the pods.

use std::ops::Deref;

use anyhow::{Result, ensure};
use lab::{
    CLAIM, Daemon, DaemonSpec, Feed, Lab, Namespace, POD_IPS, Pod, PodSpec, Record, SANDBOX_ID,
    wait_until,
};
use serde_json::{Value, json};

/// Derefs to its namespace.
pub struct Scene<'a> {
    pub lab: &'a Lab,
    pub feed: Feed<'a>,
    pub daemon: Daemon<'a>,
    pub spec: DaemonSpec,
    pods: Namespace<'a>,
}

impl<'a> Scene<'a> {
    pub fn new(topic: &str, args: &[&str]) -> Result<Self> {
        Self::on(Lab::shared()?, topic, DaemonSpec::new(args))
    }

    pub fn on(lab: &'a Lab, topic: &str, spec: DaemonSpec) -> Result<Self> {
        let pods = lab.namespace(topic)?;
        let daemon = spec.start(lab)?;
        wait_until("the daemon's watch", || {
            Ok(daemon.metric("apiserver_connected", &[])? == 1.0)
        })?;
        Ok(Self {
            lab,
            feed: Feed(daemon.watch()?),
            daemon,
            spec,
            pods,
        })
    }

    /// Starts a daemon in place of one that has ended, with a new subscriber.
    pub fn restart_daemon(&mut self) -> Result<()> {
        self.feed.records()?;
        self.daemon = self.spec.start(self.lab)?;
        self.feed = Feed(self.daemon.watch()?);
        Ok(())
    }

    pub fn crash_daemon(&mut self) -> Result<()> {
        self.daemon.kill()?;
        self.restart_daemon()
    }

    pub fn wait_record(&self, pod: &str, wanted: impl Fn(&Record) -> bool) -> Result<Record> {
        self.feed.wait_record(&self.name, pod, wanted)
    }

    pub fn records_of(&self, pod: &str) -> Result<Vec<Record>> {
        Ok(self
            .feed
            .records()?
            .into_iter()
            .filter(|record| record.is_of(&self.name, pod))
            .collect())
    }

    pub fn wait_no_record(&self, pod: &str) -> Result<()> {
        wait_until(&format!("the record of {pod} to go"), || {
            Ok(self.records_of(pod)?.is_empty())
        })
    }

    /// Every upsert, or every removal, that the subscriber got for the pod.
    pub fn events(&self, kind: &str, pod: &str) -> Vec<Record> {
        self.feed.events(kind, &self.name, pod)
    }

    /// Waits until the socket, the status and the receipt all say `ips`.
    pub fn wait_published(&self, pod: &str, ips: &[String]) -> Result<Record> {
        let record = self.wait_record(pod, |record| record.ips() == ips)?;
        self.wait_latest(pod, "show the IPs and their receipt", |pod| {
            pod.ips() == ips
                && pod.receipt() == ips
                && pod.receipt_sandbox() == Some(record.sandbox())
        })?;
        Ok(record)
    }

    /// Creates a pod, and waits until it is confirmed and published with the IPs that it sees itself.
    pub fn start(&self, spec: PodSpec) -> Result<Record> {
        let pod = self.create(spec)?;
        self.wait_latest(pod.name(), "appear", |seen| seen.uid() == pod.uid())?;
        let own = self.own_view(pod.name())?;
        self.wait_published(pod.name(), &own.ips)?;
        self.wait_record(pod.name(), |record| {
            record.is_confirmed() && record.ips() == own.ips
        })
    }

    /// Returns once the daemon has dealt with all that happened before: it takes events in order.
    pub fn catch_up(&self) -> Result<()> {
        self.start(PodSpec::new(&format!("later-{}", self.names().len())))
            .map(drop)
    }

    pub fn wait_metric(&self, name: &str, labels: &[(&str, &str)], at_least: u32) -> Result<()> {
        wait_until(&format!("{name} {labels:?}"), || {
            Ok(self.daemon.metric(name, labels)? >= at_least.into())
        })
    }

    /// The daemon's writes to the pod that were applied.
    pub fn writes(&self, pod: &str) -> Result<usize> {
        Ok(self
            .daemon_writes(pod)?
            .iter()
            .filter(|write| write.code == 200)
            .count())
    }

    /// Those of them that do more than renew the claim.
    pub fn ip_writes(&self, pod: &str) -> Result<usize> {
        let writes = self.daemon_writes(pod)?;
        let changes_ips = |body: &Value| body.to_string().contains("/status/podIP\"");
        let applied = writes.iter().filter(|write| write.code == 200);
        Ok(applied.filter(|write| changes_ips(&write.body)).count())
    }

    /// How often the status lost its IPs while the receipt stayed.
    pub fn erasures(&self, pod: &str) -> usize {
        let history = self.history(pod);
        let is_erasure = |before: &Pod, after: &Pod| {
            before.has_ip() && !after.has_ip() && !after.receipt().is_empty()
        };
        history
            .windows(2)
            .filter(|pair| is_erasure(&pair[0].pod, &pair[1].pod))
            .count()
    }

    /// Fails if the socket or a receipt ever gave the pod an IP other than these.
    pub fn only_ever_had(&self, pod: &str, own: &[String]) -> Result<()> {
        let upserts = self
            .events("upsert", pod)
            .into_iter()
            .flat_map(|record| record.ips());
        let receipts = self
            .history(pod)
            .into_iter()
            .flat_map(|version| version.pod.receipt());
        for ip in upserts.chain(receipts) {
            ensure!(own.contains(&ip), "{pod} was given {ip}, but has {own:?}");
        }
        self.feed.records().map(drop)
    }

    /// Fails if the status ever changed its IPs after the first version that satisfies `since`.
    pub fn status_kept(&self, pod: &str, since: impl Fn(&Pod) -> bool) -> Result<()> {
        let versions = self.history(pod).into_iter().map(|version| version.pod);
        let mut ips: Vec<_> = (versions.skip_while(|pod| !since(pod)))
            .map(|pod| pod.ips())
            .collect();
        ips.dedup();
        ensure!(ips.len() == 1, "the status of {pod} went through {ips:?}");
        Ok(())
    }

    pub fn patch_status(&self, pod: &str, status: Value) -> Result<()> {
        self.lab
            .api()
            .patch(
                &self.path(&format!("pods/{pod}/status")),
                &json!({"status": status}),
            )
            .map(drop)
    }
}

impl<'a> Deref for Scene<'a> {
    type Target = Namespace<'a>;

    fn deref(&self) -> &Namespace<'a> {
        &self.pods
    }
}

pub fn has_nothing_of_ours(pod: &Pod) -> bool {
    !pod.has_ip()
        && pod
            .annotation(POD_IPS)
            .or(pod.annotation(SANDBOX_ID))
            .is_none()
        && pod.condition(CLAIM).is_null()
}

pub fn with_net_admin(spec: PodSpec) -> PodSpec {
    spec.container(json!({"securityContext": {"capabilities": {"add": ["NET_ADMIN"]}}}))
}
