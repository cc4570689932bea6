//! The gate is judged by the answers that it sends, and each answer by itself.

use std::time::Duration;

use super::{
    Check, Exemption, Oracle, Told, calm::is_usual, engine::finds_its_ip_diverted, promise,
    settled::is_stuck_in_set_up,
};
use crate::{
    agenda::ms,
    history::{EngineKind, Trait},
    play::{GATE_SETTLE, GATE_TIMEOUT},
    situation::Situation,
    world::{World, gate::GRACE},
};

pub struct Call {
    made_at: Duration,
    heard_at: Duration,
}

impl Oracle {
    pub fn applied(&mut self, told: Told) {
        self.daemon.applied.push(told);
    }

    pub fn heard_call(&mut self, world: &World, sandbox: usize, made_at: Duration) {
        let heard_at = world.now;
        self.daemon
            .calls
            .insert(sandbox, Call { made_at, heard_at });
    }

    pub fn every_call_is_answered(&self) -> Check {
        let open = Vec::from_iter(
            self.daemon
                .calls
                .keys()
                .chain(self.daemon.awaiting_peers.keys()),
        );
        promise!(
            GateAnswersOnce,
            open.is_empty(),
            "the calls of {open:?} are never answered"
        );
        Ok(())
    }

    /// The plugin may let the sandbox go from now on, so its IPs must be in force already.
    pub fn hold_extended(&mut self, world: &mut World, sandbox: usize) -> Check {
        self.gate_answered(world, sandbox, true, true)?;
        self.daemon.awaiting_peers.insert(sandbox, world.now);
        Ok(())
    }

    pub fn dialled(&self, sandbox: usize) -> Check {
        promise!(
            GateDialsLast,
            self.daemon.awaiting_peers.contains_key(&sandbox),
            "the peers of s{sandbox} are dialled before it is in force, or after its hold"
        );
        Ok(())
    }

    fn peers_were_awaited(
        world: &World,
        sandbox: usize,
        since: Duration,
        may_go_on: bool,
    ) -> Check {
        promise!(
            GateHoldsBriefly,
            world.now <= (since + ms(5000)).max(world.outages.freeze) + ms(1),
            "s{sandbox} has waited for its peers from {since:?}"
        );
        let pod = &world.pods[world.sandboxes[sandbox].pod];
        let is_wanted = pod.object.as_ref().is_some_and(|it| it.is_live());
        promise!(
            PeersRefuseNobody,
            may_go_on || !is_wanted || !world.gate.holds.contains_key(&sandbox),
            "s{sandbox} is refused while it waits for its peers"
        );
        Ok(())
    }

    pub fn gate_answered(
        &mut self,
        world: &mut World,
        sandbox: usize,
        may_go_on: bool,
        is_in_force: bool,
    ) -> Check {
        if let Some(since) = self.daemon.awaiting_peers.remove(&sandbox) {
            return Self::peers_were_awaited(world, sandbox, since, may_go_on);
        }
        let call = self.daemon.calls.remove(&sandbox);
        promise!(
            GateAnswersOnce,
            call.is_some(),
            "s{sandbox} is answered again"
        );
        let Call { made_at, heard_at } = call.expect("it was promised");
        let due_at = (made_at + GATE_TIMEOUT)
            .max(heard_at)
            .max(world.outages.freeze);
        promise!(
            GateHoldsBriefly,
            world.now <= due_at + ms(1),
            "s{sandbox} has been held from {made_at:?}"
        );
        promise!(
            GateHolds,
            !is_in_force || world.now <= made_at + GATE_TIMEOUT + GRACE,
            "s{sandbox} is said to be in force after its plugin has given up"
        );
        if !world.gate.holds.contains_key(&sandbox) {
            return Ok(());
        }
        promise!(
            OnlyAStrictGateRefuses,
            may_go_on || world.has_strict_gate(),
            "s{sandbox} is refused"
        );
        self.engine_was_noticed(world, sandbox, made_at, heard_at)?;
        let is_plain = world.history.is_calm() && is_usual(world, world.sandboxes[sandbox].pod);
        let is_shown_by = |is_that_pod: fn(&World, usize) -> bool| {
            let mut pods = other_pods_showing_ip_of(world, sandbox);
            !is_in_force && pods.any(|pod| is_that_pod(world, pod))
        };
        let is_blocked = is_plain
            && self.exemptions.excuse_first([
                (Exemption::OptedOutPodShowsTheIp, is_shown_by(has_opted_out)),
                (
                    Exemption::StuckPodShowsTheIp,
                    is_shown_by(is_stuck_in_set_up),
                ),
                (
                    Exemption::FinishedPodShowsTheIp,
                    is_shown_by(is_finished_but_heeded),
                ),
                (
                    Exemption::IpChangesHandsUnseen,
                    !is_in_force && finds_its_ip_diverted(world, sandbox),
                ),
            ]);
        if is_in_force || (may_go_on && world.has_strict_gate()) {
            return self.is_in_force(world, sandbox);
        }
        promise!(
            GateHolds,
            !is_plain || is_blocked,
            "s{sandbox} is not held until it is in force"
        );
        world.note(Situation::GateLetsGoUnheld, may_go_on);
        Ok(())
    }

