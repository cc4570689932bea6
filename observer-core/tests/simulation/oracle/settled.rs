//! What must be so once the world has been quiet for a while. It is worked out from the node's
//! state alone, so it cannot depend on when a daemon started or on which source answered first.

use std::net::IpAddr;

use super::{Check, Exemption, Oracle, freshness::looks_moved, promise};
use crate::{
    history::{Feature, Meddling, Trait},
    world::{
        Sandbox, World,
        pod_object::{NODE_IPS, OPT_OUT, PodObject, RECEIPT_IPS},
    },
};

pub fn is_stuck_in_set_up(world: &World, pod: usize) -> bool {
    let is_stuck = |it: &Sandbox| it.pod == pod && !it.was_set_up && !it.got_del;
    world.sandboxes.iter().any(is_stuck)
}

impl Oracle {
    /// The pod's sandbox is stuck in its set-up, and its writes wait for the end of that.
    pub fn awaits_its_set_up(&self, world: &World, pod: usize) -> bool {
        let awaits = world.history.has(Feature::WritesAfterSetUp) && is_stuck_in_set_up(world, pod);
        self.exemptions.excuse(Exemption::PodAwaitsItsSetUp, awaits)
    }

    pub fn settled(&self, world: &World) -> Check {
        (0..world.sandboxes.len()).try_for_each(|sandbox| self.record_is_true(world, sandbox))?;
        for (pod, it) in world.pods.iter().enumerate() {
            let Some(object) = it.object.as_ref().filter(|object| object.is_live()) else {
                continue;
            };
            let sandbox = world.sandboxes_of(pod).last();
            let sandbox = sandbox.filter(|&sandbox| !world.sandboxes[sandbox].got_del);
            let is_ready = sandbox.is_some_and(|it| world.sandboxes[it].is_ready);
            let is_unclear = !is_ready && self.receipt_cannot_be_judged(world, object);
            if world.is_published()
                && !self.awaits_its_set_up(world, pod)
                && !sandbox.is_some_and(|it| self.is_stuck_with_lost_ip(world, it))
                && !self
                    .exemptions
                    .excuse(Exemption::IpIsInUnknownSandbox, is_unclear)
            {
                status_is_true(world, pod, object, sandbox)?;
                self.receipts_are_true(world, pod, object, sandbox)?;
                follows_the_node(world, pod, object)?;
            }
        }
        Ok(())
    }

    /// One of its IPs is in a sandbox that is stuck in a set-up whose ADD the daemon did not see.
    /// Nothing on the node says whose that is, and the IP must stay if it is this pod's.
    fn receipt_cannot_be_judged(&self, world: &World, object: &PodObject) -> bool {
        let shown = [
            object.ips_in(RECEIPT_IPS),
            object.ips(),
            object.claimed_ips(),
        ]
        .concat();
        (0..world.sandboxes.len()).any(|sandbox| {
            !world.sandboxes[sandbox].was_set_up
                && !self.daemon.socket.contains_key(&sandbox)
                && world.ips_of(sandbox).iter().any(|ip| shown.contains(ip))
        })
    }

    fn receipts_are_true(
        &self,
        world: &World,
        pod: usize,
        object: &PodObject,
        sandbox: Option<usize>,
    ) -> Check {
        let mut ips = sandbox
            .map(|sandbox| world.ips_of(sandbox))
            .unwrap_or_default();
        let failed_dad = sandbox.and_then(|sandbox| world.sandboxes[sandbox].failed_dad);
        ips.extend(failed_dad.filter(|ip| world.pods[pod].status.ips.contains(ip)));
        let (id, claimed) = (sandbox.map(|it| format!("s{it}")), object.claimed_ips());
        promise!(
            ReceiptSettles,
            claimed.is_empty()
                || (object.claim_field("sandbox") == id.as_deref() && is_subset(&claimed, &ips)),
            "p{pod} has {ips:?} in {id:?}, but keeps its claim: {object}"
        );
        self.annotations_are_true(world, pod, object, sandbox, &ips)
    }

    /// Only the runtime's report would show that the sandbox has lost one of the IPs of its record.
    fn is_stuck_with_lost_ip(&self, world: &World, sandbox: usize) -> bool {
        let mut told = (self.daemon.socket.get(&sandbox).into_iter()).flat_map(|it| &it.ips);
        let is_stuck = !world.sandboxes[sandbox].was_set_up;
        let applies = is_stuck && told.any(|&ip| looks_moved(world, sandbox, ip));
        (self.exemptions).excuse(Exemption::IpWasTakenBackAfterSeal, applies)
    }

    /// One daemon may go on writing such an IP, and the next take it back.
    pub fn may_show_lost_ip(&self, world: &World, pod: usize) -> bool {
        let applies = world.sandboxes_of(pod).any(|sandbox| {
            let it = &world.sandboxes[sandbox];
            !it.was_set_up && it.given.iter().any(|&ip| looks_moved(world, sandbox, ip))
        });
        (self.exemptions).excuse(Exemption::IpWasTakenBackAfterSeal, applies)
    }

