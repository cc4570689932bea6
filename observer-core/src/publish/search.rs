//! Where an IP is on the node. A sandbox that an earlier daemon published is unknown to this one
//! until the runtime lists it, and only its netns shows whether it has failed or is still starting.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
};

use crate::{Effect, Ips, Time, sandboxes::Sandboxes, step::Step, timers};

pub struct Sighting {
    pub asked_at: Time,
    pub answered_at: Time,
    /// The namespaces that had the IP.
    pub nsids: Vec<i32>,
}

#[derive(Default)]
pub struct Search {
    wanted: BTreeSet<IpAddr>,
    in_flight: Option<(Time, Vec<IpAddr>)>,
    sightings: BTreeMap<IpAddr, Sighting>,
}

impl Search {
    pub fn sighting(&self, ip: IpAddr) -> Option<&Sighting> {
        self.sightings.get(&ip)
    }

    pub fn want(&mut self, ips: Ips) {
        self.wanted.extend(ips.iter());
    }

    /// IPs that are wanted while a search is in flight are dropped. Its answer has their pods planned
    /// again, and those then ask anew.
    pub fn begin_if_wanted(&mut self, sandboxes: &Sandboxes, step: &mut Step) {
        let wanted = Vec::from_iter(std::mem::take(&mut self.wanted));
        if self.in_flight.is_none() && !wanted.is_empty() {
            self.in_flight = Some((step.now, wanted.clone()));
            step.effects.push(Effect::Search {
                ips: wanted,
                except: sandboxes.ended().lingering_netns_paths(),
            });
        }
    }

    pub fn finish(&mut self, found: &[(i32, IpAddr)], now: Time) {
        self.sightings
            .retain(|_, sighting| now < sighting.answered_at + timers::SEARCH_RESULT_LIFE);
        let Some((asked_at, wanted)) = self.in_flight.take() else {
            return;
        };
        for ip in wanted {
            let nsids = found
                .iter()
                .filter(|(_, it)| *it == ip)
                .map(|(nsid, _)| *nsid)
                .collect();
            self.sightings.insert(
                ip,
                Sighting {
                    asked_at,
                    answered_at: now,
                    nsids,
                },
            );
        }
    }
}