    /// Whatever has been away since the gate let the pod go.
    pub fn app_started(&self, world: &World, sandbox: usize) -> Check {
        let it = &world.sandboxes[sandbox];
        let is_covered = world.has_strict_gate() && world.is_published() && it.has_called_gate;
        let is_known = (world.pods[it.pod].object.as_ref()).is_some_and(|it| it.is_live());
        if !is_covered || !is_known {
            return Ok(());
        }
        let (ips, shown) = (world.ips_of(sandbox), &it.shown_to_app);
        let is_whole = ips.iter().all(|ip| shown.contains(ip));
        let were_all_of =
            |earlier: usize| earlier < sandbox && world.sandboxes[earlier].result == *shown;
        let is_ambiguous = !is_whole
            && shown.iter().any(|ip| it.result.contains(ip))
            && world.sandboxes_of(it.pod).any(were_all_of);
        promise!(
            StrictPodStartsWithItsIp,
            self.exemptions
                .excuse(Exemption::KubeletIsAmbiguous, is_ambiguous)
                || is_whole,
            "the app of s{sandbox} starts while its status has {shown:?}"
        );
        Ok(())
    }

    fn is_in_force(&self, world: &mut World, sandbox: usize) -> Check {
        let pod = world.sandboxes[sandbox].pod;
        let mut ips = world.ips_of(sandbox);
        ips.retain(|&ip| world.netns_of(sandbox).is_some_and(|it| it.holds(ip)));
        for ip in ips {
            self.engine_polices(world, sandbox, ip)?;
            let shown_at = world.first_shown.get(&(pod, ip));
            promise!(
                GateHolds,
                !world.is_published()
                    || shown_at.is_some_and(|&at| at + GATE_SETTLE * 99 / 100 <= world.now),
                "s{sandbox} may start, but {ip} was shown at {shown_at:?}"
            );
            let has_it =
                |told: &Told| told.sandbox == sandbox && told.has_labels && told.ips.contains(&ip);
            promise!(
                GateHolds,
                self.daemon.applied.iter().any(has_it),
                "s{sandbox} may start, but the dataplane has not applied {ip}"
            );
            // A daemon that lags cannot know of kubelet's latest writes.
            let shows_it = |&other: &usize| {
                let object = world.pods[other].object.as_ref();
                other != pod && object.is_some_and(|it| it.is_live() && it.ips().contains(&ip))
            };
            let other = (0..world.pods.len()).find(shows_it);
            promise!(
                GateHolds,
                other.is_none() || !world.history.is_calm() || !world.is_published(),
                "s{sandbox} may start, but p{other:?} shows {ip} too"
            );
        }
        world.note(Situation::GateHoldsUntilInForce, true);
        Ok(())
    }
}

fn other_pods_showing_ip_of(world: &World, sandbox: usize) -> impl Iterator<Item = usize> {
    let ips = world.ips_of(sandbox);
    (0..world.pods.len()).filter(move |&pod| {
        let mut shown = world.pods[pod].object.iter().flat_map(|it| it.ips());
        pod != world.sandboxes[sandbox].pod && shown.any(|ip| ips.contains(&ip))
    })
}

fn is_finished_but_heeded(world: &World, pod: usize) -> bool {
    world.history.engine == Some(EngineKind::KubeNetworkPolicies)
        && (world.pods[pod].object.as_ref()).is_some_and(|it| !it.is_live())
}

/// A strict gate does not let it.
fn has_opted_out(world: &World, pod: usize) -> bool {
    let opts_out = |it: &Trait| matches!(it, Trait::OptedOut | Trait::OptsOutAfter(_));
    !world.has_strict_gate() && world.history.pods[pod].traits.iter().any(opts_out)
}
