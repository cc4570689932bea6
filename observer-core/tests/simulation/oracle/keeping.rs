//! What becomes of kubelet's writes: an early IP stays, but no longer than it is true.

use std::net::IpAddr;

use super::{Check, Exemption, Oracle, promise};
use crate::{
    history::Feature,
    situation::Situation,
    world::{World, pod_object::PodObject},
};

/// Kubelet writes every ten seconds, and a released IP must be gone within 45.
const MOST_KEEPS_OF_A_RELEASED_IP: u32 = 3;

impl Oracle {
    /// A keep rule that answers covers every pod of this world.
    pub fn heard_erasure(&self, blames_rule: bool) -> Check {
        promise!(
            KeepRuleIsNotBlamed,
            !blames_rule,
            "the daemon says that the keep rule is ineffective"
        );
        Ok(())
    }

    pub fn kubelet_wrote(
        &mut self,
        world: &mut World,
        pod: usize,
        before: &PodObject,
        sent: &[IpAddr],
    ) -> Check {
        let after = world.pods[pod].object.clone().expect("it was written");
        is_not_ready_too_soon(world, pod, &after)?;
        let has = Vec::from_iter(world.sandboxes_of(pod).flat_map(|it| world.ips_of(it)));
        let awaits_a_report = self.awaits_its_set_up(world, pod);
        let tally = &mut self.tallies[pod];
        let (shown, was_overruled) = (after.ips(), after.ips() != sent);
        tally.was_overruled_in_vain |= was_overruled && has.is_empty();
        tally.overruled += u32::from(was_overruled);

        // An earlier sandbox with just one of the IPs looks like a report that the other is wrong.
        let failed_dad = Vec::from_iter(
            world
                .sandboxes_of(pod)
                .flat_map(|it| world.sandboxes[it].failed_dad),
        );
        let is_own = |ip| has.contains(ip) || failed_dad.contains(ip) || before.ips().contains(ip);
        let is_ambiguous = !sent.is_empty() && sent.iter().all(is_own);
        let is_promised =
            world.history.is_calm() && world.history.has(Feature::KeepRule) && !awaits_a_report;
        for ip in before.ips() {
            let is_early = tally.was_in_status.contains(&ip) && !tally.kubelet_sent.contains(&ip);
            if !(is_promised && is_early && has.contains(&ip)) {
                continue;
            }
            let is_kept = shown.contains(&ip);
            promise!(
                EarlyIpStays,
                self.exemptions
                    .excuse(Exemption::KubeletIsAmbiguous, !is_kept && is_ambiguous)
                    || is_kept,
                "kubelet takes {ip} from p{pod}, which has it"
            );
        }
        tally.kubelet_sent.extend(sent);

        let shows_lost_ip = shown
            .iter()
            .any(|ip| !has.contains(ip) && !failed_dad.contains(ip));
        let hides_report = world.pods[pod].status.sandbox.is_some()
            && sent
                .iter()
                .any(|ip| has.contains(ip) && !shown.contains(ip));
        let is_untrue = was_overruled && (shows_lost_ip || hides_report);
        let has_lapsed = tally.untrue_keeps > 0 && !was_overruled;
        // Kubelet may repeat its status once more before it has noticed the loss, and that is free.
        let is_unaware = is_untrue && !tally.was_untrue && after == *before;
        tally.was_untrue = is_untrue;
        tally.untrue_keeps = match is_untrue {
            true => tally.untrue_keeps + u32::from(!is_unaware),
            false => 0,
        };
        promise!(
            ClaimsLapse,
            tally.untrue_keeps <= MOST_KEEPS_OF_A_RELEASED_IP,
            "p{pod} has {has:?}, and kubelet is overruled again with no word from the daemon"
        );

        let is_deleting = !after.0["metadata"]["deletionTimestamp"].is_null();
        let arisen = [
            (Situation::ClaimLapses, has_lapsed),
            (Situation::RepeatIsFree, was_overruled && after == *before),
            (
                Situation::ReleasedIpIsKeptOut,
                was_overruled && shown.is_empty(),
            ),
            (
                Situation::DeletingPodKeepsItsIp,
                was_overruled && is_deleting,
            ),
        ];
        for (situation, has_arisen) in arisen {
            world.note(situation, has_arisen);
        }
        Ok(())
    }
}

pub fn is_not_ready_too_soon(world: &World, pod: usize, object: &PodObject) -> Check {
    let found_ready = &world.pods[pod].ready_ips;
    promise!(
        NewIpIsNotReady,
        !object.is_ready() || object.ips().iter().all(|ip| found_ready.contains(ip)),
        "p{pod} was found ready with {found_ready:?}, but it is {object}"
    );
    Ok(())
}
