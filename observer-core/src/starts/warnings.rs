//! Which entries of the journal become Kubernetes Events. The usual pod gets none.

use std::time::Duration;

use crate::{
    Effect, Entry, Node, Note, Passage, Verdict, Warning, pods::Limit, sandboxes::By, step::Step,
};

/// One in two seconds for the whole node, after a burst.
const PACE: (Duration, u32) = (Duration::from_secs(2), 25);

#[derive(Default)]
pub struct Warnings(Limit);

impl Node {
    pub(crate) fn warn_owners(&mut self, step: &mut Step) {
        if !self.settings.sends_events {
            return;
        }
        let warnings = step.entries.iter().filter_map(|it| self.warnings_for(it));
        for warning in Vec::from_iter(warnings.flatten()) {
            let Warnings(limit) = &mut self.warnings;
            if limit.available_at <= step.now {
                limit.take(PACE.0, PACE.1, step.now);
                step.effects.push(Effect::Warn(warning));
            } else {
                step.note(Some(&warning.pod.name), None, Note::EventDropped);
            }
        }
    }

    fn warnings_for(&self, entry: &Entry) -> Option<Vec<Warning>> {
        let id = entry.sandbox.as_ref()?;
        let start = (self.starts.of(entry.pod.as_ref()?)).find(|it| it.sandbox == *id)?;
        let warning = |reason, message| Warning {
            pod: start.pod.clone(),
            reason,
            message,
        };
        match &entry.note {
            Note::Judged(Verdict::Late(cause)) if !cause.is_chosen() => {
                let ips = start.ips;
                let message = format!("The pod started before its IP {ips} was published: {cause}");
                Some(vec![warning("PodIPLate", message)])
            }
            Note::Released {
                passage: Passage::TimedOut(awaited),
                ..
            } => {
                let message = format!(
                    "The pod may start before its network policy applies: the gate timed out waiting for {awaited}"
                );
                Some(vec![warning("GateTimedOut", message)])
            }
            // Any sooner, the other sandbox has most likely ended unseen.
            Note::Confirmed(ips) => {
                let holders = ips.iter().flat_map(|ip| {
                    let holders = self.sandboxes.find(By::Ip(ip));
                    holders.map(move |holder| (ip, holder))
                });
                let mut rivals = holders.filter(|(_, it)| it.pod != start.pod);
                let (ip, rival) = rivals.find(|(_, it)| it.is_confirmed() && !it.is_stopped())?;
                // The other pod may be another tenant's, so only the node's log names it.
                let message = format!("Another pod on this node has been given {ip} too");
                let own = warning("PodIPConflict", message);
                let pod = rival.pod.clone();
                Some(vec![Warning { pod, ..own.clone() }, own])
            }
            _ => None,
        }
    }
}
