//! The CNI plugins and their IPAM, which hands out an IP again as soon as it is free.

use std::net::IpAddr;

use super::{Step, World, family_of, kernel::Change, script::Act, tell};
use crate::{
    agenda::{Dice, secs},
    history::{Family, Fate, Feature, Quirk},
    situation::Situation,
};

pub fn pool_ip(family: Family, number: u8) -> IpAddr {
    match family {
        Family::V4 => [10, 244, 0, number].into(),
        Family::V6 => [0xfd00, 0, 0, 0, 0, 0, 0, number.into()].into(),
    }
}

impl World<'_> {
    pub(super) fn plugin_acts(&mut self, sandbox: usize, netns: usize, act: Act) {
        let it = &mut self.sandboxes[sandbox];
        match act {
            Act::CreateLink => {
                let is_eth0 = !it.plan.has(Quirk::AssignsThenRenames);
                let name = if is_eth0 { "eth0" } else { "tmp0" };
                tell!(self, "the plugin creates {name} in s{sandbox}");
                self.create_link(netns, is_eth0);
            }
            Act::RenameToEth0 => {
                tell!(self, "the plugin renames tmp0 to eth0 in s{sandbox}");
                self.rename_to_eth0(netns);
            }
            Act::Assign(family) => {
                let ip = (self.lost_lease(sandbox, family))
                    .unwrap_or_else(|| self.free_ip(sandbox, family));
                self.assign(sandbox, netns, ip);
            }
            Act::AssignAgain(family) => {
                let last = it
                    .given
                    .iter()
                    .copied()
                    .rfind(|&ip| family_of(ip) == family);
                let ip = (last.filter(|&ip| self.is_free(ip)))
                    .unwrap_or_else(|| self.free_ip(sandbox, family));
                self.assign(sandbox, netns, ip);
            }
            Act::UnassignOldest(family) => {
                let place = it.result.iter().position(|&ip| family_of(ip) == family);
                let ip = it.result.remove(place.expect("the script assigns first"));
                tell!(self, "the plugin removes {ip} from s{sandbox}");
                self.leases.retain(|&lease| lease != (ip, sandbox));
                self.change_address(netns, Change::Removed, ip);
            }
            Act::StartDad => {
                let takes = it.dice.up_to(secs(2));
                self.after(takes, Step::Aside(sandbox, Act::EndDad));
            }
            Act::EndDad => self.end_dad(sandbox, netns),
            Act::RenameVeth => {
                let name = format!("cali{}", it.dice.u16(..));
                let has_veth = self.kernel.namespaces[netns].veth.is_some();
                self.note(Situation::VethRenamed, has_veth);
                tell!(self, "the veth of s{sandbox} is renamed to {name}");
                self.name_veth(netns, Some(name));
            }
            Act::RemoveLink => {
                let is_in_use = it.is_ready && !it.got_del;
                let has_veth = self.kernel.namespaces[netns].veth.is_some();
                self.note(Situation::VethDeleted, is_in_use && has_veth);
                tell!(self, "the link of s{sandbox} is deleted");
                self.remove_link(netns);
            }
            Act::ReleaseLeases => self.leases.retain(|&(_, holder)| holder != sandbox),
            _ => unreachable!("{act:?} is not the plugin's"),
        }
    }

    fn is_free(&self, ip: IpAddr) -> bool {
        self.leases.iter().all(|&(leased, _)| leased != ip)
    }

    fn free_ip(&mut self, sandbox: usize, family: Family) -> IpAddr {
        let skipped = self.sandboxes[sandbox].dice.pick(&[0, 0, 1]);
        let held = &self.sandboxes[sandbox].result;
        (1..)
            .map(|number| pool_ip(family, number))
            .filter(|&ip| self.is_free(ip) && !held.contains(&ip))
            .nth(skipped)
            .expect("the pool does not run out")
    }

    /// An IP that a sandbox which has been set up still has.
    fn lost_lease(&mut self, sandbox: usize, family: Family) -> Option<IpAddr> {
        let it = &self.sandboxes[sandbox];
        if !it.plan.has(Quirk::GetsLostLease) || family != self.history.families[0] {
            return None;
        }
        let (victim, ip) = (0..self.sandboxes.len())
            .filter(|&other| self.sandboxes[other].was_set_up)
            .flat_map(|other| self.ips_of(other).into_iter().map(move |ip| (other, ip)))
            .find(|&(_, ip)| family_of(ip) == family && !it.result.contains(&ip))?;
        tell!(self, "IPAM loses the lease of s{victim} on {ip}");
        self.leases.retain(|&(leased, _)| leased != ip);
        let keeps_another = self.sandboxes[victim].is_ready && self.ips_of(victim).len() > 1;
        self.note(Situation::DualStackPodLosesLease, keeps_another);
        Some(ip)
    }

    fn assign(&mut self, sandbox: usize, netns: usize, ip: IpAddr) {
        tell!(self, "the plugin assigns {ip} to s{sandbox}");
        for earlier in self.sandboxes.iter().filter(|s| s.given.contains(&ip)) {
            let pod = &mut self.pods[earlier.pod];
            pod.changes += 1;
            let is_watched_to_the_end =
                self.history.has(Feature::CalicoKeys) && earlier.plan.fate == Fate::PodDeleted;
            let unseen_at = if is_watched_to_the_end {
                pod.deleted_at
            } else {
                pod.ended_at
            };
            pod.shared_an_ip |= unseen_at.is_none_or(|at| self.now < at + secs(1));
        }
        let is_in_use = (0..self.sandboxes.len()).any(|other| self.ips_of(other).contains(&ip));
        self.pods[self.sandboxes[sandbox].pod].shared_an_ip |= is_in_use;
        self.leases.push((ip, sandbox));
        self.last_assigned.insert(ip, sandbox);
        self.sandboxes[sandbox].given.push(ip);
        self.sandboxes[sandbox].addressed_at = self.now;
        self.sandboxes[sandbox].result.push(ip);
        self.change_address(netns, Change::Added, ip);
    }

    fn end_dad(&mut self, sandbox: usize, netns: usize) {
        let it = &self.sandboxes[sandbox];
        let Some(&ip) = it.result.iter().find(|ip| ip.is_ipv6()) else {
            return;
        };
        if !it.plan.has(Quirk::FailsDad) {
            self.change_address(netns, Change::PassedDad, ip);
        } else if self.change_address(netns, Change::FailedDad, ip) {
            tell!(self, "{ip} fails DAD in s{sandbox}");
            self.sandboxes[sandbox].failed_dad = Some(ip);
        }
    }
}
