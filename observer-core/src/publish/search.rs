//! Where an IP is on the node. A sandbox that an earlier daemon published is unknown to this one
//! until the runtime lists it, and only its netns shows whether it has failed or is still starting.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
    time::Duration,
};

use crate::{Effect, Time, sandboxes::Sandboxes, step::Step};

/// A plan that still needs an older answer asks again.
const KEPT_FOR: Duration = Duration::from_secs(60);

pub struct Sighting {
    pub asked_at: Time,
    pub answered_at: Time,
    /// The namespaces that had the IP.
    pub nsids: Vec<i32>,
}

#[derive(Default)]
pub struct Search {
    pub wanted: BTreeSet<IpAddr>,
    open: Option<(Time, Vec<IpAddr>)>,
    pub sightings: BTreeMap<IpAddr, Sighting>,
}

impl Search {
    /// Each answer has every waiting pod planned again, so what is wanted meanwhile can be dropped.
    pub fn begin_if_wanted(&mut self, sandboxes: &Sandboxes, step: &mut Step) {
        let wanted = Vec::from_iter(std::mem::take(&mut self.wanted));
        if self.open.is_none() && !wanted.is_empty() {
            self.open = Some((step.now, wanted.clone()));
            step.effects.push(Effect::Search {
                ips: wanted,
                except: sandboxes.ended.lingering_netns_paths(),
            });
        }
    }

    pub fn finish(&mut self, found: &[(i32, IpAddr)], now: Time) {
        self.sightings
            .retain(|_, sighting| now < sighting.answered_at + KEPT_FOR);
        let Some((asked_at, wanted)) = self.open.take() else {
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
