//! What becomes of kubelet's writes: an early IP stays, but no longer than it is true.

use std::net::IpAddr;

use super::{Oracle, Verdict, promise};
use crate::{
    history::Feature,
    situation::Situation,
    world::{World, pod_object::PodObject},
};

/// Kubelet writes every ten seconds, and a released IP must be gone within 45.
const MOST_KEEPS_OF_A_RELEASED_IP: u32 = 3;

impl Oracle {
    pub fn kubelet_wrote(
        &mut self,
        world: &mut World,
        pod: usize,
        before: &PodObject,
        sent: &[IpAddr],
    ) -> Verdict {
        let after = world.pods[pod].object.clone().expect("it was written");
        is_not_ready_too_soon(world, pod, &after)?;
        let has = Vec::from_iter(world.sandboxes_of(pod).flat_map(|it| world.ips_of(it)));
        let awaits_a_report = self.awaits_a_report(world);
        let tally = &mut self.tallies[pod];
        let (shown, was_overruled) = (after.ips(), after.ips() != sent);
        tally.overruled += u32::from(was_overruled);

        // An earlier sandbox with just one of the IPs looks like a report that the other is wrong.
        let is_ambiguous = !sent.is_empty() && sent.iter().all(|ip| has.contains(ip));
        let is_promised = world.history.is_calm()
            && world.history.has(Feature::KeepRule)
            && !is_ambiguous
            && !awaits_a_report;
        for ip in before.ips() {
            let is_early = tally.was_in_status.contains(&ip) && !tally.kubelet_sent.contains(&ip);
            promise!(
                EarlyIpStays,
                shown.contains(&ip) || !(is_promised && is_early && has.contains(&ip)),
                "kubelet takes {ip} from p{pod}, which has it"
            );
        }
        tally.kubelet_sent.extend(sent);

        let shows_lost_ip = shown.iter().any(|ip| !has.contains(ip));
        let hides_report = world.pods[pod].status.sandbox.is_some()
            && sent
                .iter()
                .any(|ip| has.contains(ip) && !shown.contains(ip));
        let is_untrue = was_overruled && (shows_lost_ip || hides_report);
        let has_lapsed = tally.untrue_keeps > 0 && !was_overruled;
        tally.untrue_keeps = if is_untrue { tally.untrue_keeps + 1 } else { 0 };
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

pub fn is_not_ready_too_soon(world: &World, pod: usize, object: &PodObject) -> Verdict {
    let found_ready = &world.pods[pod].ready_ips;
    promise!(
        NewIpIsNotReady,
        !object.is_ready() || object.ips().iter().all(|ip| found_ready.contains(ip)),
        "p{pod} was found ready with {found_ready:?}, but it is {object}"
    );
    Ok(())
}
