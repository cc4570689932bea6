//! What is promised only where nothing fails or lags: being early, and writing once.

use super::{Check, Oracle, promise};
use crate::{
    history::{Fate, Feature, Quirk, Trait},
    situation::Situation,
    world::World,
};

impl Oracle {
    /// The runtime has just listed the sandbox, so a daemon that only asks it would learn now.
    pub fn listed(&self, world: &mut World, sandbox: usize) -> Check {
        use Quirk::*;
        let it = &world.sandboxes[sandbox];
        let hides_addresses = [Erratic, AssignsThenRenames, HelperExecsTooSoon, FailsDad];
        let is_hidden = hides_addresses.iter().any(|&quirk| it.plan.has(quirk))
            || it.was_moved_out_before_pause;
        if !world.history.is_calm() || is_hidden || has_been_misled(world, sandbox) {
            return Ok(());
        }
        let ips = world.ips_of(sandbox);
        let told = self
            .daemon
            .socket
            .get(&sandbox)
            .map_or(&[][..], |told| &told.ips);
        for ip in &ips {
            let is_contested = world.last_assigned[ip] != sandbox
                || (0..world.sandboxes.len()).any(|other| {
                    let it = &world.sandboxes[other];
                    (other > sandbox || it.plan.has(AssignsThenRenames)) && it.given.contains(ip)
                });
            promise!(
                EarlyOnTheSocket,
                told.contains(ip) || is_contested,
                "s{sandbox} is listed with {ips:?} while the socket says {told:?}"
            );
        }
        // On a dual-stack host the daemon has cause to wait a moment for a second family.
        let expects_more = world.host_ips().len() > ips.len();
        if is_usual(world, it.pod) && !expects_more {
            let written = &self.tallies[it.pod].was_in_status;
            promise!(
                EarlyInTheStatus,
                ips.iter().all(|ip| written.contains(ip)),
                "s{sandbox} is listed with {ips:?} while its pod has been given {written:?}"
            );
            let is_first = world.sandboxes.iter().filter(|s| s.was_set_up).count() == 1;
            if is_first && world.history.families.len() == 1 {
                world
                    .situations
                    .insert(Situation::FirstPodOfSingleStackNode);
            }
        }
        Ok(())
    }

    pub fn usual_pods_cost_one_write(&self, world: &mut World) -> Check {
        if !world.history.is_calm() || !world.history.has(Feature::KeepRule) {
            return Ok(());
        }
        for (pod, tally) in self.tallies.iter().enumerate() {
            if is_usual(world, pod) {
                // However long kubelet takes, it is renewed at most before the runtime lists it,
                // after that, and after kubelet announces it. Each renewal takes two of kubelet's repeats.
                let most = 1 + (tally.overruled / 2).min(3);
                let extra = u32::from(tally.was_overruled_in_vain)
                    + u32::from(tally.has_crossed_kubelets_first_write);
                promise!(
                    OneWriteForTheUsualPod,
                    (1..=most + extra).contains(&tally.writes),
                    "p{pod} has cost {} writes",
                    tally.writes
                );
                if world.history.pods[pod].sandboxes[0].fate == Fate::JobFinishes {
                    world.situations.insert(Situation::ShortJobUnderKeepRule);
                }
            }
        }
        Ok(())
    }
}

/// Another sandbox's early address was wrong, after which its class rightly stops being early.
fn has_been_misled(world: &World, sandbox: usize) -> bool {
    let mut others = (world.sandboxes.iter().enumerate()).filter(|&(other, _)| other != sandbox);
    let has_class = world.has_runtime_class(world.sandboxes[sandbox].pod);
    others.any(|(_, it)| {
        it.was_set_up
            && (it.was_moved_out_before_pause || it.given != it.result)
            && (has_class || !world.has_runtime_class(it.pod))
    })
}

/// It has one sandbox, which is set up plainly, and IPs that nobody else wants.
pub fn is_usual(world: &World, pod: usize) -> bool {
    use {Fate::*, Quirk::*};
    let plan = &world.history.pods[pod];
    let [sandbox] = &plan.sandboxes[..] else {
        return false;
    };
    let is_harmless = |quirk: &Quirk| {
        matches!(
            quirk,
            ChainOfPlugins
                | VethRenamed
                | VethDeleted
                | MovesAddressesOut
                | AppIsUnreported
                | InitContainer
                | LongHook
                | EndlessHook
                | AddsAddresses
                | RemovesAddresses
                | NestsNamespaces
        )
    };
    let is_plain = |it: &Trait| matches!(it, Trait::HasOtherAnnotations | Trait::ReusesName);
    // A dual-stack pod is a surprise where the host and another pod have a single family.
    let is_a_surprise = world.host_ips().len() < world.history.families.len()
        && world.sandboxes.iter().any(|it| it.plan.has(LosesOneFamily));
    world.sandboxes_of(pod).count() == 1
        && !world.sandboxes_of(pod).any(|it| has_been_misled(world, it))
        && !(world.sandboxes_of(pod)).any(|it| world.sandboxes[it].was_moved_out_before_pause)
        && !is_a_surprise
        && world.is_published()
        && !world.history.has(Feature::WritesAfterSetUp)
        && matches!(
            sandbox.fate,
            Stays | JobFinishes | PodDeleted | PodForceDeleted
        )
        && sandbox.quirks.iter().all(is_harmless)
        && plan.traits.iter().all(is_plain)
        && !world.pods[pod].shared_an_ip
}
