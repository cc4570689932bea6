//! What the daemon says of a pod's start must be so, the cause of a late one included.

use super::{Check, Exemption, Oracle, calm::is_usual, promise};
use crate::{
    agenda::ms,
    history::{Feature, Outage, Quirk, Source, Tier, Trait, Trouble},
    situation::Situation,
    world::World,
};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Said {
    Early,
    /// With the cause, as users see it.
    Late(&'static str),
    Unknown,
}

impl Oracle {
    pub fn judged(&mut self, world: &mut World, sandbox: usize, said: Said) -> Check {
        promise!(
            VerdictIsTrue,
            !self.daemon.judged.contains(&sandbox),
            "s{sandbox} is judged again"
        );
        self.daemon.judged.push(sandbox);
        world.note(Situation::PodIsLate, matches!(said, Said::Late(_)));
        let it = &world.sandboxes[sandbox];
        let mut ips = it.result.clone();
        ips.retain(|&ip| it.failed_dad != Some(ip));
        let was_shown = ips.iter().all(|ip| it.shown_to_app.contains(ip));
        let must_be_early = world.history.is_calm()
            && world.history.has(Feature::KeepRule)
            && is_usual(world, it.pod)
            && !it.was_refused
            && !self.forbids_writes
            && !self.exemptions.excuse(
                Exemption::JobEndedBeforeItsVerdict,
                said == Said::Unknown && self.tallies[it.pod].was_overruled_in_vain,
            );
        match said {
            Said::Early => {
                promise!(
                    VerdictIsTrue,
                    was_shown,
                    "s{sandbox} is called early, but its app found {:?} in the status",
                    it.shown_to_app
                );
                return Ok(());
            }
            Said::Late(cause) => {
                // The daemon goes by when it hears of a write, which is at once only if nothing lags.
                let was_long_shown = |&ip| {
                    let shown_at = world.shown_since.get(&(it.pod, ip));
                    shown_at.is_some_and(|&at| Some(at + ms(10)) < it.app_started_at)
                };
                // An IP that fails DAD was one of the pod's until then, and may have been missing.
                let was_plainly_early =
                    was_shown && it.result.iter().all(was_long_shown) && cause != "erased";
                promise!(
                    VerdictIsTrue,
                    it.app_started_at.is_some()
                        && !(was_plainly_early
                            && world.history.is_calm()
                            && world.history.has(Feature::KeepRule)),
                    "s{sandbox} is called late, though it was not"
                );
                promise!(
                    CauseIsTrue,
                    self.can_be_cause(world, sandbox, cause),
                    "s{sandbox} is late for no such reason as {cause}"
                );
            }
            Said::Unknown => {}
        }
        promise!(
            VerdictIsTrue,
            !must_be_early,
            "s{sandbox} is not called early, though nothing was in its way"
        );
        Ok(())
    }

    /// Whether the history holds anything that the cause could stand for.
    fn can_be_cause(&self, world: &World, sandbox: usize, cause: &str) -> bool {
        let (history, it) = (world.history, &world.sandboxes[sandbox]);
        let mut faults = history.pods.iter().flat_map(|pod| &pod.faults);
        let is_opt_out = |it: &Trait| matches!(it, Trait::OptedOut | Trait::OptsOutAfter(_));
        // Its steps can follow each other faster than any daemon.
        let may_lose_any_race = !history.is_calm() || it.plan.has(Quirk::Erratic);
        match cause {
            "observe-only" => !world.is_published(),
            _ if !world.is_published() && cause != "erased" => false,
            "opted-out" => {
                history.pods[it.pod].traits.iter().any(is_opt_out) && !world.has_strict_gate()
            }
            "daemon-started-later" => it.created_at < self.daemon.started_at,
            "apiserver-refused" => history.suffers(Trouble::Flaky(Source::Writes)),
            "events-lost" => {
                [Source::Ring, Source::Netlink]
                    .iter()
                    .any(|&it| history.suffers(Trouble::Flaky(it)))
                    || faults.any(|it| matches!(it.outage, Outage::RingFull | Outage::NetlinkFull))
            }
            "no-early-identity" => history.tier == Tier::NoBpf || may_lose_any_race,
            "pod-not-seen" => {
                may_lose_any_race
                    || world.mirror_delay(it.pod).is_some()
                    || world.pods[it.pod].deleted_at.is_some()
            }
            "erased" => it
                .result
                .iter()
                .any(|&ip| world.first_shown.contains_key(&(it.pod, ip))),
            "write-limit" | "apiserver-slow" => may_lose_any_race || !is_usual(world, it.pod),
            "daemon-slow" | "awaited-runtime" | "other-family" | "status-taken" => {
                may_lose_any_race
                    || !is_usual(world, it.pod)
                    || history.families.len() < world.host_ips().len()
            }
            _ => false,
        }
    }
}
