//! What the node and the rest of the cluster pay while a load runs.

use std::collections::BTreeMap;
use std::ops::Index;

use anyhow::Result;
use serde::Serialize;
use strum::{Display, EnumIter};

use super::cpu;
use crate::cluster::{Lab, Service, metric};
use crate::deploy::Release;

/// Those that name a program are its CPU time, in milliseconds.
#[derive(Clone, Copy, Display, EnumIter, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "kebab-case")]
pub enum Meter {
    Daemon,
    Webhook,
    Apiserver,
    Etcd,
    Kubelet,
    Containerd,
    Machine,
    DaemonWakeUps,
    /// All of its attempts, also those that are refused.
    DaemonWrites,
    /// Of pods, from their creation on.
    StoredVersions,
    PodWatchEvents,
    EndpointSliceUpdates,
}

/// A meter of something that does not run reads 0.
#[derive(Clone, Default, Serialize)]
pub struct Cost(BTreeMap<Meter, f64>);

impl Cost {
    /// Reading the counters takes CPU, so that is done outside the time whose CPU counts.
    pub fn of<T>(
        lab: &Lab,
        release: Option<&Release>,
        load: impl FnOnce() -> Result<T>,
    ) -> Result<(T, Self)> {
        let programs = Programs::find(lab, release)?;
        let mut before = counters(lab, release)?;
        before.extend(programs.cpu(lab)?);
        let outcome = load()?;
        let mut after = programs.cpu(lab)?;
        after.extend(counters(lab, release)?);
        let risen = |(meter, value)| (meter, value - before[&meter]);
        Ok((outcome, Self(after.into_iter().map(risen).collect())))
    }

    pub fn per_pod(mut self, pods: usize) -> Self {
        for value in self.0.values_mut() {
            *value /= pods as f64;
        }
        self
    }

    /// The CPU of the programs that the daemon adds, and of those that serve its writes.
    pub fn of_publishing(&self) -> f64 {
        self[Meter::Daemon] + self[Meter::Webhook] + self[Meter::Apiserver] + self[Meter::Etcd]
    }
}

impl Index<Meter> for Cost {
    type Output = f64;

    fn index(&self, meter: Meter) -> &f64 {
        self.0.get(&meter).unwrap_or(&0.0)
    }
}

struct Programs {
    daemon: Option<i32>,
    others: Vec<(Meter, i32)>,
}

impl Programs {
    fn find(lab: &Lab, release: Option<&Release>) -> Result<Self> {
        let mut others = Vec::new();
        for (meter, service) in [
            (Meter::Apiserver, Service::Apiserver),
            (Meter::Etcd, Service::Etcd),
            (Meter::Kubelet, Service::Kubelet),
            (Meter::Containerd, Service::Containerd),
        ] {
            others.push((meter, lab.service_pid(service)?));
        }
        if let Some(release) = release {
            for pod in release.webhook_pods()? {
                others.push((Meter::Webhook, release.pid_of(&pod)?));
            }
        }
        let daemon = release.map(Release::pid).transpose()?;
        Ok(Self { daemon, others })
    }

    fn cpu(&self, lab: &Lab) -> Result<BTreeMap<Meter, f64>> {
        let mut readings = BTreeMap::from([(Meter::Machine, cpu::machine()?)]);
        for &(meter, pid) in &self.others {
            *readings.entry(meter).or_default() += cpu::of_process(lab, pid)?;
        }
        if let Some(pid) = self.daemon {
            let (millis, turns) = cpu::of_threads(lab, pid)?;
            readings.extend([(Meter::Daemon, millis), (Meter::DaemonWakeUps, turns)]);
        }
        Ok(readings)
    }
}

fn counters(lab: &Lab, release: Option<&Release>) -> Result<BTreeMap<Meter, f64>> {
    let page = lab.api().text("/metrics")?;
    let of_pods = [("resource", "pods")];
    let watch_events = metric(&page, "apiserver_watch_events_total", &of_pods)?;
    let updates = [("resource", "endpointslices"), ("verb", "PUT")];
    // These series appear with the first write.
    let stored =
        metric(&page, "apiserver_storage_events_received_total", &of_pods).unwrap_or_default();
    let slice_updates = metric(&page, "apiserver_request_total", &updates).unwrap_or_default();
    let mut readings = BTreeMap::from([
        (Meter::StoredVersions, stored),
        (Meter::PodWatchEvents, watch_events),
        (Meter::EndpointSliceUpdates, slice_updates),
    ]);
    if let Some(release) = release {
        readings.insert(Meter::DaemonWrites, release.metric("writes_total", &[])?);
    }
    Ok(readings)
}
