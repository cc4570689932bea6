//! What a pod with `NET_ADMIN` does to its own network.

use std::{net::IpAddr, time::Duration};

use super::{Step, World, kernel::Change, plugin::pool_ip, script::Act, tell};
use crate::{
    agenda::Dice,
    history::{Family, Quirk},
    situation::Situation,
};

impl World<'_> {
    /// One that IPAM knows nothing of, or one that other pods have or will get.
    fn address_of_its_choosing(&mut self, sandbox: usize) -> IpAddr {
        let dice = &mut self.sandboxes[sandbox].dice;
        let family = dice.pick(&[Family::V4, Family::V6]);
        pool_ip(family, dice.pick(&[1, 2, 3, 99, 99]))
    }

    pub(super) fn add_own_address(&mut self, sandbox: usize, netns: usize) {
        let ip = self.address_of_its_choosing(sandbox);
        let it = &mut self.sandboxes[sandbox];
        // A dead sandbox that took its IPs up again would have lost them and not have lost them.
        if it.was_moved_out || (it.result.contains(&ip) && !it.is_ready) {
            return;
        }
        let fails_dad = ip.is_ipv6() && !it.result.contains(&ip) && it.dice.one_in(4);
        let was_unheard = it.plan.has(Quirk::AssignsThenRenames);
        if self.change_address(netns, Change::Added, ip) {
            tell!(self, "the app in s{sandbox} adds {ip}");
            let is_ipv6_only = self.history.families == [Family::V6];
            self.note(
                Situation::AppAddsAddressAfterUnheardAssignment,
                was_unheard && is_ipv6_only && ip.is_ipv4(),
            );
            if fails_dad {
                tell!(self, "{ip} fails DAD in s{sandbox}");
                self.change_address(netns, Change::FailedDad, ip);
            }
        }
    }

    pub(super) fn remove_own_address(&mut self, sandbox: usize, netns: usize) {
        let addresses = &self.kernel.namespaces[netns].addresses;
        if !addresses.is_empty() {
            let ip = self.sandboxes[sandbox].dice.pick(addresses).ip;
            tell!(self, "the app in s{sandbox} removes {ip}");
            self.change_address(netns, Change::Removed, ip);
        }
    }

    pub(super) fn nest_namespace(&mut self, sandbox: usize) {
        let ip = self.address_of_its_choosing(sandbox);
        let nested = self.create_netns();
        let inode = self.kernel.namespaces[nested].inode;
        tell!(
            self,
            "the app in s{sandbox} makes and deletes a netns with {ip}, inode {inode}"
        );
        self.create_link(nested, true);
        self.change_address(nested, Change::Added, ip);
        self.exec(nested);
        self.destroy_netns(nested);
    }

    pub fn app_that_nests_namespaces(&self) -> Option<usize> {
        (self.sandboxes.iter()).position(|it| it.is_ready && it.plan.has(Quirk::NestsNamespaces))
    }

    pub fn churn_namespaces(&mut self, sandbox: usize, lasts: Duration) {
        const ROUNDS: u32 = 12;
        for round in 0..ROUNDS {
            let at = self.now + lasts * round / ROUNDS;
            self.agenda
                .add(at, Step::Aside(sandbox, Act::NestNamespace));
        }
        self.note(Situation::NamespaceChurn, true);
    }
}
