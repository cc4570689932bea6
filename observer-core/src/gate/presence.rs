//! Whether the gate is in the CNI chain. The configuration files say whether it should be, and each
//! new sandbox shows whether it really is.

use std::sync::Arc;

use crate::{PodName, Time, sandboxes::Sandboxes};

#[derive(Default)]
pub enum Presence {
    /// The CNI configuration has not been looked at yet.
    #[default]
    Unknown,
    /// The text says why the gate is not in the chain, and what to do.
    Absent(Arc<str>),
    Joined {
        since: Time,
        /// A pod that was set up without calling the gate. The next call clears it.
        bypassed_by: Option<PodName>,
    },
}

impl Presence {
    pub fn update(&mut self, state: Result<(), Arc<str>>, now: Time) {
        *self = match state {
            Ok(()) => Self::Joined {
                since: now,
                bypassed_by: None,
            },
            Err(reason) => Self::Absent(reason),
        };
    }

    pub fn problem(&self) -> Option<Arc<str>> {
        match self {
            Self::Unknown => Some("the gate has yet to join the CNI chain".into()),
            Self::Absent(reason) => Some(reason.clone()),
            Self::Joined { bypassed_by, .. } => bypassed_by.as_ref().map(|pod| {
                let text = format!(
                    "the runtime set up pod {pod} without calling the gate; check that \
                     it uses one directory of CNI configurations for every runtime class, and \
                     that Multus, if it has that, runs drop-ins and gave the pod its usual network"
                );
                text.into()
            }),
        }
    }

    pub(super) fn clear_bypass(&mut self) {
        if let Self::Joined { bypassed_by, .. } = self {
            *bypassed_by = None;
        }
    }

    pub(super) fn look_for_bypass(&mut self, sandboxes: &Sandboxes) {
        let Self::Joined { since, bypassed_by } = self else {
            return;
        };
        for sandbox in sandboxes.just_confirmed() {
            let set_up = sandbox.set_up();
            if !set_up.has_called_gate() && set_up.cni_add_at() > Some(*since) {
                *bypassed_by = Some(sandbox.pod().name.clone());
            }
        }
    }
}
