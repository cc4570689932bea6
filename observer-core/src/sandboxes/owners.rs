//! Who owns an IP that several sandboxes have, as after a lost lease or a missed end.

use std::{collections::BTreeMap, net::IpAddr};

use super::Sandbox;
use crate::{SandboxId, Time};

/// Each IP's claimants in the order of their claims, and the earliest time that each can have got it.
#[derive(Default)]
pub struct Owners(BTreeMap<IpAddr, Vec<(SandboxId, Time)>>);

impl Owners {
    pub fn claim(&mut self, ip: IpAddr, sandbox: &Sandbox, now: Time) {
        let since = if sandbox.is_confirmed() {
            sandbox.born
        } else {
            now
        };
        self.0
            .entry(ip)
            .or_default()
            .push((sandbox.id.clone(), since));
    }

    pub fn release(&mut self, ip: IpAddr, id: &SandboxId) {
        if let Some(claims) = self.0.get_mut(&ip) {
            claims.retain(|(claimant, _)| claimant != id);
            if claims.is_empty() {
                self.0.remove(&ip);
            }
        }
    }

    pub fn claimants(&self, ip: IpAddr) -> impl Iterator<Item = &SandboxId> {
        self.0.get(&ip).into_iter().flatten().map(|(id, _)| id)
    }

    /// The latest assignment wins. Among confirmed sandboxes only the runtime's own facts count,
    /// so that a daemon that starts later finds the same owner.
    pub fn of<'a>(&self, ip: IpAddr, all: &'a BTreeMap<SandboxId, Sandbox>) -> Option<&'a Sandbox> {
        let claims = self.0.get(&ip)?.iter();
        let claims = claims.filter_map(|(id, since)| Some((all.get(id)?, *since)));
        let is_settled = claims.clone().all(|(sandbox, _)| sandbox.is_confirmed());
        let rank = |&(sandbox, since): &(&Sandbox, Time)| {
            (
                !sandbox.is_stopped(),
                if is_settled { sandbox.born } else { since },
            )
        };
        claims.max_by_key(rank).map(|(sandbox, _)| sandbox)
    }
}
