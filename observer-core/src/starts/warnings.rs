//! Which entries of the journal become Kubernetes Events. The usual pod gets none.

use crate::{GateOutcome, Ips, Note, PodRef, Start, Verdict, Warning, sandboxes::Sandboxes};

pub fn about(start: &Start, note: &Note, sandboxes: &Sandboxes) -> Vec<Warning> {
    match note {
        Note::Judged(Verdict::Late(cause)) if !cause.is_chosen() => {
            let ips = start.ips;
            let message = format!("The pod started before its IP {ips} was published: {cause}");
            vec![warning(&start.pod, "PodIPLate", message)]
        }
        Note::Released { outcome, .. } => Vec::from_iter(at_gate(&start.pod, outcome)),
        Note::PeersNotReached(failures) => {
            let message =
                format!("The pod starts without having reached all its peers. {failures}");
            vec![warning(&start.pod, "PeersNotReached", message)]
        }
        // Before the confirmation, a shared IP most likely means that the other sandbox has ended unseen.
        Note::Confirmed(ips) => conflicts(&start.pod, *ips, sandboxes),
        _ => Vec::new(),
    }
}

fn at_gate(pod: &PodRef, outcome: &GateOutcome) -> Option<Warning> {
    let reason = match outcome {
        GateOutcome::Refused(_) => return Some(warning(pod, "GateRefused", outcome.refusal()?)),
        GateOutcome::TimedOut(_) => "GateTimedOut",
        _ if outcome.is_miss() => "PodNotGated",
        _ => return None,
    };
    let message = format!("The pod may start before its network policy applies: {outcome}");
    Some(warning(pod, reason, message))
}

fn conflicts(pod: &PodRef, ips: Ips, sandboxes: &Sandboxes) -> Vec<Warning> {
    for ip in ips.iter() {
        if let Some(rival) = sandboxes
            .with_ip(ip)
            .find(|it| it.pod() != pod && it.is_ready())
        {
            // The other pod may be another tenant's, so only the node's log names it.
            let message = format!("Another pod on this node has been given {ip} too");
            return [rival.pod(), pod]
                .map(|pod| warning(pod, "PodIPConflict", message.clone()))
                .into();
        }
    }
    Vec::new()
}

fn warning(pod: &PodRef, reason: &'static str, message: String) -> Warning {
    Warning {
        pod: pod.clone(),
        reason,
        message,
    }
}
