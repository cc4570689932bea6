//! When a claim may run out although the pod has its IPs. No fault excuses the loss of an early IP
//! before the claim's keeps are spent, and after that only one that was in the way of its renewal.

use std::time::Duration;

use super::{Exemption, Oracle};
use crate::{
    agenda::{ms, secs},
    history::{Feature, Source, Trouble},
    world::{
        World,
        pod_object::{CLAIM, PodObject},
    },
};

const KEEPS_OF_A_CLAIM: usize = 3;
/// What a daemon may need for a renewal, once nothing is in its way.
const TIME_TO_RENEW: Duration = ms(1500);
const LONGEST_PAUSE_AFTER_FAILED_WRITE: Duration = secs(10);
/// A hop to or from the apiserver that takes longer is a fault.
const PROMPT_HOP: Duration = ms(10);

#[derive(Clone, Default)]
pub struct Renewal {
    /// Since the daemon last wrote the claim.
    keeps_spent: usize,
    /// Until when slow or failed writes to the pod hold up the next.
    writes_lag_until: Duration,
}

impl Renewal {
    pub fn keep_was_spent(&mut self) {
        self.keeps_spent += 1;
    }

    pub fn daemon_wrote(&mut self, before: &PodObject, after: &PodObject) {
        if before.condition(CLAIM) != after.condition(CLAIM) {
            self.keeps_spent = 0;
        }
    }

    pub fn write_failed(&mut self, now: Duration) {
        self.writes_lag_until = (now + LONGEST_PAUSE_AFTER_FAILED_WRITE).max(self.writes_lag_until);
    }
}

impl Oracle {
    pub fn write_takes(&mut self, now: Duration, pod: usize, hop: Duration) {
        extend_if_slow(&mut self.tallies[pod].renewal.writes_lag_until, now, hop);
    }

    pub fn watch_takes(&mut self, now: Duration, hop: Duration) {
        extend_if_slow(&mut self.daemon.watch_lags_until, now, hop);
    }

    pub fn watch_began(&mut self, now: Duration) {
        self.daemon.is_watching = true;
        self.daemon.watch_lags_until = self.daemon.watch_lags_until.max(now);
    }

    pub fn watch_broke(&mut self) {
        self.daemon.is_watching = false;
    }

    /// Kubelet has just written to a pod that was `before`, and whose `sandbox` has the early IP.
    pub(super) fn excuses_for_lapse(
        &self,
        world: &World,
        sandbox: usize,
        before: &PodObject,
    ) -> [(Exemption, bool); 3] {
        let it = &world.sandboxes[sandbox];
        let renewal = &self.tallies[it.pod].renewal;
        let is_spent = renewal.keeps_spent >= KEEPS_OF_A_CLAIM;
        let is_recent = |time: Duration| world.now < time + TIME_TO_RENEW;
        let hindrances = [
            self.daemon.watch_lags_until,
            renewal.writes_lag_until,
            world.outages.freeze,
        ];
        // Only a new daemon, or one that must change the claim's IPs, has to ask the node first.
        let precedes_daemon = it.created_at < self.daemon.started_at;
        let has_other_ips = before.ips() != world.in_order(&world.ips_of(sandbox));
        let is_slow = |source| world.history.suffers(Trouble::Slow(source));
        let awaits_node = (precedes_daemon || has_other_ips)
            && (is_recent(world.outages.runtime)
                || is_slow(Source::Runtime)
                || is_slow(Source::KernelThread));
        let awaits_its_turn = world.history.suffers(Trouble::TightWriteLimit)
            && world.now < self.daemon.started_at + secs(world.pods.len() as u64);
        let was_hindered = awaits_node
            || awaits_its_turn
            || !self.daemon.is_watching
            || hindrances.into_iter().any(is_recent);
        let is_unknown =
            !it.was_set_up && precedes_daemon && !self.daemon.socket.contains_key(&sandbox);
        let claim = before.condition(CLAIM)["message"]
            .as_str()
            .unwrap_or_default();
        let is_delayed = !world.history.is_calm() || world.history.has(Feature::WritesAfterSetUp);
        let is_left_over = is_delayed
            && (world.sandboxes_of(it.pod))
                .any(|other| other < sandbox && claim.starts_with(&format!("sandbox=s{other} ")));
        [
            (Exemption::ClaimIsForEarlierSandbox, is_left_over),
            (Exemption::NewDaemonMissedTheAdd, is_spent && is_unknown),
            (Exemption::FaultPreventedRenewal, is_spent && was_hindered),
        ]
    }
}

fn extend_if_slow(lags_until: &mut Duration, now: Duration, hop: Duration) {
    if hop > PROMPT_HOP {
        *lags_until = (now + hop).max(*lags_until);
    }
}
