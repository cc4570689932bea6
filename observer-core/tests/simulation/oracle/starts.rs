//! What the daemon claims about a pod's start must be so: that the gate held it until its IP was in
//! force, and that the IP was early.

use super::{Oracle, Told, Verdict, calm::is_usual, promise};
use crate::{
    history::{Feature, Quirk},
    play::{GATE_SETTLE, GATE_TIMEOUT},
    situation::Situation,
    world::World,
};

impl Oracle {
    pub fn applied(&mut self, told: Told) {
        self.daemon.applied.push(told);
    }

    pub fn released(&mut self, world: &mut World, sandbox: usize, is_in_force: bool) -> Verdict {
        promise!(
            GateAnswersOnce,
            !self.daemon.released.contains(&sandbox),
            "s{sandbox} is released again"
        );
        self.daemon.released.push(sandbox);
        let Some(held) = world.nri.held.as_ref().filter(|it| it.sandbox == sandbox) else {
            return Ok(());
        };
        let pod = world.sandboxes[sandbox].pod;
        let is_calm = world.history.is_calm();
        promise!(
            GateHoldsBriefly,
            !is_calm || world.now <= held.since + GATE_TIMEOUT * 101 / 100,
            "s{sandbox} was held from {:?}",
            held.since
        );
        let is_plain = is_calm && is_usual(world, pod);
        let may_give_up = !is_plain || self.daemon.has_failed_to_hold;
        promise!(
            GateHolds,
            is_in_force || may_give_up,
            "s{sandbox} is not held"
        );
        self.daemon.has_failed_to_hold |= !is_in_force;
        if !is_in_force {
            world.situations.insert(Situation::GateLetsGoUnheld);
            return Ok(());
        }
        // A hook without IPs cannot show that the kernel's account of them was cut short.
        if world.history.has(Feature::HooksLackIps) && !is_plain {
            return Ok(());
        }
        for ip in world.ips_of(sandbox) {
            let is_in_netns = world.netns_of(sandbox).is_some_and(|it| it.holds(ip));
            let shown_at = world.first_shown.get(&(pod, ip));
            let has_it =
                |told: &Told| told.sandbox == sandbox && told.has_labels && told.ips.contains(&ip);
            let is_shared = world
                .sandboxes
                .iter()
                .filter(|it| it.given.contains(&ip))
                .count()
                > 1;
            promise!(
                GateHolds,
                !is_in_netns
                    || (shown_at.is_some_and(|&at| at + GATE_SETTLE * 99 / 100 <= world.now)
                        && (is_shared || self.daemon.applied.iter().any(has_it))),
                "s{sandbox} is said to be in force, but {ip} is not; it was shown at {shown_at:?}"
            );
        }
        world.situations.insert(Situation::GateHoldsUntilInForce);
        Ok(())
    }

    /// `is_early` is `None` for a verdict of unknown.
    pub fn judged(&mut self, world: &mut World, sandbox: usize, is_early: Option<bool>) -> Verdict {
        promise!(
            VerdictIsTrue,
            !self.daemon.judged.contains(&sandbox),
            "s{sandbox} is judged again"
        );
        self.daemon.judged.push(sandbox);
        let it = &world.sandboxes[sandbox];
        let was_shown = |ip| {
            let shown_at = world.first_shown.get(&(it.pod, ip));
            it.plan.has(Quirk::FailsDad) && ip.is_ipv6()
                || shown_at.is_some_and(|&at| Some(at) <= it.app_started_at)
        };
        promise!(
            VerdictIsTrue,
            is_early != Some(true) || it.result.iter().copied().all(was_shown),
            "s{sandbox} is called early, and its app started at {:?}",
            it.app_started_at
        );
        let is_plain = world.history.is_calm() && world.history.has(Feature::KeepRule);
        promise!(
            VerdictIsTrue,
            is_early == Some(true)
                || !(is_plain && is_usual(world, it.pod) && !self.forbids_writes),
            "s{sandbox} is not called early, though nothing was in its way"
        );
        world
            .situations
            .extend((is_early == Some(false)).then_some(Situation::PodIsLate));
        Ok(())
    }
}
