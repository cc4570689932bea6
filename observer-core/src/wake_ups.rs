//! When to look at each pod again. A pod has one such time at most, so that none is left over to wake
//! the daemon for nothing.

use std::collections::{BTreeMap, BTreeSet};

use crate::{PodName, Time};

#[derive(Default)]
pub struct WakeUps {
    by_time: BTreeSet<(Time, PodName)>,
    by_pod: BTreeMap<PodName, Time>,
}

impl WakeUps {
    pub fn deadline(&self) -> Option<Time> {
        self.by_time.first().map(|(time, _)| *time)
    }

    /// Replaces the pod's wake-up, or cancels it.
    pub fn set(&mut self, pod: &PodName, time: Option<Time>) {
        if let Some(old) = self.by_pod.remove(pod) {
            self.by_time.remove(&(old, pod.clone()));
        }
        if let Some(time) = time {
            self.by_pod.insert(pod.clone(), time);
            self.by_time.insert((time, pod.clone()));
        }
    }

    pub fn take_due(&mut self, now: Time) -> Vec<PodName> {
        let due = self.by_time.iter().take_while(|(time, _)| *time <= now);
        let pods = Vec::from_iter(due.map(|(_, pod)| pod.clone()));
        pods.iter().for_each(|pod| self.set(pod, None));
        pods
    }
}
