//! What becomes of kubelet's writes: an early IP stays, but no longer than it is true.

use std::net::IpAddr;

use super::{Check, Exemption, Oracle, promise};
use crate::{
    history::Feature,
    situation::Situation,
    world::{
        World,
        pod_object::{PodObject, SANDBOX_CONDITION},
    },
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
        let failed_dad = Vec::from_iter(
            world
                .sandboxes_of(pod)
                .flat_map(|it| world.sandboxes[it].failed_dad),
        );
        let (shown, was_overruled) = (after.ips(), after.ips() != sent);
        // An earlier sandbox with just one of the IPs looks like a report that the other is wrong.
        let is_own = |ip| has.contains(ip) || failed_dad.contains(ip) || before.ips().contains(ip);
        // So does one with this one's temporary address, unless the daemon saw whose it was before.
        let youngest = world
            .sandboxes_of(pod)
            .last()
            .map(|it| &world.sandboxes[it]);
        let was_own =
            |ip| !world.history.is_calm() && youngest.is_some_and(|it| it.given.contains(ip));
        let is_ambiguous = !sent.is_empty() && sent.iter().all(|ip| is_own(ip) || was_own(ip));
        let tally = &self.tallies[pod];
        let is_news = |ip| {
            !is_own(ip) && !tally.was_in_status.contains(ip) && !tally.kubelet_sent.contains(ip)
        };
        // A claim stops keeping out an IP that the pod has again, and only that daemon remembers it.
        let was_forgotten = |ip| {
            let holders = world.sandboxes_of(pod).map(|it| &world.sandboxes[it]);
            let earlier = holders
                .filter(|it| it.given.contains(ip) && it.created_at < self.daemon.started_at);
            !is_own(ip)
                && earlier.count() > 1
                && !before
                    .claim_field("replaced")
                    .is_some_and(|it| it.contains(&ip.to_string()))
        };
        let is_unforeseen =
            !world.history.is_calm() && sent.iter().any(|ip| is_news(ip) || was_forgotten(ip));
        let excuses = [
            (Exemption::KubeletIsAmbiguous, is_ambiguous),
            (Exemption::KubeletReportsMissedSandbox, is_unforeseen),
        ];
        self.early_ips_stay(world, pod, before, &shown, excuses)?;

        let tally = &mut self.tallies[pod];
        tally.was_overruled_in_vain |= was_overruled && has.is_empty();
        let may_spend_keep = was_overruled && !comes_once_for_a_sandbox(before, &after);
        tally.overruled += u32::from(may_spend_keep);
        if may_spend_keep && after != *before {
            tally.renewal.keep_was_spent();
        }
        tally.kubelet_sent.extend(sent);

        let shows_lost_ip = shown
            .iter()
            .any(|ip| !has.contains(ip) && !failed_dad.contains(ip));
        let hides_report = world.pods[pod].status.sandbox.is_some()
            && sent
                .iter()
                .any(|ip| has.contains(ip) && !shown.contains(ip));
        // Under a strict gate only the daemon takes an IP back, and the end of the history shows that.
        let may_stay = world.has_strict_gate() && !shown.is_empty();
        let is_untrue = was_overruled && (shows_lost_ip || hides_report) && !may_stay;
        let has_lapsed = tally.untrue_keeps > 0 && !was_overruled;
        // Kubelet may repeat its status once more before it has noticed the loss, and that is free.
        let is_unaware = is_untrue && !tally.was_untrue && after == *before;
        tally.was_untrue = is_untrue;
        tally.untrue_keeps = match is_untrue {
            true => tally.untrue_keeps + u32::from(may_spend_keep && !is_unaware),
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

    fn early_ips_stay(
        &self,
        world: &World,
        pod: usize,
        before: &PodObject,
        shown: &[IpAddr],
        excuses_for_write: [(Exemption, bool); 2],
    ) -> Check {
        if !world.history.has(Feature::KeepRule) || self.awaits_its_set_up(world, pod) {
            return Ok(());
        }
        let tally = &self.tallies[pod];
        let is_early =
            |ip: &IpAddr| tally.was_in_status.contains(ip) && !tally.kubelet_sent.contains(ip);
        for ip in before.ips().into_iter().filter(is_early) {
            let holders = world
                .sandboxes_of(pod)
                .filter(|&it| world.ips_of(it).contains(&ip));
            let Some(sandbox) = holders.last() else {
                continue;
            };
            let is_kept = shown.contains(&ip);
            let excuses = excuses_for_write
                .into_iter()
                .chain(self.excuses_for_lapse(world, sandbox, before))
                .map(|(exemption, applies)| (exemption, applies && !is_kept));
            promise!(
                EarlyIpStays,
                self.exemptions.excuse_first(excuses) || is_kept,
                "kubelet takes {ip} from p{pod}, which has it"
            );
        }
        Ok(())
    }
}

/// Kubelet's first status and its announcement of a sandbox. They come on top of its write every ten
/// seconds, so they neither hasten nor put off the lapse of a claim.
fn comes_once_for_a_sandbox(before: &PodObject, after: &PodObject) -> bool {
    let [before, after] = [before, after].map(|it| it.condition(SANDBOX_CONDITION));
    before.is_null() || (before["status"] == "False" && after["status"] == "True")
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
