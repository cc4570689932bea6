//! Whether kubelet's erasures of early IPs are prevented.

use std::time::Duration;

use crate::{Installed, Protection, Time};

/// How long one erasure outweighs an installed keep policy.
const DISTRUST: Duration = Duration::from_secs(600);

#[derive(Default)]
pub struct Evidence {
    pub installed: Option<Installed>,
    erased_despite_policy_at: Time,
}

impl Evidence {
    pub fn erased(&mut self, now: Time) {
        self.erased_despite_policy_at = now;
    }

    pub fn judge(&mut self, now: Time) -> Protection {
        let keep_policy = self.installed.map(|installed| installed.keep_policy);
        if keep_policy != Some(Some(true)) {
            self.erased_despite_policy_at = Time::LONG_AGO;
        }
        match keep_policy {
            None => Protection::Unasked,
            Some(None) => Protection::Forbidden,
            Some(Some(false)) => Protection::NoPolicy,
            _ if now < self.erased_despite_policy_at + DISTRUST => Protection::Ineffective,
            _ => Protection::Prevented,
        }
    }
}