    fn record_is_true(&self, world: &World, sandbox: usize) -> Check {
        let told = self.daemon.socket.get(&sandbox);
        let (told_ips, ips) = (
            told.map_or(&[][..], |told| &told.ips),
            world.ips_of(sandbox),
        );
        promise!(
            SocketSettles,
            self.is_stuck_with_lost_ip(world, sandbox) || is_subset(told_ips, &ips),
            "s{sandbox} has {ips:?}, but the socket says {told_ips:?}"
        );
        // Only a daemon that saw its ADD can know of a sandbox that is stuck in its set-up.
        let is_set_up = world.sandboxes[sandbox].was_set_up;
        for &ip in ips.iter().filter(|_| is_set_up) {
            let claimants =
                || (0..world.sandboxes.len()).filter(|&s| world.ips_of(s).contains(&ip));
            let is_with_a_stuck_one = claimants().any(|other| {
                let told = self.daemon.socket.get(&other);
                !world.sandboxes[other].was_set_up && told.is_some_and(|it| it.ips.contains(&ip))
            });
            let owner = (claimants().filter(|&s| world.sandboxes[s].was_set_up))
                .max_by_key(|&s| (world.sandboxes[s].is_ready, world.sandboxes[s].created_at));
            let is_tied = |owner: usize| {
                let created_at = world.sandboxes[owner].created_at;
                claimants().any(|s| s != owner && world.sandboxes[s].created_at == created_at)
            };
            let is_with_a_loser = (0..world.sandboxes.len()).any(|other| {
                let told = self.daemon.socket.get(&other);
                told.is_some_and(|it| it.ips.contains(&ip))
                    && !world.sandboxes[other].was_set_up
                    && looks_moved(world, other, ip)
            });
            let must_own = owner == Some(sandbox)
                && !self
                    .exemptions
                    .excuse(Exemption::IpWasTakenBackAfterSeal, is_with_a_loser)
                && !self.exemptions.excuse(
                    Exemption::OwnerIsUndecided,
                    is_with_a_stuck_one || is_tied(sandbox),
                );
            promise!(
                SocketSettles,
                !must_own || told_ips.contains(&ip),
                "s{sandbox} owns {ip}, but the socket says {told_ips:?}"
            );
        }
        let Some(told) = told else { return Ok(()) };
        promise!(
            SocketSettles,
            told.is_confirmed == is_set_up,
            "the socket says {told:?}, but that s{sandbox} is set up is {is_set_up}"
        );
        let veth = world
            .netns_of(sandbox)
            .and_then(|netns| netns.veth.as_ref());
        let veth = veth.map(|(_, name)| name);
        promise!(
            HostInterfaceSettles,
            told.host_interface.as_ref() == veth,
            "the veth of s{sandbox} is {veth:?}, but the socket says {:?}",
            told.host_interface
        );
        let can_know = world.pods.iter().any(|pod| pod.object.is_some());
        let is_in_order = told.ips.len() < 2 || told.primary == world.primary_family();
        promise!(
            PrimaryFamilyComesFirst,
            is_in_order || !can_know,
            "the record of s{sandbox} lists {:?} first",
            told.primary
        );
        Ok(())
    }
}

fn status_is_true(world: &World, pod: usize, object: &PodObject, sandbox: Option<usize>) -> Check {
    let (status, kubelet) = (object.ips(), &world.pods[pod].status);
    let ips = sandbox
        .map(|sandbox| world.ips_of(sandbox))
        .unwrap_or_default();
    let is_publishable = (object.annotation(OPT_OUT).is_none() || world.has_strict_gate())
        && !world.history.pods[pod].traits.contains(&Trait::HostNetwork);
    let is_set_up = sandbox.is_some_and(|sandbox| world.sandboxes[sandbox].was_set_up);
    if !is_publishable || !is_set_up || ips.is_empty() {
        promise!(
            StatusSettles,
            status == kubelet.ips || is_subset(&status, &ips),
            "p{pod} has {ips:?} and kubelet says {:?}, but it is left as {object}",
            kubelet.ips
        );
        let is_anothers = |ip: &IpAddr| {
            let mut others =
                (0..world.sandboxes.len()).filter(|&it| world.sandboxes[it].was_set_up);
            others.any(|it| world.ips_of(it).contains(ip))
        };
        // The status stays whole while the pod has one of its IPs.
        let has = |ip| sandbox.is_some_and(|it| world.sandboxes[it].result.contains(ip));
        promise!(
            StatusSettles,
            !is_publishable || status.iter().any(has) || !status.iter().any(is_anothers),
            "p{pod} shows another pod's IP: {object}"
        );
        return Ok(());
    }
    // Kubelet writes an IP that failed DAD, and has the last word on that.
    let result = sandbox.map_or(&[][..], |sandbox| &world.sandboxes[sandbox].result);
    let allowed = if status == kubelet.ips { result } else { &ips };
    promise!(
        StatusSettles,
        is_subset(&ips, &status) && is_subset(&status, allowed),
        "p{pod} has {ips:?}, but it is left as {object}"
    );
    promise!(
        PrimaryFamilyComesFirst,
        status == world.in_order(&status),
        "p{pod} is left as {object}"
    );
    Ok(())
}

/// A pod on the node's network that shows other IPs than the node's has been prompted about them.
fn follows_the_node(world: &World, pod: usize, object: &PodObject) -> Check {
    let is_followed = world.history.has(Feature::NodeIpsChange)
        && object.0["spec"]["hostNetwork"] == true
        && object.0["metadata"]["deletionTimestamp"].is_null()
        && object.annotation(OPT_OUT).is_none()
        && world.meddling(pod) != Some(Meddling::RemovesAll);
    let lags = !object.ips().is_empty() && object.ips() != world.host_ips();
    promise!(
        StatusSettles,
        !(is_followed && lags) || is_subset(&world.host_ips(), &object.ips_in(NODE_IPS)),
        "p{pod} is not told of the node's IPs: {object}"
    );
    Ok(())
}

pub fn is_subset(some: &[IpAddr], all: &[IpAddr]) -> bool {
    some.iter().all(|ip| all.contains(ip))
}
